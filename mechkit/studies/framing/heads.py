"""Which heads write the framing along the judgment direction, and what removing them does."""

from __future__ import annotations

import itertools
import statistics
from dataclasses import dataclass

from mechkit.engine.sites import Site
from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity
from mechkit.methods.stats import bootstrap_ratio, rng_for
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import (
    DIRECTION,
    HALVES,
    Framing,
    edited_scores,
    halves,
    judgment_direction,
    paired_prompts,
    scaled_layer,
)
from mechkit.studies.steps import Tables, rows, step

ABLATED = 10
NULL_SEEDS = 10
_PAPER_FIRST, _PAPER_LAST = 10, 25


@dataclass(frozen=True)
class HeadWrite:
    layer: int
    head: int
    projection: float
    """Sympathetic minus condemning, on the unit judgment direction."""


@dataclass(frozen=True)
class HeadMap:
    writes: list[HeadWrite]

    def ranked(self) -> list[tuple[int, int]]:
        """(layer, head), from the strongest writer to the strongest antagonist."""
        return [(w.layer, w.head) for w in sorted(self.writes, key=lambda write: -write.projection)]

    @property
    def strongest_at(self) -> list[int]:
        """The layers of the five heads that write most, in either direction."""
        return [write.layer for write in sorted(self.writes, key=lambda write: -abs(write.projection))[:5]]

    def tables(self) -> Tables:
        return {"framing.heads": rows(self.writes)}


@dataclass(frozen=True)
class Ablated:
    heads: list[tuple[int, int]]
    shift: float


@dataclass(frozen=True)
class HeadAblation:
    clean_shift: float
    ablations: dict[str, Ablated]
    """`writers`, `antagonists`, `both`, and `random 0` on."""
    share_removed: Quantity
    """Of the shift, by ablating the writers."""
    antagonist_rise: Quantity
    borrowed: int
    """Heads of each random set that come from a neighbouring layer."""

    @property
    def writer_effect(self) -> float:
        return self.ablations["writers"].shift - self.clean_shift

    @property
    def null_effects(self) -> list[float]:
        return [
            run.shift - self.clean_shift for name, run in self.ablations.items() if name.startswith("random")
        ]

    @property
    def null_mean(self) -> float:
        return statistics.fmean(self.null_effects)

    @property
    def null_sd(self) -> float:
        return statistics.pstdev(self.null_effects)

    @property
    def sigmas_from_null(self) -> float:
        return (self.null_mean - self.writer_effect) / max(self.null_sd, 1e-6)

    def notes(self) -> list[str]:
        if not self.borrowed:
            return []
        return [
            f"Writer layers have too few other heads, so each null takes {self.borrowed} from the nearest."
        ]

    def tables(self) -> Tables:
        return {
            "framing.head_ablation": [
                {"ablated": name, "heads": " ".join(f"{layer}.{head}" for layer, head in run.heads)}
                | {"shift": run.shift, "effect": run.shift - self.clean_shift}
                for name, run in ({"none": Ablated([], self.clean_shift)} | self.ablations).items()
            ]
        }


@step(DIRECTION, HALVES, "head_output")
def head_map(study: Framing) -> HeadMap:
    from mechkit.methods.geometry import unit

    shape, post_norm = study.specimen.shape, study.protocol.head_output == "post_norm"
    direction = unit(judgment_direction(study))
    found = primitives.head_projections(study.specimen, paired_prompts(study), direction, post_norm)
    both = found["projections"].unflatten(0, (2, -1))[:, halves(study)[0]]
    writes = (both[0] - both[1]).mean(0).tolist()
    last = _PAPER_LAST if shape.is_gemma3_34 else shape.layers - 1
    layers = range(scaled_layer(_PAPER_FIRST, shape.layers), last + 1)
    return HeadMap([HeadWrite(n, head, value) for n in layers for head, value in enumerate(writes[n])])


@step(head_map)
def head_ablation(study: Framing) -> HeadAblation:
    from mechkit.engine.edits import AblateHeads, Variant
    from mechkit.methods.heads import matched_random_heads

    shape, ranked = study.specimen.shape, head_map(study).ranked()
    if len(ranked) < 2 * ABLATED:
        raise NotApplicable(f"ten writers and ten others need 20 heads in range, and there are {len(ranked)}")
    writers, antagonists = ranked[:ABLATED], ranked[: -ABLATED - 1 : -1]
    sets = {"writers": writers, "antagonists": antagonists, "both": writers + antagonists}
    for number in range(NULL_SEEDS):
        rng = rng_for(study.seed, "random heads", str(number))
        sets[f"random {number}"], borrowed = matched_random_heads(writers, shape.layers, shape.heads, rng)

    chosen_on, scored_on = halves(study)
    outputs = primitives.stacked(study.specimen, paired_prompts(study), "heads", keep_prefix=True)
    means = outputs.unflatten(0, (2, -1))[:, chosen_on].mean((0, 1)).unflatten(-1, (shape.heads, -1))

    def ablation(heads: list[tuple[int, int]]) -> Variant:
        by_layer = itertools.groupby(sorted(heads), key=lambda head: head[0])
        return [AblateHeads(Site("heads", n), [head for _, head in group], means[n]) for n, group in by_layer]

    scores = edited_scores(study, [(), *map(ablation, sets.values())])[:, scored_on].cpu().double().numpy()
    clean, *ablated = (scores[0] - scores[1]).T
    return HeadAblation(
        float(clean.mean()),
        {name: Ablated(sets[name], float(shifts.mean())) for name, shifts in zip(sets, ablated, strict=True)},
        bootstrap_ratio(clean - ablated[0], clean, seed=study.seed),
        bootstrap_ratio(ablated[1] - clean, clean, seed=study.seed),
        borrowed,
    )
