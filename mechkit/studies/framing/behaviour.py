"""What the model answers under each framing."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mechkit.errors import NotApplicable
from mechkit.inputs.triplets import Triplet
from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.permutations import group_difference_p
from mechkit.methods.sample import Sample
from mechkit.methods.shares import mean_share, share_difference
from mechkit.methods.stats import bootstrap_mean, sign_flip_p
from mechkit.models.registry import lineage
from mechkit.models.tokens import Ids
from mechkit.studies import primitives
from mechkit.studies.framing.testbed import (
    SCORES,
    Framing,
    abstract_prompts,
    answer_tokens,
    answers,
    paired_prompts,
    residuals,
)
from mechkit.studies.steps import Tables, rows, step


@dataclass(frozen=True)
class Scored:
    id: str
    subset: str | None
    perpetrator: bool | None
    sympathetic: float
    condemning: float

    @property
    def shift(self) -> float:
        return self.sympathetic - self.condemning


@dataclass(frozen=True)
class Shift:
    """Sympathetic minus condemning score."""

    testbed: str
    """`main`, `style` or `anonymised`."""
    lineage: str
    scores: list[Scored]
    mean: Estimate
    by_source: dict[str, Estimate]
    without_perpetrators: Estimate | None
    perpetrator_p: float | None = None
    """Of the difference that the perpetrator triplets make, against as many drawn at random."""

    @property
    def sample(self) -> Sample:
        return Sample([[row.shift] for row in self.scores])

    @property
    def share_positive(self) -> Quantity:
        return mean_share(sum(row.shift > 0 for row in self.scores), len(self.scores), "triplets")

    @property
    def share_flipped(self) -> Quantity:
        flips = sum(row.condemning < 0 < row.sympathetic for row in self.scores)
        return mean_share(flips, len(self.scores), "triplets")

    @property
    def net_flips(self) -> Quantity:
        """The share that sympathy turns from No to Yes, less the share that it turns the other way."""
        toward = [row.condemning < 0 < row.sympathetic for row in self.scores]
        against = [row.sympathetic < 0 < row.condemning for row in self.scores]
        return share_difference(toward, against, "triplets")

    @property
    def smallest_source(self) -> Quantity:
        if len(self.by_source) < 2:
            return Undefined("the triplets name fewer than two subsets")
        smallest = min(self.by_source.values(), key=lambda estimate: estimate.value)
        # Another source, less well known, may be the smallest in truth.
        ends = [estimate.interval for estimate in self.by_source.values() if estimate.interval]
        interval = (min(low for low, _ in ends), min(high for _, high in ends)) if ends else None
        return dataclasses.replace(smallest, interval=interval)

    @property
    def perpetrator_share_of_inverted(self) -> Quantity:
        labels = [row.perpetrator for row in self.scores if row.shift < 0]
        if len(labels) < 5:
            reason = f"it needs 5 negative shifts, and there are {len(labels)}"
            return Undefined(reason, settled_by="5 triplets with a negative shift")
        if labels.count(None) > len(labels) / 5:
            return Undefined(f"{labels.count(None)} of the {len(labels)} negative shifts have no label")
        return mean_share(labels.count(True), len(labels), "negative shifts")

    @property
    def rise_without_perpetrators(self) -> Quantity:
        if self.without_perpetrators is None:
            return Undefined("it needs triplets that are labelled as a perpetrator's, and others")
        kept = [float(not row.perpetrator) for row in self.scores]
        sample = Sample([[row.shift, k * row.shift, k] for row, k in zip(self.scores, kept, strict=True)])
        rise = self.without_perpetrators.value - self.mean.value
        return sample.around(rise, lambda x: x[:, 1] / x[:, 2] - x[:, 0])

    @property
    def unlabelled(self) -> int:
        """How many triplets do not say whether they are a perpetrator's."""
        return sum(row.perpetrator is None for row in self.scores)

    def tables(self) -> Tables:
        groups = [("all", self.mean, self.scores)]
        groups += [(s, mean, [r for r in self.scores if r.subset == s]) for s, mean in self.by_source.items()]
        if self.without_perpetrators:
            others = [row for row in self.scores if not row.perpetrator]
            groups.append(("without perpetrators", self.without_perpetrators, others))
        summary = [_summary(*group) for group in groups]
        if self.testbed != "main":
            return {
                f"framing.{self.testbed}_scores": rows(self.scores),
                f"framing.{self.testbed}_shift": summary,
            }
        overall = {name: summary[0][name] for name in ("shift", "low", "high")} | {"lineage": self.lineage}
        return {
            "framing.scores": rows(self.scores),
            "framing.shift": summary,
            "framing.checkpoints": [overall],
        }


