"""What a body of claims with data of its own tells the plugin. `fixtures/` implements it for the papers."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mechkit.plugin.run import Run
    from mechkit.plugin.selection import Case, Target
    from mechkit.report.schema import DataInfo


class Suite:
    """As it stands, the suite of a project with claims of its own: no data, no baseline, no variations."""

    default_baseline: Path | None = None
    """Compared with while subjects, data and protocol are the defaults."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def data_kinds(self, fixtures: Collection[str]) -> set[str]:
        """The kinds of data that these fixtures read."""
        return set()

    def data(self, kind: str) -> DataInfo | None:
        """Read and describe one kind of data."""
        return None

    def check(self, target: Target, kind: str) -> None:
        """Raise if this checkpoint cannot take that data. It must load no model."""

    def choices(self, fixtures: Collection[str], case: Case) -> set[str]:
        """The protocol fields that can change what these fixtures give."""
        return set()

    def plan(self, fixtures: Collection[str], case: Case) -> None:
        """Told of each selected case before any runs."""


SUITE = pytest.StashKey[type[Suite]]()
