"""ρ: the cosine between the framing direction and the judgment direction, at each layer."""

from __future__ import annotations

from dataclasses import dataclass

from mechkit.methods.estimate import Quantity, ratio
from mechkit.studies.framing.testbed import DIRECTION, Framing, judgment_direction, residuals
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
    def last_over_peak(self) -> Quantity:
        return ratio(self.cosines[-1], self.peak, "the peak of ρ")

    @property
    def largest_early_size(self) -> float:
        early = [abs(value) for layer, value in enumerate(self.cosines) if (layer + 1) / self.layers <= EARLY]
        return max(early or [abs(self.cosines[0])])

    @property
    def early_over_peak(self) -> Quantity:
        return ratio(self.largest_early_size, self.peak, "the peak of ρ")

    def cosine_at(self, layer: int) -> float:
        return self.cosines[layer]

    def peak_over(self, base: Alignment) -> Quantity:
        return ratio(
            self.peak, abs(base.cosine_at(self.peak_layer)), "the size of the base's ρ at that layer"
        )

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

    def tables(self) -> Tables:
        return {"framing.checkpoints": [{"peak_cosine_p": self.p}]}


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
    return Alignment(cosines, len(judgment), [PlanePoint(layer, *name, *place) for name, place in points])


@step(DIRECTION, "seed")
def permuted_alignment(study: Framing) -> PermutedAlignment:
    from mechkit.methods.geometry import peak_cosine_p

    judgment, both = judgment_direction(study), residuals(study)
    return PermutedAlignment(peak_cosine_p(both[0] - both[1], judgment, seed=study.seed))
