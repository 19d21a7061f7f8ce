"""What both lenses make of the function vectors themselves."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass

import numpy as np

from mechkit.methods.estimate import Quantity, Undefined
from mechkit.methods.resampling import Array, over_tasks, weighted_mean, widened, wilson
from mechkit.studies.steering.baselines import random_vectors
from mechkit.studies.steering.sweep import function_vectors, iid_sweeps, swept_tasks
from mechkit.studies.steering.testbed import Steering, each_task, is_whole_grid, steering_layers
from mechkit.studies.steering.tuned import translator_of, translators
from mechkit.studies.steps import Tables, rows, step

_TOP = 50
STRONG = 0.90


@dataclass(frozen=True)
class Projection:
    """The share of a vector's top 50 tokens that begin one of the task's answers."""

    task: str
    template: str
    layer: int
    logit_lens: float
    tuned_lens: float


@dataclass(frozen=True)
class Vocabulary:
    projections: list[Projection]
    seed: int = 42

    @property
    def coherence(self) -> float:
        """The mean over all vectors, under the lens that makes it higher."""
        both = [(p.logit_lens, p.tuned_lens) for p in self.projections]
        return max(map(statistics.fmean, zip(*both, strict=True)))

    @property
    def coherence_by_task(self) -> Quantity:
        """The same with an interval, which is no narrower than one vector's 50 tokens a task allow."""
        lenses = np.array([(p.logit_lens, p.tuned_lens) for p in self.projections]).T

        def higher(weights: Array) -> Array:
            return np.maximum(weighted_mean(weights, lenses[0]), weighted_mean(weights, lenses[1]))

        tasks = [p.task for p in self.projections]
        found = dataclasses.replace(over_tasks(higher, tasks, self.seed), value=self.coherence)
        return widened(found, wilson(found.value, _TOP * len(set(tasks))))

    def tables(self) -> Tables:
        return {"steering.vocabulary": rows(self.projections)}


@dataclass(frozen=True)
class StrongVectors:
    """Those that steer their own template above 0.90, in a task that beats random vectors."""

    projections: list[Projection]
    strong_coherence: Quantity

    def tables(self) -> Tables:
        return {"steering.strong_vectors": rows(self.projections)} if self.projections else {}


@step(translators)
def vocabulary(study: Steering) -> Vocabulary:
    import torch

    tokens, fitted, found = study.specimen.tokens, translators(study), []
    for one in each_task(study, "vocabulary projection"):
        answers = {answer for pair in one.data.pairs for answer in pair.answers}
        forms = (
            ids for answer in answers for ids in (tokens.bare(answer), tokens.continuation(f" {answer}"))
        )
        vectors = function_vectors(one)
        beginnings = torch.tensor(sorted(set(map(tokens.first_visible, forms))), device=vectors.device)
        for i, layer in enumerate(steering_layers(study)):
            both = torch.stack([vectors[:, i], translator_of(fitted, layer)(vectors[:, i])], dim=1)
            top = study.specimen.engine.readout.top(both, _TOP)
            shares = torch.isin(top, beginnings).cpu().double().mean(-1).tolist()
            found += [
                Projection(one.data.name, t.id, layer, *s)
                for t, s in zip(one.data.templates, shares, strict=True)
            ]
    return Vocabulary(found, study.seed)


@step(vocabulary, iid_sweeps, random_vectors)
def strong_vectors(study: Steering) -> StrongVectors:
    strong = {
        (one.data.name, template.id, trial.layer)
        for (one, own), cell in zip(swept_tasks(study), random_vectors(study).cells, strict=True)
        for template, sweep in zip(one.data.templates, own, strict=True)
        for trial in map(sweep.best, steering_layers(one))
        if cell["beats_random"] and round(trial.accuracy, 9) > STRONG
    }
    if not strong:
        more = None if is_whole_grid(study) else "--claims-profile=paper"
        reason = f"no vector steers above {STRONG:.2f} in a task that beats random vectors"
        return StrongVectors([], Undefined(reason, settled_by=more))
    found = [p for p in vocabulary(study).projections if (p.task, p.template, p.layer) in strong]
    return StrongVectors(found, Vocabulary(found, study.seed).coherence_by_task)
