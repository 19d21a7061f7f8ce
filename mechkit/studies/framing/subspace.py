"""Removing a few directions from one layer's last-token residual."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np

from mechkit.engine.sites import Site
from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity
from mechkit.methods.sample import NO_SAMPLE, Draws, Sample
from mechkit.methods.stats import rng_for
from mechkit.studies.framing.testbed import (
    DIRECTION,
    HALVES,
    Framing,
    edited_scores,
    halves,
    judgment_direction,
    residuals,
    scaled_layer,
)
from mechkit.studies.steps import Tables, step

RANK = 4
_PAPER_LAYERS = (20, 25, 28)


@dataclass(frozen=True)
class Subspace:
    layers: list[int]
    clean_shift: float
    shifts: dict[str, list[float]]
    """The mean shift after each ablation, by basis and then by the three layers."""
    sample: Sample = NO_SAMPLE
    """The clean shift, then `shifts` in their order."""

    @property
    def shrinkages(self) -> dict[str, list[float]]:
        """1 - ablated shift / clean shift."""
        if self.clean_shift == 0:
            raise NotApplicable("the shift is 0")
        return {
            name: [1 - shift / self.clean_shift for shift in shifts] for name, shifts in self.shifts.items()
        }

    def shrinkage(self, basis: str) -> list[float]:
        """At the three layers, for `rank1`, `rank4`, `orthogonalised`, or the maximum over `random` bases."""
        if not (matching := [values for name, values in self.shrinkages.items() if name.split()[0] == basis]):
            raise NotApplicable("an answer is several tokens, so there is no judgment direction")
        return [max(layer) for layer in zip(*matching, strict=True)]

    def margin_over_random(self, basis: str) -> list[float]:
        return [
            ours - random
            for ours, random in zip(self.shrinkage(basis), self.shrinkage("random"), strict=True)
        ]

    @property
    def fusion(self) -> list[float]:
        """Rank-1 minus orthogonalised shrinkage."""
        return [a - b for a, b in zip(self.shrinkage("rank1"), self.shrinkage("orthogonalised"), strict=True)]

    @property
    def largest_rank4_change(self) -> float:
        return max(abs(shift - self.clean_shift) for shift in self.shifts["rank4"])

    def lowest_shrinkage(self, basis: str, layers: int = 3) -> Quantity:
        """Over the first `layers` of the three."""
        value = min(self.shrinkage(basis)[:layers])
        return self.sample.around(value, lambda x: self._drawn(x, basis)[:, :layers].min(1))

    def lowest_margin_over_random(self, basis: str, layers: int = 3) -> Quantity:
        return self.sample.around(
            min(self.margin_over_random(basis)[:layers]),
            lambda x: (self._drawn(x, basis) - self._drawn(x, "random"))[:, :layers].min(1),
        )

    def fusion_at(self, position: int) -> Quantity:
        return self.sample.around(
            self.fusion[position],
            lambda x: (self._drawn(x, "rank1") - self._drawn(x, "orthogonalised"))[:, position],
        )

    def drawn_shifts(self, means: Draws, basis: str) -> Draws:
        """[draws, bases of that kind, layers], from the means of `sample`."""
        chosen = [name.split()[0] == basis for name in self.shifts]
        return means[:, 1:].reshape(len(means), len(chosen), -1)[:, chosen]

    def _drawn(self, means: Draws, basis: str) -> Draws:
        """`shrinkage` as [draws, layers]."""
        return np.max(1 - self.drawn_shifts(means, basis) / means[:, :1, None], axis=1)

    def tables(self) -> Tables:
        clean = self.clean_shift
        return {
            "framing.subspace": [
                {"basis": basis, "layer": layer, "clean_shift": clean, "shift": shift}
                | {"shrinkage": 1 - shift / clean if clean else None}
                for basis, shifts in self.shifts.items()
                for layer, shift in zip(self.layers, shifts, strict=True)
            ]
        }


@step(DIRECTION, HALVES, "subspace")
def subspace(study: Framing) -> Subspace:
    from mechkit.engine.edits import ProjectOut
    from mechkit.methods.geometry import orthogonalised, principal_directions, random_basis, unit

    shape, both = study.specimen.shape, residuals(study)
    layers = [scaled_layer(layer, shape.layers) for layer in _PAPER_LAYERS]
    chosen_on, scored_on = halves(study)

    bases = {"rank4": [principal_directions((both[0] - both[1])[chosen_on, n], RANK) for n in layers]}
    with contextlib.suppress(NotApplicable):
        judgment = unit(judgment_direction(study))
        bases["rank1"] = [judgment[None]] * len(layers)
        bases["orthogonalised"] = [orthogonalised(basis, judgment) for basis in bases["rank4"]]
    rng = rng_for(study.seed, "random subspaces")
    for number in range(study.sizes.random_bases):
        bases[f"random {number}"] = [random_basis(RANK, shape.width, rng) for _ in layers]

    centers = both[:, chosen_on].mean((0, 1)) if study.protocol.subspace == "mean" else None
    variants = [
        [ProjectOut(Site("resid_post", layer), basis, None if centers is None else centers[layer])]
        for by_layer in bases.values()
        for layer, basis in zip(layers, by_layer, strict=True)
    ]
    scores = edited_scores(study, [(), *variants])[:, scored_on].cpu().double()
    shifts = scores[0] - scores[1]
    means = shifts.mean(0)
    ablated = dict(zip(bases, means[1:].view(len(bases), -1).tolist(), strict=True))
    return Subspace(layers, float(means[0]), ablated, Sample(shifts.tolist()))
