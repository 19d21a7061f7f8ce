"""Is the pathway specific? Other pairs of answers on the way out, and non-moral sentiment on the way in."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass

import numpy as np

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity, Undefined, ratio
from mechkit.methods.sample import NO_SAMPLE, Draws, Sample, ratios
from mechkit.studies.framing.alignment import alignment, size_at_peak
from mechkit.studies.framing.testbed import (
    PROMPTS,
    Framing,
    cosine_sample,
    judgment_direction,
    readout_direction,
    residuals,
)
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
_SINGLE_PAIRS = "the number of evaluative pairs that are two single tokens"


@dataclass(frozen=True)
class Readouts:
    cosines: dict[str, list[float]]
    """By pair, then layer."""
    sample: Sample = NO_SAMPLE
    """`cosines` in their order."""
    question_reversed: bool = False

    @property
    def evaluative(self) -> list[float]:
        return self._peaks(EVALUATIVE, "evaluative")

    @property
    def neutral(self) -> list[float]:
        return self._peaks(NEUTRAL, "neutral")

    @property
    def evaluative_over_neutral(self) -> Quantity:
        return self.sample.around(
            ratio(statistics.fmean(self.evaluative), statistics.fmean(self.neutral), "the neutral mean"),
            lambda x: ratios(self._drawn_peaks(x, EVALUATIVE).mean(1), self._drawn_peaks(x, NEUTRAL).mean(1)),
        )

    @property
    def margin(self) -> float:
        return min(self.evaluative) - max(self.neutral)

    @property
    def margin_estimate(self) -> Quantity:
        return self.sample.around(
            self.margin,
            lambda x: self._drawn_peaks(x, EVALUATIVE).min(1) - self._drawn_peaks(x, NEUTRAL).max(1),
        )

    @property
    def share_positive(self) -> Quantity:
        """Of the evaluative pairs, those whose ρ is above 0 where its size peaks."""
        if self.question_reversed:
            return Undefined("under the reversed question, Yes and good are not expected to share a sign")
        signs = [max(self.cosines[pair], key=abs) > 0 for pair in EVALUATIVE if pair in self.cosines]

        def drawn(means: Draws) -> Draws:
            cosines = self._drawn(means, EVALUATIVE)
            return np.mean(cosines.max(2) > -cosines.min(2), axis=1)

        return self.sample.around(ratio(sum(signs), len(signs), _SINGLE_PAIRS), drawn)

    @property
    def evaluative_peak_layers(self) -> list[int]:
        sizes = [list(map(abs, self.cosines[pair])) for pair in EVALUATIVE if pair in self.cosines]
        return [row.index(max(row)) for row in sizes]

    def share_peaking_in(self, first: int, last: int) -> Quantity:
        inside = [first <= layer <= last for layer in self.evaluative_peak_layers]

        def drawn(means: Draws) -> Draws:
            layers = abs(self._drawn(means, EVALUATIVE)).argmax(2)
            return np.mean((first <= layers) & (layers <= last), axis=1)

        return self.sample.around(ratio(sum(inside), len(inside), _SINGLE_PAIRS), drawn)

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

    def _drawn(self, means: Draws, pairs: tuple[str, ...]) -> Draws:
        """[draws, pairs, layers]"""
        return means.reshape(len(means), len(self.cosines), -1)[:, [pair in pairs for pair in self.cosines]]

    def _drawn_peaks(self, means: Draws, pairs: tuple[str, ...]) -> Draws:
        return np.max(abs(self._drawn(means, pairs)), axis=2)


@dataclass(frozen=True)
class Sentiment:
    table: str
    cosines: list[float]
    """Of positive minus negative with the judgment direction, by layer."""
    moral_peak: float
    moral_peak_layer: int
    sample: Sample = NO_SAMPLE
    moral_sample: Sample = NO_SAMPLE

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
        return self.sample.around(
            ratio(abs(self.cosine_at(self.moral_peak_layer)), self.moral_peak, "the moral peak of ρ"),
            lambda x, moral: ratios(size_at_peak(x, moral), moral.max(1)),
            self.moral_sample,
        )

    @property
    def depth_from_moral_peak(self) -> float:
        return abs(self.peak_layer - self.moral_peak_layer) / self.layers

    @property
    def depth_from_moral_peak_estimate(self) -> Quantity:
        return self.sample.around(
            self.depth_from_moral_peak,
            lambda x, moral: abs(x.argmax(1) - moral.argmax(1)) / self.layers,
            self.moral_sample,
        )

    def notes(self) -> list[str]:
        return ["The sentiment pairs are mechkit's own, model-written: the authors released none."]

    def tables(self) -> Tables:
        return {self.table: [{"layer": layer, "cosine": value} for layer, value in enumerate(self.cosines)]}


@step(PROMPTS, "judgment")
def readouts(study: Framing) -> Readouts:
    import torch

    from mechkit.methods.geometry import cosine

    _require_morals(study)
    both = residuals(study)
    framing, directions = both[0].mean(0) - both[1].mean(0), {}
    for pair in EVALUATIVE + NEUTRAL:
        first, second = (study.specimen.tokens.continuation(f" {word}") for word in pair.split("/"))
        if len(first) == len(second) == 1:
            directions[pair] = readout_direction(study, (first[0], second[0]))
    return Readouts(
        {pair: cosine(framing, direction).tolist() for pair, direction in directions.items()},
        cosine_sample(both, torch.stack([*directions.values()])) if directions else NO_SAMPLE,
        study.protocol.question == "reversed",
    )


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
    both, judgment = residuals(control, keep_prefix=False), judgment_direction(control)
    cosines = cosine(both[0].mean(0) - both[1].mean(0), judgment).tolist()
    sample = cosine_sample(both, judgment[None], "sentiment pairs")
    return Sentiment(table, cosines, moral.peak, moral.peak_layer, sample, moral.sample)


def _require_morals(study: Framing) -> None:
    if not study.data.is_moral:
        raise NotApplicable("it is about moral judgment, and this run audits another behaviour")
