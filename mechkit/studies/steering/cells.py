"""What the claims ask of `steering.cells`, whether its rows were measured, merged or printed in the paper."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.stats import bootstrap_mean, correlation, share
from mechkit.studies.protocol import Protocol

Cell = dict[str, Any]
_NO_RECOVERY = 0.01


@dataclass(frozen=True)
class Cells:
    rows: list[Cell]
    """One per checkpoint and task."""
    protocol: Protocol

    def of_task(self, task: str, column: str) -> float:
        if not (found := [row for row in self.rows if row["task"] == task]):
            raise NotApplicable(f"the task {task} is not in this run")
        return _value(found[0], column)

    def mean(self, column: str, minus: str | None = None) -> Estimate:
        """Over tasks, which are also what is resampled."""
        return self._mean([_value(row, column) - (_value(row, minus) if minus else 0) for row in self.rows])

    def gain_over(self, base: Cells) -> Estimate:
        return self._mean([row["iid_mean"] - base.of_task(row["task"], "iid_mean") for row in self.rows])

    def against_steering(self, column: str) -> Quantity:
        """Pearson r with mean IID accuracy, over the tasks that have a value."""
        known = [row for row in self.rows if row.get(column) is not None]
        return correlation([row[column] for row in known], [row["iid_mean"] for row in known], "tasks")

    @property
    def share_harmed(self) -> Quantity:
        harmed, templates = (
            round(sum(_value(row, name) for row in self.rows)) for name in ("harmed", "templates")
        )
        return share(harmed, templates, "template")

    @property
    def pc1_against_steering(self) -> Quantity:
        return self.against_steering("pc1_share")

    @property
    def delta_against_steering(self) -> Quantity:
        return self.against_steering("largest_delta")

    # The 2×2 matrix.

    def steerable(self, row: Cell) -> bool:
        return self._above_threshold(self._steering(row))

    def decodable(self, row: Cell, column: str = "lens") -> bool:
        return self._above_threshold(_value(row, column))

    def sand(self, column: str = "lens") -> list[Cell]:
        """Steerable and not decodable."""
        return [row for row in self.rows if self.steerable(row) and not self.decodable(row, column)]

    @property
    def matrix(self) -> dict[str, int]:
        kinds = [(self.steerable(row), self.decodable(row)) for row in self.rows]
        names = {"both": (True, True), "decodable only": (False, True), "steerable only": (True, False)}
        return {name: kinds.count(kind) for name, kind in (names | {"neither": (False, False)}).items()}

    @property
    def matrix_in_words(self) -> str:
        return ", ".join(f"{count} {quadrant}" for quadrant, count in self.matrix.items())

    def share_of(self, quadrant: str) -> Quantity:
        return share(self.matrix[quadrant], len(self.rows), "cell")

    @property
    def largest_gap(self) -> float:
        return max(self._steering(row) - _value(row, "lens") for row in self.rows)

    def lens_wins(self, without: str | None = None) -> Estimate:
        counted = [row for row in self.rows if row["task"] != without]
        return Estimate(
            sum(round(_value(row, "lens") - self._steering(row), 9) > 0 for row in counted), n=len(counted)
        )

    @property
    def read_after_steer(self) -> Quantity:
        """The median distance in depth from the best steering layer to the first decodable one."""
        both = [
            row for row in self.rows if self.steerable(row) and row.get("first_decodable_layer") is not None
        ]
        if not both:
            return Undefined("no cell is both steerable and decodable at some layer")
        gaps = [(row["first_decodable_layer"] - row["best_steering_layer"]) / row["layers"] for row in both]
        return Estimate(statistics.median(gaps), n=len(gaps))

    @property
    def lens_beyond_chance(self) -> Estimate:
        """The largest excess of a cell's top-10 over chance; of a significant cell, where there is one."""
        row = max(self.rows, key=lambda row: (_value(row, "lens_p") < 0.05, row["lens_excess"]))
        interval = row["lens_excess_low"], row["lens_excess_high"]
        return Estimate(row["lens_excess"], interval, row["pairs"], row["lens_p"], "inputs")

    # Stronger decoders.

    @property
    def sand_persisting(self) -> Quantity:
        return _share(
            self.sand("lens_first_token"), lambda row: not self.decodable(row, "tuned_lens"), "SAND cell"
        )

    def selectivity(self, task: str) -> float:
        return round(self.of_task(task, "mlp_real") - self.of_task(task, "mlp_control"), 9)

    def probe_decodes(self, row: Cell) -> bool:
        real, threshold = _value(row, "mlp_real"), float(self.protocol.threshold)
        return real >= threshold and round(real - _value(row, "mlp_control"), 9) >= threshold / 2

    @property
    def sand_closed_by_probe(self) -> Quantity:
        if len(sand := self.sand()) < 4:
            return Undefined(f"it needs four SAND cells, and there are {len(sand)}")
        return _share(sand, self.probe_decodes, "SAND cell")

    @property
    def decodable_also_by_probe(self) -> Quantity:
        return _share([row for row in self.rows if self.decodable(row)], self.probe_decodes, "decodable cell")

    # Interventions.

    @property
    def largest_sand_delta(self) -> Quantity:
        deltas = [_value(row, "largest_delta") for row in self.sand()]
        return Estimate(max(deltas), n=len(deltas)) if deltas else Undefined("there is no SAND cell")

    def mean_recovery(self, tasks: Sequence[str]) -> Quantity:
        """Over those of `tasks` that steer at all, as patching is gated on that."""
        for task in tasks:
            self.of_task(task, "iid_best")
        patched = [row["recovery"] for row in self._patched(tasks)]
        return self._mean(patched) if patched else Undefined("none of these tasks has a patching result")

    def share_unrecovered(self, tasks: Sequence[str]) -> Quantity:
        of = f"patching result for {' or '.join(tasks)}"
        return _share(self._patched(tasks), lambda row: row["recovery"] < _NO_RECOVERY, of)

    def _patched(self, tasks: Sequence[str]) -> list[Cell]:
        return [row for row in self.rows if row["task"] in tasks and row.get("recovery") is not None]

    def _steering(self, row: Cell) -> float:
        return _value(row, f"iid_{self.protocol.aggregate}")

    def _above_threshold(self, accuracy: float) -> bool:
        # Rounded, because a mean of tenths can exceed 0.1 by a last digit.
        return round(accuracy, 9) > float(self.protocol.threshold)

    def _mean(self, values: list[float]) -> Estimate:
        mean = bootstrap_mean(values, seed=int(self.protocol.seed))
        return mean if len(values) > 1 else Estimate(mean.value, n=1)


def _value(row: Cell, column: str) -> float:
    if row.get(column) is None:
        raise NotApplicable(f"there is no `{column}` figure for {row['task']}")
    return float(row[column])


def _share(rows: list[Cell], test: Callable[[Cell], bool], of: str) -> Quantity:
    return share(sum(map(test, rows)), len(rows), of)
