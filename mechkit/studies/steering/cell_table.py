"""Rows of `steering.cells`, measured, merged or printed in the paper, and their summaries with intervals."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mechkit.errors import NotApplicable
from mechkit.methods import resampling
from mechkit.methods.estimate import Estimate, Quantity
from mechkit.methods.resampling import ACCURACY, DIFFERENCE, Array, Interval
from mechkit.methods.stats import correlation
from mechkit.studies.protocol import Protocol

Cell = dict[str, Any]


@dataclass(frozen=True)
class CellTable:
    rows: list[Cell]
    """One per checkpoint and task."""
    protocol: Protocol
    inputs: Sequence[dict[str, Any]] = ()
    """Rows of `steering.inputs`. A cell's column is the mean of the column of that name here."""
    is_printed: bool = False
    """The paper's figures come without our controls, which are then not applied."""

    def of_task(self, task: str, column: str) -> float:
        return figure(self._row(task), column)

    def lowest(self, column: str, *tasks: str) -> Estimate:
        return self._of_named_tasks(np.min, column, tasks)

    def highest(self, column: str, *tasks: str) -> Estimate:
        return self._of_named_tasks(np.max, column, tasks)

    def mean(self, column: str, minus: str | None = None) -> Estimate:
        """Over tasks, which are also what is resampled; where they are few, their inputs are."""
        return self._mean(self.rows, column, minus)

    def gain_over(self, base: CellTable) -> Estimate:
        theirs = [base._row(row["task"]) for row in self.rows]
        values = [row["iid_mean"] - other["iid_mean"] for row, other in zip(self.rows, theirs, strict=True)]
        outcomes = _minus(self._outcomes(self.rows, "iid_mean"), base._outcomes(theirs, "iid_mean"))
        return resampling.mean_of_tasks(values, outcomes, DIFFERENCE, self._seed)

    def against_steering(self, column: str, steering: str = "iid_mean") -> Quantity:
        """Pearson r with mean IID accuracy, over the tasks that have a value."""
        known = [row for row in self.rows if row.get(column) is not None]
        r = correlation([row[column] for row in known], [figure(row, steering) for row in known], "tasks")
        return dataclasses.replace(r, unit="tasks") if isinstance(r, Estimate) else r

    @property
    def _seed(self) -> int:
        return int(self.protocol.seed)

    def _row(self, task: str) -> Cell:
        if not (found := [row for row in self.rows if row["task"] == task]):
            raise NotApplicable(f"the task {task} is not in this run")
        return found[0]

    def _outcomes(self, rows: Sequence[Cell], column: str) -> list[Array] | None:
        """Each cell's [scored inputs], if all of them are known."""
        found: dict[tuple[Any, Any], list[float]] = {}
        for each in self.inputs:
            if each.get(column) is not None:
                found.setdefault((each.get("subject"), each["task"]), []).append(each[column])
        outcomes = [np.array(found.get((row.get("subject"), row["task"]), [])) for row in rows]
        return outcomes if all(map(len, outcomes)) else None

    def _mean(self, rows: Sequence[Cell], column: str, minus: str | None = None) -> Estimate:
        values = [figure(row, column) - (figure(row, minus) if minus else 0) for row in rows]
        outcomes = self._outcomes(rows, column)
        if minus:
            outcomes = _minus(outcomes, self._outcomes(rows, minus))
        ends = DIFFERENCE if minus or column.endswith("_gain") else ACCURACY
        return resampling.mean_of_tasks(values, outcomes, ends, self._seed)

    def _of_named_tasks(self, pick: Callable[..., Any], column: str, tasks: Sequence[str]) -> Estimate:
        rows = [self._row(task) for task in tasks]
        value = float(pick([figure(row, column) for row in rows]))
        if (outcomes := self._outcomes(rows, column)) is None:
            return Estimate(value)
        by_task = [x[None] for x in outcomes]
        found = resampling.over_inputs(lambda means: pick(means, axis=1), by_task, ACCURACY, self._seed)
        return dataclasses.replace(found, value=value)

    def _over_cells(
        self,
        statistic: Callable[[Array, Array], Array],
        rows: Sequence[Cell],
        value: Callable[[Cell], float],
        ends: Callable[[Cell], Interval],
    ) -> Estimate:
        """Resamples tasks. Where they are few or all agree, it also allows for each cell's own `ends`."""
        values, tasks = np.array([value(row) for row in rows]), [row["task"] for row in rows]
        found = resampling.over_tasks(lambda weights: statistic(weights, values), tasks, self._seed)
        if self.is_printed or (len(set(tasks)) >= resampling.ENOUGH_TASKS and resampling.has_width(found)):
            return found
        low, high = (statistic(np.ones((1, len(x))), x)[0] for x in np.array([ends(row) for row in rows]).T)
        return resampling.widened(found, (low, high))


def figure(row: Cell, column: str) -> float:
    if row.get(column) is None:
        raise NotApplicable(f"there is no `{column}` figure for {row['task']}")
    return float(row[column])


def stored(row: Cell, column: str) -> Any:
    """A column that every run measures, and that a report of an earlier release may lack."""
    if column not in row:
        raise NotApplicable(
            f"the report of {row.get('subject')} is from an earlier release, which did not measure "
            f"`{column}`; run that checkpoint again"
        )
    return row[column]


def ends_of(row: Cell, column: str) -> Interval:
    return stored(row, f"{column}_low"), stored(row, f"{column}_high")


def share_of_cells(rows: Sequence[Cell], test: Callable[[Cell], bool], of: str) -> Quantity:
    """One task on several checkpoints is one unit."""
    return resampling.share_by_task([*map(test, rows)], [1] * len(rows), [row["task"] for row in rows], of)


def _minus(first: list[Array] | None, second: list[Array] | None) -> list[Array] | None:
    return first and second and [a - b for a, b in zip(first, second, strict=True)]
