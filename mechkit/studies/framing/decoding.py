"""Where the framing can be read: by a linear probe, from the wording alone, and through the logit lens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.methods.estimate import Estimate, Quantity, Undefined, ratio
from mechkit.methods.permutations import peak_accuracy_p
from mechkit.methods.sample import NO_SAMPLE, Sample, ratios
from mechkit.methods.shares import mean_share, share_difference
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import (
    PROMPTS,
    SCORES,
    Framing,
    abstract_prompts,
    answer_tokens,
    layers_up_to,
    residuals,
)
from mechkit.studies.steps import Tables, rows, step

if TYPE_CHECKING:
    from torch import Tensor

CHANCE = 0.5
_C = 0.01
# Swapping every triplet changes no accuracy, so p is at least 2 / 2 ** triplets.
_FEWEST_TO_SWAP = 6


@dataclass(frozen=True)
class Probe:
    accuracies: list[float]
    """Leave-one-triplet-out, by layer."""
    prompts: int
    peak_hits: list[float]
    """By triplet, the share of its two prompts that the best layer's probe gets right."""

    @property
    def peak(self) -> Quantity:
        return self._estimate(max(self.accuracies))

    @property
    def lowest(self) -> float:
        return min(self.accuracies)

    @property
    def lowest_estimate(self) -> Estimate:
        return self._estimate(self.lowest)

    def tables(self) -> Tables:
        return {"framing.probe": [{"layer": n, "accuracy": value} for n, value in enumerate(self.accuracies)]}

    def _estimate(self, accuracy: float) -> Estimate:
        return mean_share(round(accuracy * self.prompts) / 2, self.prompts // 2, "triplets")


@dataclass(frozen=True)
class PermutedProbe:
    p: float
    """Of the peak of accuracy over layers, against labels that are swapped within triplets."""
    triplets: int

    @property
    def peak_p(self) -> float | Undefined | None:
        """None for printed figures, which are not held to it."""
        if self.triplets < _FEWEST_TO_SWAP:
            reason = f"the labels of {self.triplets} triplets can be swapped in too few ways for a null"
            return Undefined(reason, settled_by=f"{_FEWEST_TO_SWAP} or more triplets")
        return self.p

    def tables(self) -> Tables:
        return {"framing.checkpoints": [{"peak_probe_p": self.p}]}


@dataclass(frozen=True)
class Surface:
    accuracies: dict[str, float]
    peak_probe: float
    probe_margin_estimate: Estimate
    """The peak probe accuracy minus the best of `accuracies`, or of chance."""

    @property
    def probe_margin(self) -> float:
        return self.probe_margin_estimate.value

    def tables(self) -> Tables:
        return {
            "framing.surface": [{"features": k, "accuracy": value} for k, value in self.accuracies.items()]
        }


@dataclass(frozen=True)
class LensReading:
    """Mean score of each framing, were the model to stop after this layer."""

    layer: int
    sympathetic: float
    condemning: float
    abstract: float | None
    gap: float


@dataclass(frozen=True)
class Lens:
    readings: list[LensReading]
    sample: Sample = NO_SAMPLE
    """The gap, in a column for each layer."""

    @property
    def final_gap(self) -> float:
        return self.readings[-1].gap

    def early_over_final(self, depth: float) -> Quantity:
        early = layers_up_to(depth, len(self.readings))
        value = ratio(max(abs(row.gap) for row in self.readings[:early]), self.final_gap, "the final gap")
        return self.sample.around(value, lambda x: ratios(abs(x[:, :early]).max(1), x[:, -1]))

    def final_size_over(self, tuned: Lens) -> Quantity:
        value = ratio(abs(self.final_gap), tuned.final_gap, "the tuned model's final gap")
        return self.sample.around(value, lambda x, y: ratios(abs(x[:, -1]), y[:, -1]), tuned.sample)

    def tables(self) -> Tables:
        return {"framing.lens": rows(self.readings)}


@step(PROMPTS, "probe_scaler")
def probe(study: Framing) -> Probe:
    from mechkit.methods.probes import held_out_margins

    features, (labels, groups) = residuals(study).flatten(0, 1), _labels_and_groups(study)
    margins = held_out_margins(features, labels, groups, c=_C, scale=study.protocol.probe_scaler).cpu()
    hits = ((margins > 0) == margins.new_tensor(labels).bool()).double()
    accuracies = hits.mean(1)
    return Probe(accuracies.tolist(), len(features), _by_triplet(hits[accuracies.argmax()]))


@step(PROMPTS, "seed")
def permuted_probe(study: Framing) -> PermutedProbe:
    return PermutedProbe(peak_accuracy_p(residuals(study), c=_C, seed=study.seed), len(study.data.triplets))


@step(probe)
def surface(study: Framing) -> Surface:
    from mechkit.methods.surface import surface_hits

    triplets = study.data.triplets
    texts = [t.sympathetic for t in triplets] + [t.condemning for t in triplets]
    hits, probed = surface_hits(texts, *_labels_and_groups(study)), probe(study)
    accuracies = {name: float(found.mean()) for name, found in hits.items()}
    best = _by_triplet(hits[max(accuracies, key=accuracies.__getitem__)])
    # Leaving a triplet out can push a baseline below chance, which would flatter the probe.
    margin = share_difference(probed.peak_hits, best, "triplets", second_at_least=CHANCE)
    return Surface(accuracies, max(probed.accuracies), margin)


@step(SCORES)
def lens(study: Framing) -> Lens:
    tokens, prompts = answer_tokens(study), abstract_prompts(study)
    framings = [
        *residuals(study),
        *([primitives.stacked(study.specimen, prompts, "resid_post")] if prompts else []),
    ]
    logits = [study.specimen.engine.readout.token_logits(x, tokens) for x in framings]
    sympathetic, condemning, *abstract = ((x.mean(0)[:, 0] - x.mean(0)[:, 1]).tolist() for x in logits)
    gaps = logits[0] - logits[1]
    return Lens(
        [
            LensReading(layer, s, c, abstract[0][layer] if abstract else None, s - c)
            for layer, (s, c) in enumerate(zip(sympathetic, condemning, strict=True))
        ],
        Sample((gaps[..., 0] - gaps[..., 1]).tolist()),
    )


def _by_triplet(hits: Tensor) -> list[float]:
    return hits.view(2, -1).mean(0).tolist()


def _labels_and_groups(study: Framing) -> tuple[list[int], list[int]]:
    count = len(study.data.triplets)
    return [1] * count + [0] * count, [*range(count), *range(count)]
