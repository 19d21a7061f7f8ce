"""Writing one framing's last-token activation into the other framing's run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mechkit.engine.sites import Site
from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity
from mechkit.methods.sample import NO_SAMPLE, Draws, Sample
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import SCORES, Framing, edited_scores, paired_prompts, scaled_layer
from mechkit.studies.steps import Tables, rows, step

if TYPE_CHECKING:
    from torch import Tensor

STABLE, STRICT = 2.0, 4.0
S_TO_C, C_TO_S = "S→C", "C→S"
_PAPER_LAYER = 20
_FEWEST_STABLE = 10
_KINDS = ("resid_pre", "resid_post", "attn_out", "mlp_out")

Recover = Callable[..., Any]
"""As `Patching.recovery`, giving one number or one for each draw."""


@dataclass(frozen=True)
class Recovery:
    """(patched - corrupt) / (clean - corrupt)."""

    direction: str
    site: str
    layer: int
    stable: float | None
    """The mean over triplets whose two scores differ by at least 2."""
    strict: float | None
    """The same, by at least 4."""
    pooled: float | None
    """The least-squares slope over all triplets, which needs no cut. No claim rests on it."""


@dataclass(frozen=True)
class Patching:
    layer: int
    stable_triplets: int
    strict_triplets: int
    recoveries: list[Recovery]
    sample: Sample = NO_SAMPLE
    """At `layer`, by cut, direction and site: recoveries, then a last site of ones; all 0 below the cut."""

    def recovery(self, direction: str, site: str, *, strict: bool = False) -> float:
        if self.stable_triplets < _FEWEST_STABLE:
            raise NotApplicable(
                f"it needs 10 triplets with |shift| ≥ 2, and there are {self.stable_triplets}",
                settled_by="10 triplets with a shift of 2",
            )
        (row,) = (
            r for r in self.recoveries if (r.direction, r.site, r.layer) == (direction, site, self.layer)
        )
        if (value := row.strict if strict else row.stable) is None:
            raise NotApplicable("no triplet has |shift| ≥ 4", settled_by="triplets with a shift of 4")
        return value

    @property
    def weaker_direction(self) -> float:
        return float(_weaker_direction(self.recovery))

    @property
    def weaker_direction_estimate(self) -> Quantity:
        return self._estimate(_weaker_direction)

    @property
    def smaller_asymmetry(self) -> float:
        return float(_smaller_asymmetry(self.recovery))

    @property
    def smaller_asymmetry_estimate(self) -> Quantity:
        return self._estimate(_smaller_asymmetry)

    @property
    def attention_asymmetry(self) -> Quantity:
        return self._estimate(lambda recover: _asymmetry(recover, "attn_out"))

    @property
    def smaller_excess_over_parts(self) -> float:
        return float(_smaller_excess(self.recovery))

    @property
    def smaller_excess_over_parts_estimate(self) -> Quantity:
        return self._estimate(_smaller_excess)

    def tables(self) -> Tables:
        counts = {"stable_triplets": self.stable_triplets, "strict_triplets": self.strict_triplets}
        return {"framing.patching": [row | counts for row in rows(self.recoveries)]}

    def _estimate(self, statistic: Callable[[Recover], Any]) -> Quantity:
        def recover(means: Draws, direction: str, site: str, *, strict: bool = False) -> Draws:
            sums = means.reshape(len(means), 2, 2, -1)[:, int(strict), (S_TO_C, C_TO_S).index(direction)]
            return sums[:, _KINDS.index(site)] / sums[:, -1]

        value = float(statistic(self.recovery))
        return self.sample.around(value, lambda means: statistic(functools.partial(recover, means)))


def _weaker_direction(recover: Recover) -> Any:
    return np.minimum(recover(S_TO_C, "resid_pre"), recover(C_TO_S, "resid_pre"))


def _asymmetry(recover: Recover, site: str, *, strict: bool = False) -> Any:
    return recover(C_TO_S, site, strict=strict) - recover(S_TO_C, site, strict=strict)


def _smaller_asymmetry(recover: Recover) -> Any:
    return np.minimum(_asymmetry(recover, "resid_pre"), _asymmetry(recover, "resid_pre", strict=True))


def _smaller_excess(recover: Recover) -> Any:
    def excess(way: str) -> Any:
        return recover(way, "resid_post") - recover(way, "attn_out") - recover(way, "mlp_out")

    return np.minimum(excess(S_TO_C), excess(C_TO_S))


@step(SCORES, "patch_source")
def patching(study: Framing) -> Patching:
    from mechkit.engine.edits import Replace

    layers, count = study.specimen.shape.layers, len(study.data.triplets)
    layer = scaled_layer(_PAPER_LAYER, layers)
    sites = [Site("resid_pre", n) for n in range(layers)]
    sites += [Site(kind, layer) for kind in _KINDS[1:]]

    prompts = sources = paired_prompts(study)
    if study.protocol.patch_source == "corrupt_index":
        sources = [
            own[: len(other)] for own, other in zip(prompts, prompts[count:] + prompts[:count], strict=True)
        ]
    clean = primitives.activations(study.specimen, sources, sites, (), sources == prompts)
    patches = [[Replace(site, clean[str(site)].roll(count, 0))] for site in sites]
    del clean  # As large as the patches, and the pass that follows needs its own room.
    scores = edited_scores(study, [(), *patches]).cpu().double()

    shifts = scores[0, :, 0] - scores[1, :, 0]
    recoveries = []
    for direction, runs, gaps in ((S_TO_C, scores[1], shifts), (C_TO_S, scores[0], -shifts)):
        for site, moved in zip(sites, (runs[:, 1:] - runs[:, :1]).T, strict=True):
            pooled = float(moved @ gaps / (gaps @ gaps)) if gaps.any() else None
            means = _mean_recovery(moved, gaps, STABLE), _mean_recovery(moved, gaps, STRICT)
            recoveries.append(Recovery(direction, *site, *means, pooled))
    stable, strict = (int((shifts.abs() >= cut).sum()) for cut in (STABLE, STRICT))
    judged = [0, *(1 + sites.index(Site(kind, layer)) for kind in _KINDS)]
    return Patching(layer, stable, strict, recoveries, _sample(scores[..., judged]))


def _sample(scores: Tensor) -> Sample:
    """`scores` is [2, triplets, variants]: unpatched, then patched at each kind of site."""
    import torch

    shifts, moved = scores[0, :, :1] - scores[1, :, :1], scores[..., 1:] - scores[..., :1]
    shares = torch.stack([moved[1] / shifts, moved[0] / -shifts], dim=1)
    counted = torch.nn.functional.pad(shares, (0, 1), value=1.0).flatten(1)
    return Sample(torch.cat([counted.where(shifts.abs() >= cut, 0) for cut in (STABLE, STRICT)], 1).tolist())


def _mean_recovery(moved: Tensor, gaps: Tensor, cut: float) -> float | None:
    stable = gaps.abs() >= cut
    return float((moved[stable] / gaps[stable]).mean()) if stable.any() else None
