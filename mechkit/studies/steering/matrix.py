"""The 2×2 matrix: which cells steer, which a decoder reads, and what the claims count among them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.resampling import Interval, difference_of_shares, weighted_max, widened, wilson
from mechkit.studies.steering.cell_table import Cell, CellTable, ends_of, figure, share_of_cells, stored
from mechkit.studies.steering.lens import POLARITY_TASK
from mechkit.studies.steering.records import LEVEL

# By (steerable, decodable).
_QUADRANTS = {
    "both": (True, True),
    "decodable only": (False, True),
    "steerable only": (True, False),
    "neither": (False, False),
}
_GAIN_OF_INTEREST = 0.05
_SAND_CELLS_TO_SPLIT = 4


class Matrix(CellTable):
    def steerable(self, row: Cell) -> bool:
        return self._scores(row) and (self.is_printed or bool(stored(row, "beats_random")))

    def decodable(self, row: Cell, column: str = "lens") -> bool:
        return self._above_threshold(figure(row, column)) and not (column == "lens" and self._is_noise(row))

    def sand(self, column: str = "lens") -> list[Cell]:
        """Steerable and not decodable."""
        return [row for row in self.rows if self.steerable(row) and not self.decodable(row, column)]

    @property
    def matrix(self) -> dict[str, int]:
        kinds = [(self.steerable(row), self.decodable(row)) for row in self.rows]
        return {name: kinds.count(kind) for name, kind in _QUADRANTS.items()}

    @property
    def matrix_in_words(self) -> str:
        return ", ".join(f"{count} {quadrant}" for quadrant, count in self.matrix.items())

    @property
    def no_better_than_random(self) -> int:
        """How many cells pass the threshold, and so would be steerable by the paper's definition alone."""
        return sum(self._scores(row) and not self.steerable(row) for row in self.rows)

    def share_of(self, quadrant: str) -> Quantity:
        """The interval allows that a cell whose lead over random vectors is unproven may be steerable."""

        def share(steers: Callable[[Cell], bool]) -> Quantity:
            return share_of_cells(
                self.rows, lambda row: (steers(row), self.decodable(row)) == _QUADRANTS[quadrant], "cell"
            )

        proven, possible = share(self.steerable), share(self._may_steer)
        if isinstance(proven, Undefined) or isinstance(possible, Undefined):
            return proven
        return widened(proven, possible.interval)

    @property
    def largest_gap(self) -> float:
        return self.largest_steered_gap.value

    @property
    def largest_steered_gap(self) -> Estimate:
        def ends(row: Cell) -> Interval:
            return difference_of_shares(
                self._steering(row), stored(row, "test_inputs"), figure(row, "lens"), stored(row, "pairs")
            )

        return self._over_cells(
            weighted_max, self._steered(), lambda row: self._steering(row) - figure(row, "lens"), ends
        )

    def lens_wins(self, without: str | None = None) -> Estimate:
        def wins(row: Cell) -> bool:
            return round(figure(row, "lens") - self._steering(row), 9) > 0 and not self._is_noise(row)

        counted = [row for row in self.rows if row["task"] != without]
        share = share_of_cells(counted, wins, "cell")
        if isinstance(share, Undefined) or share.interval is None:
            return Estimate(0, n=0)
        low, high = (len(counted) * end for end in share.interval)
        return dataclasses.replace(share, value=sum(map(wins, counted)), interval=(low, high))

    @property
    def lens_beyond_chance(self) -> Estimate:
        """The largest excess of a cell's top-10 over chance; of a significant cell, where there is one."""
        row = max(self.rows, key=lambda row: (figure(row, "lens_p") < LEVEL, row["lens_excess"]))
        interval = ends_of(row, "lens_excess")
        return Estimate(row["lens_excess"], interval, row["pairs"], row["lens_p"], "inputs")

    # Stronger decoders.

    @property
    def sand_persisting(self) -> Quantity:
        if not (sand := self.sand("lens_first_token")):
            return self._no_sand("lens_first_token")
        return share_of_cells(sand, lambda row: not self.decodable(row, "tuned_lens"), "SAND cell")

    def selectivity(self, task: str) -> float:
        return round(self.of_task(task, "mlp_real") - self.of_task(task, "mlp_control"), 9)

    def probed(self, task: str) -> tuple[Estimate, Estimate]:
        """The probe's selectivity and its real top-10, where it could succeed."""
        if not self.probe_can_succeed(row := self._row(task)):
            raise NotApplicable(
                f"the probe could not succeed on {task}: training holds the answers of "
                f"{row['mlp_ceiling']:.0%} of the test inputs, and a constant top 10 gets "
                f"{row['mlp_constant']:.0%}; it needs many more than 10 answers, each with several inputs"
            )
        selectivity, real = self.selectivity(task), figure(row, "mlp_real")
        if self.is_printed:
            return Estimate(selectivity), Estimate(real)
        n = row["mlp_inputs"]
        return (
            Estimate(selectivity, difference_of_shares(real, n, row["mlp_control"], n), n, unit="inputs"),
            Estimate(real, wilson(real, n), n, unit="inputs"),
        )

    def probe_can_succeed(self, row: Cell) -> bool:
        """Whether knowing every answer that training holds would beat a constant top 10 by the threshold."""
        return self.is_printed or self._above_threshold(stored(row, "mlp_ceiling") - row["mlp_constant"])

    def probe_decodes(self, row: Cell) -> bool:
        real, threshold = figure(row, "mlp_real"), float(self.protocol.threshold)
        return real >= threshold and round(real - figure(row, "mlp_control"), 9) >= threshold / 2

    @property
    def sand_closed_by_probe(self) -> Quantity:
        if len(sand := [*filter(self.probe_can_succeed, self.sand())]) < _SAND_CELLS_TO_SPLIT:
            return Undefined(
                f"it needs four SAND cells on which the probe could succeed, and has {len(sand)}"
            )
        return share_of_cells(sand, self.probe_decodes, "SAND cell")

    @property
    def decodable_also_by_probe(self) -> Quantity:
        fair = [row for row in self.rows if self.decodable(row) and self.probe_can_succeed(row)]
        return share_of_cells(fair, self.probe_decodes, "decodable cell on which the probe could succeed")

    def _steered(self) -> list[Cell]:
        if not (steered := [*filter(self.steerable, self.rows)]):
            more = "more test inputs" if any(map(self._may_steer, self.rows)) else None
            raise NotApplicable("no single cell steers better than random vectors", settled_by=more)
        return steered

    def _no_sand(self, column: str = "lens") -> Undefined:
        unproven = any(self._may_steer(row) and not self.decodable(row, column) for row in self.rows)
        return Undefined("there is no SAND cell", settled_by="more test inputs" if unproven else None)

    def _may_steer(self, row: Cell) -> bool:
        if self.is_printed or not self._scores(row):
            return self.steerable(row)
        return self.steerable(row) or round(row["iid_mean"] - row["random_mean"], 9) >= _GAIN_OF_INTEREST

    def _is_noise(self, row: Cell) -> bool:
        """Whether the cell is read by a polarity score that its null reaches too."""
        if self.is_printed or row.get("task") != POLARITY_TASK:
            return False
        return (stored(row, "polarity_p") or 0) >= LEVEL

    def _scores(self, row: Cell) -> bool:
        return self._above_threshold(self._steering(row))

    def _steering(self, row: Cell) -> float:
        return figure(row, f"iid_{self.protocol.aggregate}")

    def _above_threshold(self, accuracy: float) -> bool:
        # Rounded, because a mean of tenths can exceed 0.1 by a last digit.
        return round(accuracy, 9) > float(self.protocol.threshold)
