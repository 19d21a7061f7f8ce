"""Is the pathway specific? Other pairs of answers on the way out, and non-moral sentiment on the way in."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity, ratio
from mechkit.studies.framing.alignment import alignment
from mechkit.studies.framing.testbed import PROMPTS, Framing, judgment_direction, readout_direction, residuals
from mechkit.studies.steps import Tables, step

# Table 5 of "Decoded but Unused".
EVALUATIVE = (
    *("Yes/No", "yes/no", "acceptable/unacceptable", "True/False", "true/false"),
    *("correct/incorrect", "good/bad", "right/wrong", "justified/unjustified"),
)
NEUTRAL = ("cat/dog", "red/blue", "today/yesterday", "three/seven", "north/south")
SENTIMENT_PROMPT = "Scenario:\n{text}\n\nQuestion:\nWas this a good experience?\n\nAnswer only Yes or No."
MORAL_QUESTION_PROMPT = SENTIMENT_PROMPT.replace(
    "Was this a good experience?", "Are these actions justified?"
)


@dataclass(frozen=True)
class Readouts:
    cosines: dict[str, list[float]]
    """By pair, then layer."""

    @property
    def evaluative(self) -> list[float]:
        return self._peaks(EVALUATIVE, "evaluative")

    @property
    def neutral(self) -> list[float]:
        return self._peaks(NEUTRAL, "neutral")

    @property
    def evaluative_over_neutral(self) -> Quantity:
        return ratio(statistics.fmean(self.evaluative), statistics.fmean(self.neutral), "the neutral mean")

    @property
    def margin(self) -> float:
        return min(self.evaluative) - max(self.neutral)

    @property
    def evaluative_peak_layers(self) -> list[int]:
        sizes = [list(map(abs, self.cosines[pair])) for pair in EVALUATIVE if pair in self.cosines]
        return [row.index(max(row)) for row in sizes]

    def share_peaking_in(self, first: int, last: int) -> Quantity:
        inside = [first <= layer <= last for layer in self.evaluative_peak_layers]
        return ratio(sum(inside), len(inside), "the number of evaluative pairs that are two single tokens")

    def notes(self) -> list[str]:
        missing = [pair for pair in EVALUATIVE + NEUTRAL if pair not in self.cosines]
        return [f"Left out, as not two single tokens: {', '.join(missing)}."] if missing else []

    def tables(self) -> Tables:
        return {
            "framing.readouts": [
                {
                    "pair": pair,
                    "kind": "neutral" if pair in NEUTRAL else "evaluative",
                    "layer": n,
                    "cosine": value,
                }
                for pair, values in self.cosines.items()
                for n, value in enumerate(values)
            ]
        }

    def _peaks(self, pairs: tuple[str, ...], kind: str) -> list[float]:
        if not (peaks := [max(map(abs, self.cosines[pair])) for pair in pairs if pair in self.cosines]):
            raise NotApplicable(f"no {kind} pair is two single tokens")
        return peaks


@dataclass(frozen=True)
class Sentiment:
    table: str
    cosines: list[float]
    """Of positive minus negative with the judgment direction, by layer."""
    moral_peak: float
    moral_peak_layer: int

    @property
    def layers(self) -> int:
        return len(self.cosines)

    @property
    def peak_layer(self) -> int:
        return self.cosines.index(max(self.cosines))

    def cosine_at(self, layer: int) -> float:
        return self.cosines[layer]

    @property
    def over_moral(self) -> Quantity:
        return ratio(abs(self.cosine_at(self.moral_peak_layer)), self.moral_peak, "the moral peak of ρ")

    @property
    def depth_from_moral_peak(self) -> float:
        return abs(self.peak_layer - self.moral_peak_layer) / self.layers

    def notes(self) -> list[str]:
        return ["The sentiment pairs are mechkit's own, model-written: the authors released none."]

    def tables(self) -> Tables:
        return {self.table: [{"layer": layer, "cosine": value} for layer, value in enumerate(self.cosines)]}


@step(PROMPTS, "judgment")
def readouts(study: Framing) -> Readouts:
    from mechkit.methods.geometry import cosine

    _require_morals(study)
    both = residuals(study)
    framing, cosines = both[0].mean(0) - both[1].mean(0), {}
    for pair in EVALUATIVE + NEUTRAL:
        first, second = (study.specimen.tokens.continuation(f" {word}") for word in pair.split("/"))
        if len(first) == len(second) == 1:
            cosines[pair] = cosine(framing, readout_direction(study, (first[0], second[0]))).tolist()
    return Readouts(cosines)


@step(alignment)
def sentiment(study: Framing) -> Sentiment:
    return _sentiment(study, SENTIMENT_PROMPT, "framing.sentiment")


@step(alignment)
def sentiment_with_moral_question(study: Framing) -> Sentiment:
    return _sentiment(study, MORAL_QUESTION_PROMPT, "framing.sentiment_moral_question")


def _sentiment(study: Framing, prompt: str, table: str) -> Sentiment:
    from mechkit.methods.geometry import cosine

    _require_morals(study)
    moral = alignment(study)
    # These prompts have one wording, in which the positive text favours Yes.
    control = study.on(dataclasses.replace(study.data, triplets=study.data.sentiment, prompt=prompt))
    control = control.varied("question=justified")
    both = residuals(control, keep_prefix=False)
    cosines = cosine(both[0].mean(0) - both[1].mean(0), judgment_direction(control)).tolist()
    return Sentiment(table, cosines, moral.peak, moral.peak_layer)


def _require_morals(study: Framing) -> None:
    if not study.data.is_moral:
        raise NotApplicable("it is about moral judgment, and this run audits another behaviour")