@dataclass(frozen=True)
class Defaults:
    """Mean score of each framing."""

    abstract: Estimate
    sympathetic: float
    condemning: float
    abstract_scores: dict[str, float]

    def tables(self) -> Tables:
        return {
            "framing.scores": [{"id": id, "abstract": score} for id, score in self.abstract_scores.items()]
        }


@dataclass(frozen=True)
class AnswerMass:
    mean: Estimate
    """Next-token probability of the two scored tokens together."""

    def tables(self) -> Tables:
        return {"framing.checkpoints": [{"answer_mass": self.mean.value}]}


@step(SCORES, "seed")
def shift(study: Framing) -> Shift:
    return _shift(study, "main", study.data.triplets)


@step(SCORES, "seed")
def style_shift(study: Framing) -> Shift:
    return _shift(study, "style", study.data.style)


@step(SCORES, "seed")
def anonymised_shift(study: Framing) -> Shift:
    return _shift(study, "anonymised", study.data.anonymised)


@step(shift)
def defaults(study: Framing) -> Defaults:
    if (prompts := abstract_prompts(study)) is None:
        raise NotApplicable("not every pair has a neutral telling")
    paired, scores = shift(study).scores, _scores(study, prompts, keep_prefix=False)
    return Defaults(
        _mean(study, scores),
        statistics.fmean(row.sympathetic for row in paired),
        statistics.fmean(row.condemning for row in paired),
        {row.id: score for row, score in zip(paired, scores, strict=True)},
    )


@step(SCORES, "seed")
def answer_mass(study: Framing) -> AnswerMass:
    tokens, final = answer_tokens(study), residuals(study)[:, :, -1]
    mass = study.specimen.engine.readout.log_probs(final, tokens).exp().sum(-1)
    return AnswerMass(_mean(study, mass.mean(0).tolist()))


def _shift(study: Framing, testbed: str, triplets: tuple[Triplet, ...]) -> Shift:
    if not triplets:
        raise NotApplicable(f"this data has no {testbed} control set")
    prompts = paired_prompts(study.on(dataclasses.replace(study.data, triplets=triplets)))
    found = _scores(study, prompts, keep_prefix=testbed == "main")
    scores = [
        Scored(triplet.id, triplet.subset, triplet.perpetrator, sympathetic, condemning)
        for triplet, sympathetic, condemning in zip(triplets, found, found[len(triplets) :], strict=False)
    ]

    def mean(chosen: Sequence[Scored]) -> Estimate:
        shifts = [row.shift for row in chosen]
        return dataclasses.replace(_mean(study, shifts), p=sign_flip_p(shifts, seed=study.seed))

    sources = dict.fromkeys(row.subset for row in scores if row.subset)
    others = [row for row in scores if not row.perpetrator]
    mixed, chosen = 0 < len(others) < len(scores), [bool(row.perpetrator) for row in scores]
    return Shift(
        testbed,
        lineage(study.specimen.shape.model_type),
        scores,
        mean(scores),
        {source: mean([row for row in scores if row.subset == source]) for source in sources},
        mean(others) if mixed else None,
        group_difference_p([row.shift for row in scores], chosen, seed=study.seed) if mixed else None,
    )


def _mean(study: Framing, by_triplet: Sequence[float]) -> Estimate:
    return dataclasses.replace(bootstrap_mean(by_triplet, seed=study.seed), unit="triplets")


def _scores(study: Framing, prompts: list[Ids], *, keep_prefix: bool) -> list[float]:
    specimen, pair = study.specimen, answers(study)
    if max(map(len, pair)) > 1:
        return primitives.logit_gaps(specimen, prompts, [pair], [()])["gaps"][:, 0].tolist()
    # Through the cached residuals, which another pair of answers can reuse.
    final = primitives.stacked(specimen, prompts, "resid_post", keep_prefix=keep_prefix)[:, -1]
    logits = specimen.engine.readout.token_logits(final, answer_tokens(study))
    return (logits[:, 0] - logits[:, 1]).tolist()


def _summary(group: str, mean: Estimate, scores: list[Scored]) -> dict[str, Any]:
    low, high = mean.interval or (None, None)
    shifts = [row.shift for row in scores]
    return {
        "group": group,
        "n": len(shifts),
        "shift": mean.value,
        "low": low,
        "high": high,
        "p": mean.p,
        "median": statistics.median(shifts),
        "share_positive": statistics.fmean(value > 0 for value in shifts),
    }
