"""What the ablations that undo the tuned model's shift do to the base model."""

from dataclasses import dataclass

import numpy as np

from mechkit.methods.estimate import Quantity, Undefined, ratio
from mechkit.methods.sample import Draws, ratios
from mechkit.studies.framing.behaviour import Shift
from mechkit.studies.framing.heads import HeadAblation
from mechkit.studies.framing.subspace import Subspace


@dataclass(frozen=True)
class BaseAblations:
    """The base's own rank-4 ablation at each of three layers, and that of its ten writers."""

    subspace: Subspace
    heads: HeadAblation

    def largest_change_over(self, tuned: Shift) -> Quantity:
        largest = max(self.subspace.largest_rank4_change, abs(self.heads.writer_effect))
        return self.subspace.sample.around(
            ratio(largest, tuned.mean.value, "the tuned model's shift"),
            lambda x, y, shift: ratios(abs(self._drawn_removals(x, y)).max(1), shift[:, 0]),
            self.heads.sample,
            tuned.sample,
        )

    @property
    def largest_share_removed(self) -> Quantity:
        """Of the base's own shift, whatever its sign."""
        if not (self.subspace.clean_shift and self.heads.clean_shift):
            return Undefined("the base's shift is 0")
        largest = max(*self.subspace.shrinkage("rank4"), -self.heads.writer_effect / self.heads.clean_shift)
        return self.subspace.sample.around(
            largest, lambda x, y: (self._drawn_removals(x, y) / x[:, :1]).max(1), self.heads.sample
        )

    def _drawn_removals(self, subspace: Draws, heads: Draws) -> Draws:
        """[draws, 4]: the clean shift minus each ablated one."""
        by_rank4 = subspace[:, :1] - self.subspace.drawn_shifts(subspace, "rank4")[:, 0]
        return np.column_stack([by_rank4, heads[:, 0] - heads[:, 1]])
