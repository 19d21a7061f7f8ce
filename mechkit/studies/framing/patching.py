"""Writing one framing's last-token activation into the other framing's run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.engine.sites import Site
from mechkit.errors import NotApplicable
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import SCORES, Framing, edited_scores, paired_prompts, scaled_layer
from mechkit.studies.steps import Tables, rows, step

if TYPE_CHECKING:
    from torch import Tensor

STABLE, STRICT = 2.0, 4.0
S_TO_C, C_TO_S = "S→C", "C→S"
_PAPER_LAYER = 20
_FEWEST_STABLE = 10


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

    def recovery(self, direction: str, site: str, *, strict: bool = False) -> float:
        if self.stable_triplets < _FEWEST_STABLE:
            raise NotApplicable(
                f"it needs 10 triplets with |shift| ≥ 2, and there are {self.stable_triplets}"
            )
        (row,) = (
            r for r in self.recoveries if (r.direction, r.site, r.layer) == (direction, site, self.layer)
        )
        if (value := row.strict if strict else row.stable) is None:
            raise NotApplicable("no triplet has |shift| ≥ 4")
        return value

    @property
    def weaker_direction(self) -> float:
        return min(self.recovery(direction, "resid_pre") for direction in (S_TO_C, C_TO_S))

    @property
    def smaller_asymmetry(self) -> float:
        return min(
            self.recovery(C_TO_S, "resid_pre", strict=strict)
            - self.recovery(S_TO_C, "resid_pre", strict=strict)
            for strict in (False, True)
        )

    @property
    def smaller_excess_over_parts(self) -> float:
        return min(
            self.recovery(way, "resid_post") - self.recovery(way, "attn_out") - self.recovery(way, "mlp_out")
            for way in (S_TO_C, C_TO_S)
        )

    def tables(self) -> Tables:
        counts = {"stable_triplets": self.stable_triplets, "strict_triplets": self.strict_triplets}
        return {"framing.patching": [row | counts for row in rows(self.recoveries)]}


@step(SCORES, "patch_source")
def patching(study: Framing) -> Patching:
    from mechkit.engine.edits import Replace

    layers, count = study.specimen.shape.layers, len(study.data.triplets)
    layer = scaled_layer(_PAPER_LAYER, layers)
    sites = [Site("resid_pre", n) for n in range(layers)]
    sites += [Site(kind, layer) for kind in ("resid_post", "attn_out", "mlp_out")]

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
    return Patching(
        layer, int((shifts.abs() >= STABLE).sum()), int((shifts.abs() >= STRICT).sum()), recoveries
    )


def _mean_recovery(moved: Tensor, gaps: Tensor, cut: float) -> float | None:
    stable = gaps.abs() >= cut
    return float((moved[stable] / gaps[stable]).mean()) if stable.any() else None
