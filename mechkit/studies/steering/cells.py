"""What the claims ask of `steering.cells` beyond the 2×2 matrix: efficacy, layers and interventions."""

from __future__ import annotations

from collections.abc import Sequence

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.resampling import Interval, share_by_task, weighted_max, weighted_mean, weighted_median
from mechkit.studies.steering.cell_table import Cell, ends_of, figure, share_of_cells, stored
from mechkit.studies.steering.matrix import Matrix

_NO_RECOVERY = 0.01
_WHOLE_GRID = "--claims-profile=paper"


class Cells(Matrix):
    @property
    def share_harmed(self) -> Quantity:
        harmed, templates = ([figure(row, name) for row in self.rows] for name in ("harmed", "templates"))
        return share_by_task(harmed, templates, [row["task"] for row in self.rows], "template")

    def against_random(self, task: str) -> tuple[Estimate, float] | None:
        """The task's gain over random vectors, and its one-sided p."""
        if self.is_printed:
            return None
        return self._mean([self._row(task)], "iid_mean", "random_mean"), self.of_task(task, "random_p")

    @property
    def random_against_zero_shot(self) -> Quantity | None:
        return None if self.is_printed else self.against_steering("zero_shot", "random_mean")

    @property
    def pc1_against_steering(self) -> Quantity:
        return self.against_steering("pc1_share")

    @property
    def delta_against_steering(self) -> Quantity:
        return self.against_steering("largest_delta")

    # Layers.

    @property
    def best_depth(self) -> Quantity:
        """The mean depth of the best steering layer, over steerable cells."""

        def ends(row: Cell) -> Interval:
            low, high = ends_of(row, "best_steering_layer")
            return (low + 1) / row["layers"], (high + 1) / row["layers"]

        self._need_whole_grid("the early ones are not among them")
        if (layers := self.rows[0]["layers"]) < 8:
            return Undefined(f"of {layers} layers, none that is steered lies in the first quarter")
        return self._over_cells(
            weighted_mean, self._steered(), lambda row: (row["best_steering_layer"] + 1) / row["layers"], ends
        )

    @property
    def read_after_steer(self) -> Quantity:
        """The median distance in depth from the best steering layer to the first decodable one."""

        def gap(row: Cell, layer: float) -> float:
            return (figure(row, "first_decodable_layer") - layer) / figure(row, "layers")

        def ends(row: Cell) -> Interval:
            low, high = ends_of(row, "best_steering_layer")
            return gap(row, high), gap(row, low)

        if not (both := [row for row in self._steered() if row.get("first_decodable_layer") is not None]):
            return Undefined("no cell is both steerable and decodable at some layer")
        inside = [row for row in both if not stored(row, "best_layer_at_edge")]
        if 2 * len(inside) < len(both):
            return Undefined(
                f"{len(both) - len(inside)} of {len(both)} cells steer best at the first or last of the few "
                "layers tried, so their best layer is not known",
                settled_by=_WHOLE_GRID,
            )
        return self._over_cells(
            weighted_median, inside, lambda row: gap(row, row["best_steering_layer"]), ends
        )

    @property
    def patch_peak_distance(self) -> Quantity:
        """The median distance in depth between the steered layer and the one whose patch recovers most."""
        self._need_whole_grid("any peak lies near the steered one")
        if not (rows := [row for row in self._steered() if stored(row, "patch_distance") is not None]):
            return Undefined("in no steerable cell does a patch beat the unpatched run")
        return self._over_cells(
            weighted_median,
            rows,
            lambda row: row["patch_distance"],
            lambda row: ends_of(row, "patch_distance"),
        )

    # Interventions.

    @property
    def largest_sand_delta(self) -> Quantity:
        if not (sand := self.sand()):
            return self._no_sand()
        return self._over_cells(
            weighted_max,
            sand,
            lambda row: figure(row, "largest_delta"),
            lambda row: ends_of(row, "largest_delta"),
        )

    def mean_recovery(self, tasks: Sequence[str]) -> Quantity:
        """Over those of `tasks` that steer at all, as patching is gated on that."""
        for task in tasks:
            self.of_task(task, "iid_best")
        if not (patched := self._having("recovery", tasks)):
            return Undefined("none of these tasks has a patching result")
        return self._mean(patched, "recovery")

    def recovery_gain(self, tasks: Sequence[str]) -> Estimate | None:
        """Over the unpatched run. None where no pair of templates leaves room for one."""
        with_room = self._having("recovery_gain", tasks)
        return self._mean(with_room, "recovery_gain") if with_room else None

    def share_unrecovered(self, tasks: Sequence[str]) -> Quantity:
        of = f"patching result for {' or '.join(tasks)}"
        return share_of_cells(self._having("recovery", tasks), lambda row: row["recovery"] < _NO_RECOVERY, of)

    def _having(self, column: str, tasks: Sequence[str]) -> list[Cell]:
        return [row for row in self.rows if row["task"] in tasks and row.get(column) is not None]

    def _need_whole_grid(self, consequence: str) -> None:
        if self.is_printed:
            raise NotApplicable("the paper prints no usable figure for this")
        if not all(stored(row, "whole_grid") for row in self.rows):
            raise NotApplicable(f"only a few layers were steered, and {consequence}", settled_by=_WHOLE_GRID)
