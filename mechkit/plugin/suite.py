"""What a body of claims with data of its own tells the plugin. `fixtures/` implements it for the papers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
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
    terms: Mapping[str, str] = {}
    """Explained in a report wherever its claims use them."""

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

    def plan(self, fixtures: Collection[str], case: Case, is_open: Callable[[Target], bool]) -> None:
        """Told of each selected case before any runs. `is_open`: has a subject passed its gates by now?"""

    def reworded(self, id: str, text: str) -> str:
        """A claim's or a thesis's text, as it reads for this run's data."""
        return text


SUITE = pytest.StashKey[type[Suite]]()
