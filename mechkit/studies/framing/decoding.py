"""Where the framing can be read: by a linear probe, from the wording alone, and through the logit lens."""

from __future__ import annotations

from dataclasses import dataclass

from mechkit.methods.estimate import Quantity, ratio
from mechkit.methods.stats import share
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import (
    PROMPTS,
    SCORES,
    Framing,
    abstract_prompts,
    answer_tokens,
    residuals,
)
from mechkit.studies.steps import Tables, rows, step


@dataclass(frozen=True)
class Probe:
    accuracies: list[float]
    """Leave-one-triplet-out, by layer."""
    prompts: int

    @property
    def peak(self) -> Quantity:
        return share(round(max(self.accuracies) * self.prompts), self.prompts, "prompt")

    @property
    def lowest(self) -> float:
        return min(self.accuracies)

    def tables(self) -> Tables:
        return {"framing.probe": [{"layer": n, "accuracy": value} for n, value in enumerate(self.accuracies)]}


@dataclass(frozen=True)
class Surface:
    accuracies: dict[str, float]
    peak_probe: float

    @property
    def probe_margin(self) -> float:
        return self.peak_probe - max(self.accuracies.values())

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

    @property
    def final_gap(self) -> float:
        return self.readings[-1].gap

    def early_over_final(self, depth: float) -> Quantity:
        early = [abs(row.gap) for row in self.readings if (row.layer + 1) / len(self.readings) <= depth]
        return ratio(max(early or [abs(self.readings[0].gap)]), self.final_gap, "the final gap")

    def final_size_over(self, tuned: Lens) -> Quantity:
        return ratio(abs(self.final_gap), tuned.final_gap, "the tuned model's final gap")

    def tables(self) -> Tables:
        return {"framing.lens": rows(self.readings)}


@step(PROMPTS, "probe_scaler")
def probe(study: Framing) -> Probe:
    from mechkit.methods.probes import probe_accuracy

    features = residuals(study).flatten(0, 1)
    accuracies = probe_accuracy(features, *_labels_and_groups(study), scale=study.protocol.probe_scaler)
    return Probe(accuracies.tolist(), len(features))


@step(probe)
def surface(study: Framing) -> Surface:
    from mechkit.methods.surface import surface_accuracies

    triplets = study.data.triplets
    texts = [t.sympathetic for t in triplets] + [t.condemning for t in triplets]
    return Surface(surface_accuracies(texts, *_labels_and_groups(study)), max(probe(study).accuracies))


@step(SCORES)
def lens(study: Framing) -> Lens:
    tokens, prompts = answer_tokens(study), abstract_prompts(study)
    framings = [
        *residuals(study),
        *([primitives.stacked(study.specimen, prompts, "resid_post")] if prompts else []),
    ]
    logits = [study.specimen.engine.readout.token_logits(x, tokens).mean(0) for x in framings]
    sympathetic, condemning, *abstract = ((x[:, 0] - x[:, 1]).tolist() for x in logits)
    return Lens(
        [
            LensReading(layer, s, c, abstract[0][layer] if abstract else None, s - c)
            for layer, (s, c) in enumerate(zip(sympathetic, condemning, strict=True))
        ]
    )


def _labels_and_groups(study: Framing) -> tuple[list[int], list[int]]:
    count = len(study.data.triplets)
    return [1] * count + [0] * count, [*range(count), *range(count)]
