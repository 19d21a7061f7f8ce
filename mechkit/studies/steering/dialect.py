"""How much the tuned lens has to correct each layer, and what goes with that."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mechkit.methods.estimate import Quantity, Undefined
from mechkit.methods.resampling import ENOUGH_TASKS, Array, has_width, over_tasks, weighted_r, widened
from mechkit.methods.stats import correlation
from mechkit.studies.protocol import Protocol

DIALECT, DIALECT_BY_TASK = "steering.dialect", "steering.dialect_by_task"


@dataclass(frozen=True)
class Dialect:
    """One layer. The last is left out: it has no error to reduce."""

    layer: int
    depth: float
    mse_reduction: float
    top10_change: float


@dataclass(frozen=True)
class TaskDialect:
    """One task's part of a `Dialect`. The errors are sums over its held-out prompts."""

    task: str
    layer: int
    templates: int
    error_before: float
    error_after: float
    top10_change: float


@dataclass(frozen=True)
class Dialects:
    """Rows of `steering.dialect`, of one checkpoint or pooled."""

    rows: list[dict[str, Any]]
    protocol: Protocol
    by_task: Sequence[dict[str, Any]] = ()

    @property
    def correction_against_readability(self) -> Quantity:
        return self.correction_against("top10_change")

    def correction_against(self, column: str) -> Quantity:
        """r over layers. Its interval resamples tasks; where they are few, it is Fisher's over the layers."""
        other = np.array([row[column] for row in self.rows])
        r = correlation([row["mse_reduction"] for row in self.rows], other, "layers")
        if isinstance(r, Undefined):
            return r
        parts = {(part["task"], part.get("subject"), part["layer"]): part for part in self.by_task}
        tasks = sorted({task for task, _, _ in parts})
        if len(tasks) < ENOUGH_TASKS or len(parts) < len(tasks) * len(self.rows):
            return dataclasses.replace(r, unit="layers")
        templates, before, after, change = (
            np.array(
                [[parts[task, row.get("subject"), row["layer"]][name] for row in self.rows] for task in tasks]
            )
            for name in ("templates", "error_before", "error_after", "top10_change")
        )

        def statistic(drawn: Array) -> Array:
            reduction = 1 - drawn @ after / (drawn @ before)
            y = drawn @ (templates * change) / (drawn @ templates) if column == "top10_change" else other
            return weighted_r(np.ones_like(reduction), reduction, y)

        found = over_tasks(statistic, tasks, int(self.protocol.seed))
        if not has_width(found):
            return dataclasses.replace(r, unit="layers")
        return widened(dataclasses.replace(found, value=r.value, p=r.p))
