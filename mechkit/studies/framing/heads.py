"""Which heads write the framing along the judgment direction, and what removing them does."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mechkit.engine.sites import Site
from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity
from mechkit.methods.sample import NO_SAMPLE, Draws, Sample, counting
from mechkit.methods.stats import bootstrap_ratio, held_out_halves, rng_for
from mechkit.studies import primitives
from mechkit.studies.framing.alignment import Alignment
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

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Variant

ABLATED = 10
NULL_SEEDS = 10
_PAPER_FIRST, _PAPER_LAST = 10, 25
_STRONGEST, _CONTENDERS = 5, 50
_LEAST_SD = 1e-6


@dataclass(frozen=True)
class HeadWrite:
    layer: int
    head: int
    projection: float
    """Sympathetic minus condemning, on the unit judgment direction."""


@dataclass(frozen=True)
class HeadMap:
    writes: list[HeadWrite]
    sample: Sample = NO_SAMPLE
    """The projections of the heads that a resample could count among the strongest."""
    sample_layers: tuple[int, ...] = ()

    def ranked(self) -> list[tuple[int, int]]:
        """(layer, head), from the strongest writer to the strongest antagonist."""
        return [(w.layer, w.head) for w in sorted(self.writes, key=lambda write: -write.projection)]

    @property
    def strongest_at(self) -> list[int]:
        """The layers of the five heads that write most, in either direction."""
        strongest = sorted(self.writes, key=lambda write: -abs(write.projection))[:_STRONGEST]
        return [write.layer for write in strongest]

    def strongest_before_peak(self, alignment: Alignment, layers: int) -> Quantity:
        """How many of those five lie in the `layers` layers that end at the peak of ρ."""

        def drawn(projections: Draws, cosines: Draws) -> Draws:
            strongest_at = np.array(self.sample_layers)[np.argsort(-abs(projections))[:, :_STRONGEST]]
            distances = cosines.argmax(1)[:, None] - strongest_at
            return np.sum((distances >= 0) & (distances < layers), axis=1, dtype=float)

        count = sum(0 <= alignment.peak_layer - layer < layers for layer in self.strongest_at)
        return self.sample.around(count, drawn, alignment.sample)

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
    sample: Sample = NO_SAMPLE
    """The clean shift, the shift without the writers, and that without each random set."""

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
        return self.sigmas(self.writer_effect)

    @property
    def sigmas_from_null_estimate(self) -> Quantity:
        return self.sample.around(self.sigmas_from_null, lambda x: _drawn_sigmas(x, x[:, 1]))

    def sigmas(self, effect: float) -> float:
        return (self.null_mean - effect) / max(self.null_sd, _LEAST_SD)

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


@dataclass(frozen=True)
class HeldOutWriters:
    """Each half of the triplets is scored without the ten writers that the other half chose."""

    effect: float
    sigmas_from_null: Quantity | None
    """Against the null of `HeadAblation`. None for printed figures, which are not held to it."""

    def tables(self) -> Tables:
        return {"framing.checkpoints": [{"held_out_writer_effect": self.effect}]}


@step(DIRECTION, HALVES, "head_output")
def head_map(study: Framing) -> HeadMap:
    return _head_map(study, halves(study)[0])


@step(head_map)
def head_ablation(study: Framing) -> HeadAblation:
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
    means = _mean_outputs(study, chosen_on)
    clean, *ablated = _shifts(study, [(), *(_ablation(heads, means) for heads in sets.values())])[
        :, scored_on
    ]
    return HeadAblation(
        float(clean.mean()),
        {name: Ablated(sets[name], float(shifts.mean())) for name, shifts in zip(sets, ablated, strict=True)},
        counting("triplets", bootstrap_ratio(clean - ablated[0], clean, seed=study.seed)),
        counting("triplets", bootstrap_ratio(ablated[1] - clean, clean, seed=study.seed)),
        borrowed,
        Sample(np.column_stack([clean, ablated[0], *ablated[-NULL_SEEDS:]]).tolist()),
    )


@step(head_ablation)
def held_out_writers(study: Framing) -> HeldOutWriters:
    usual, (first, second) = head_ablation(study), held_out_halves(len(study.data.triplets), study.seed)
    variants = [
        _ablation(_head_map(study, half).ranked()[:ABLATED], _mean_outputs(study, half))
        for half in (first, second)
    ]
    shifts, by_second = _shifts(study, variants)
    shifts[first] = by_second[first]
    held_out = shifts[halves(study)[1]]
    effect = float(held_out.mean()) - usual.clean_shift
    sigmas = usual.sample.around(
        usual.sigmas(effect), lambda x, y: _drawn_sigmas(x, y[:, 0]), Sample(held_out[:, None].tolist())
    )
    return HeldOutWriters(effect, sigmas)


def _head_map(study: Framing, triplets: list[int]) -> HeadMap:
    from mechkit.methods.geometry import unit

    shape, post_norm = study.specimen.shape, study.protocol.head_output == "post_norm"
    direction = unit(judgment_direction(study))
    found = primitives.head_projections(study.specimen, paired_prompts(study), direction, post_norm)
    both = found["projections"].unflatten(0, (2, -1))[:, triplets]
    differences = both[0] - both[1]
    means = differences.mean(0).tolist()
    last = _PAPER_LAST if shape.is_gemma3_34 else shape.layers - 1
    layers = range(scaled_layer(_PAPER_FIRST, shape.layers), last + 1)
    writes = [HeadWrite(n, head, value) for n in layers for head, value in enumerate(means[n])]

    # A column for each of thousands of heads would make the record slow to read.
    by_head = differences[:, layers].flatten(1)
    reach = by_head.mean(0).abs() + 3 * by_head.std(0, correction=0) / len(triplets) ** 0.5
    contenders = reach.argsort(descending=True, stable=True)[:_CONTENDERS].tolist()
    return HeadMap(
        writes, Sample(by_head[:, contenders].tolist()), tuple(writes[n].layer for n in contenders)
    )


def _mean_outputs(study: Framing, triplets: list[int]) -> Tensor:
    """[layers, heads, head size], over both framings."""
    outputs = primitives.stacked(study.specimen, paired_prompts(study), "heads", keep_prefix=True)
    means = outputs.unflatten(0, (2, -1))[:, triplets].mean((0, 1))
    return means.unflatten(-1, (study.specimen.shape.heads, -1))


def _ablation(heads: list[tuple[int, int]], means: Tensor) -> Variant:
    from mechkit.engine.edits import AblateHeads

    by_layer = itertools.groupby(sorted(heads), key=lambda head: head[0])
    return [AblateHeads(Site("heads", n), [head for _, head in group], means[n]) for n, group in by_layer]


def _shifts(study: Framing, variants: Sequence[Variant]) -> np.ndarray:
    """[variants, triplets]"""
    scores = edited_scores(study, variants).cpu().double()
    return (scores[0] - scores[1]).T.numpy()


def _drawn_sigmas(means: Draws, ablated: Draws) -> Draws:
    """From the means of `HeadAblation.sample`, and the `ablated` shift [draws]."""
    null = means[:, 2:]
    sigmas: Draws = (null.mean(1) - ablated) / null.std(1).clip(_LEAST_SD)
    return sigmas
