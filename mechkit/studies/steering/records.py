"""The record that most steering steps return."""

from dataclasses import dataclass, field
from typing import Any

from mechkit.studies.steps import Tables

CELLS, INPUTS = "steering.cells", "steering.inputs"
# Of the tests that decide whether a cell steers or is read.
LEVEL = 0.05


@dataclass(frozen=True)
class Columns:
    """Some columns of `steering.cells`, one row per task, and the finer tables behind them."""

    cells: list[dict[str, Any]]
    details: Tables = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        return self.remarks

    def tables(self) -> Tables:
        return {CELLS: self.cells, **self.details}
