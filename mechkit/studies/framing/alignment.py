"""ρ: the cosine between the framing direction and the judgment direction, at each layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechkit.methods.estimate import Quantity, ratio
from mechkit.methods.permutations import random_direction_p, swapped_peak_p
from mechkit.methods.sample import NO_SAMPLE, Draws, Sample, ratios
from mechkit.studies.framing.testbed import (
    DIRECTION,
    Framing,
    cosine_sample,
    judgment_direction,
    layers_up_to,
    residuals,
)
from mechkit.studies.steps import Tables, rows, step

EARLY = 0.6


@dataclass(frozen=True)
class PlanePoint:
    """A prompt, or one of the two unit directions, on the top two principal axes of the peak layer."""

    layer: int
    id: str
    kind: str
    pc1: float
    pc2: float


@dataclass(frozen=True)
class Alignment:
    cosines: list[float]
    width: int
    plane: list[PlanePoint]
    sample: Sample = NO_SAMPLE
    """A column for each layer."""

    @property
    def layers(self) -> int:
        return len(self.cosines)

    @property
    def peak(self) -> float:
        return max(self.cosines)

    @property
    def peak_layer(self) -> int:
        return self.cosines.index(self.peak)

    @property
    def peak_depth(self) -> float:
        return (self.peak_layer + 1) / self.layers

    @property
    def largest_size(self) -> float:
        return max(map(abs, self.cosines))

    @property
    def peak_estimate(self) -> Quantity:
        return self.sample.around(self.peak, lambda x: x.max(1))

    @property
    def peak_layer_estimate(self) -> Quantity:
        return self.sample.around(self.peak_layer, lambda x: x.argmax(1))

    @property
    def peak_depth_estimate(self) -> Quantity:
        return self.sample.around(self.peak_depth, lambda x: (x.argmax(1) + 1) / self.layers)

    @property
    def largest_size_estimate(self) -> Quantity:
        return self.sample.around(self.largest_size, lambda x: abs(x).max(1))

    @property
    def last_over_peak(self) -> Quantity:
        value = ratio(self.cosines[-1], self.peak, "the peak of ρ")
        return self.sample.around(value, lambda x: ratios(x[:, -1], x.max(1)))

    @property
    def largest_early_size(self) -> float:
        return max(map(abs, self.cosines[: layers_up_to(EARLY, self.layers)]))

    @property
    def early_over_peak(self) -> Quantity:
        return self.sample.around(
            ratio(self.largest_early_size, self.peak, "the peak of ρ"),
            lambda x: ratios(abs(x[:, : layers_up_to(EARLY, self.layers)]).max(1), x.max(1)),
        )

    def cosine_at(self, layer: int) -> float:
        return self.cosines[layer]

    def peak_over(self, base: Alignment) -> Quantity:
        size = abs(base.cosine_at(self.peak_layer))
        value = ratio(self.peak, size, "the size of the base's ρ at that layer")
        return self.sample.around(value, lambda x, y: ratios(x.max(1), size_at_peak(y, x)), base.sample)

    def tables(self) -> Tables:
        return {
            "framing.alignment": [
                {"layer": layer, "cosine": value} for layer, value in enumerate(self.cosines)
            ],
            "framing.pca": rows(self.plane),
            "framing.checkpoints": [{"peak_cosine": self.peak, "peak_layer": self.peak_layer}],
        }


@dataclass(frozen=True)
class PermutedAlignment:
    p: float
    """Of the peak, against framings that are swapped at random: is it more than noise among the triplets?"""
    direction_p: float
    """Against random judgment directions: is it more than any steady difference of wording would give?"""

    @property
    def peak_p(self) -> float | None:
        """The larger p, as another claim's control. None for printed figures, which are not held to it."""
        return max(self.p, self.direction_p)

    def tables(self) -> Tables:
        return {
            "framing.checkpoints": [{"peak_cosine_p": self.p, "peak_cosine_direction_p": self.direction_p}]
        }


def size_at_peak(cosines: Draws, peaking: Draws) -> Draws:
    """[draws]: the size of `cosines` [draws, layers] at the layer where `peaking` is highest."""
    return np.abs(cosines[np.arange(len(cosines)), peaking.argmax(1)])


@step(DIRECTION)
def alignment(study: Framing) -> Alignment:
    from mechkit.methods.geometry import cosine, principal_directions, unit

    judgment, both = judgment_direction(study), residuals(study)
    framing = both[0].mean(0) - both[1].mean(0)
    cosines = cosine(framing, judgment).tolist()

    layer = cosines.index(max(cosines))
    cloud = both[:, :, layer].flatten(0, 1)
    axes = principal_directions(cloud, 2)
    names = [(t.id, kind) for kind in ("sympathetic", "condemning") for t in study.data.triplets]
    points = [*zip(names, ((cloud - cloud.mean(0)) @ axes.T).tolist(), strict=True)]
    for name, direction in (("framing", framing[layer]), ("judgment", judgment)):
        points.append(((name, "direction"), (axes @ unit(direction)).tolist()))
    plane = [PlanePoint(layer, *name, *place) for name, place in points]
    return Alignment(cosines, len(judgment), plane, cosine_sample(both, judgment[None]))


@step(DIRECTION, "seed")
def permuted_alignment(study: Framing) -> PermutedAlignment:
    judgment, both = judgment_direction(study), residuals(study)
    differences = both[0] - both[1]
    return PermutedAlignment(
        swapped_peak_p(differences, judgment, seed=study.seed),
        random_direction_p(differences.mean(0), judgment, seed=study.seed),
    )
