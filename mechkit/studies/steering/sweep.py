"""Function vectors, and steering with them over layers and strengths."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mechkit.engine.sites import Site
from mechkit.inputs.tasks import Template
from mechkit.methods.resampling import Array
from mechkit.methods.stats import rng_for
from mechkit.models.tokens import Ids
from mechkit.studies import primitives
from mechkit.studies.steering.records import INPUTS, Columns
from mechkit.studies.steering.scoring import Attempt, input_rows, scores
from mechkit.studies.steering.testbed import (
    SCORING,
    OneTask,
    Steering,
    bare_prompts,
    by_task,
    each_task,
    five_shot_prompts,
    is_whole_grid,
    lens_layers,
    split,
    steering_layers,
)
from mechkit.studies.steering.workload import announce
from mechkit.studies.steps import fields_of, step

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Edit

STEERING = fields_of(SCORING, "inject")
_DRAWS = 1000


class Steer(NamedTuple):
    vector: Tensor
    """[width]"""
    layer: int
    strength: float


class Target(NamedTuple):
    """One template's test prompts, and the vectors to steer them with."""

    study: OneTask
    template: Template
    sources: Tensor
    """[sources, steering layers, width]"""


@dataclass(frozen=True)
class Trial:
    layer: int
    strength: float
    accuracy: float
    chosen_by: float
    correct: tuple[bool, ...]
    """For each input that is scored."""

    def row(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "correct"}


@dataclass(frozen=True)
class Sweep:
    trials: list[Trial]

    def best(self, layer: int | None = None) -> Trial:
        """Overall or at one layer. A tie goes to the earliest layer, then the least strength."""
        trials = (trial for trial in self.trials if layer in (None, trial.layer))
        return min(trials, key=lambda trial: (-trial.chosen_by, trial.layer, trial.strength))


def function_vectors(study: OneTask) -> Tensor:
    """[templates, steering layers, width]: mean 5-shot residual minus mean bare residual."""
    templates, pairs = study.data.templates, split(study).extraction

    def mean(prompts: list[Ids]) -> Tensor:
        found = primitives.stacked(study.specimen, prompts, "resid_post", steering_layers(study))
        return found.unflatten(0, (len(templates), -1)).mean(1)

    shown = mean([ids for template in templates for ids in five_shot_prompts(study, template, pairs)])
    return shown - mean([ids for template in templates for ids in bare_prompts(study, template, pairs)])


def injections(study: OneTask, steers: Sequence[Steer], prompts_each: int) -> list[Edit]:
    """The edits that steer each run of `prompts_each` prompts by its own entry of `steers`."""
    import torch

    from mechkit.engine.edits import Add

    edits: list[Edit] = []
    for layer in sorted({steer.layer for steer in steers}):
        added = torch.stack([steer.vector * (steer.strength * (steer.layer == layer)) for steer in steers])
        vector = added[0] if len(steers) == 1 else added.repeat_interleave(prompts_each, dim=0)
        edits.append(Add(Site("resid_post", layer), vector, every_step=study.protocol.inject == "every_step"))
    return edits


def prompts_under_test(study: OneTask, templates: Sequence[Template]) -> list[Ids]:
    test = split(study).test
    return [ids for template in templates for ids in bare_prompts(study, template, test)]


def sweeps(targets: Sequence[Target], label: str, *, refine: bool) -> list[list[Sweep]]:
    """By target, then source."""
    found = [[Sweep([]) for _ in target.sources] for target in targets]

    def try_strengths(choose: Callable[[Sweep, int], Sequence[float]]) -> None:
        attempts, tried = [], []
        for (study, template, sources), by_source in zip(targets, found, strict=True):
            grid = [
                (sweep, Steer(vector, layer, float(strength)))
                for sweep, vectors in zip(by_source, sources, strict=True)
                for layer, vector in zip(steering_layers(study), vectors, strict=True)
                for strength in choose(sweep, layer)
            ]
            variants = [injections(study, [steer], 1) for _, steer in grid]
            attempts.append(Attempt(study, prompts_under_test(study, [template]), variants))
            tried += grid
        scored = itertools.chain(*scores(attempts, label, keep_prefix=True))
        for (sweep, steer), score in zip(tried, scored, strict=True):
            sweep.trials.append(Trial(steer.layer, steer.strength, *score))

    sizes = targets[0].study.sizes
    try_strengths(lambda sweep, layer: sizes.strengths)
    if refine and (margin := sizes.refinement):
        try_strengths(lambda sweep, layer: [sweep.best(layer).strength + x for x in (-margin, margin)])
    return found


def own_sweeps(study: Steering, vectors: Sequence[Tensor], label: str) -> list[list[Sweep]]:
    """By task, then template: each steered by its row of its task's [templates, steering layers, width]."""
    targets = [
        Target(study.on(task), template, own[None])
        for task, by_template in zip(study.data, vectors, strict=True)
        for template, own in zip(task.templates, by_template, strict=True)
    ]
    return by_task(study.data, [sweep for (sweep,) in sweeps(targets, label, refine=True)])


def all_vectors(study: Steering) -> list[Tensor]:
    return [function_vectors(one) for one in each_task(study, "function vectors")]


def best_steer(study: OneTask, vectors: Tensor, target: Sweep) -> Steer:
    """One template's `vectors` [steering layers, width], at the best layer and strength of `target`."""
    best = target.best()
    return Steer(vectors[steering_layers(study).index(best.layer)], best.layer, best.strength)


@step(STEERING)
def iid_sweeps(study: Steering) -> list[list[Sweep]]:
    """By task, then template."""
    announce(study, "the steering sweep", transfer=False)
    return own_sweeps(study, all_vectors(study), "steering")


def swept_tasks(study: Steering) -> list[tuple[OneTask, list[Sweep]]]:
    return list(zip(map(study.on, study.data), iid_sweeps(study), strict=True))


def accuracies(found: Sequence[Sweep]) -> list[float]:
    return [sweep.best().accuracy for sweep in found]


def by_input(found: Sequence[Sweep]) -> Array:
    """[scored inputs]: the mean over templates, each at its best layer and strength."""
    means: Array = np.mean([sweep.best().correct for sweep in found], axis=0)
    return means


def best_layer(study: OneTask, found: Sequence[Sweep]) -> int:
    """By the mean over templates, the earliest on a tie."""
    return max(
        steering_layers(study), key=lambda n: round(statistics.fmean(s.best(n).chosen_by for s in found), 9)
    )


def _where_it_steers(study: OneTask, found: Sequence[Sweep]) -> dict[str, Any]:
    """The best layer, with the interval that choosing it again on resampled inputs gives."""
    layers, best, total = steering_layers(study), best_layer(study, found), study.specimen.shape.layers
    # [templates, layers, strengths, inputs]
    correct = np.array(
        [[[t.correct for t in s.trials if t.layer == n] for n in layers] for s in found], float
    )
    inputs = correct.shape[-1]
    drawn = rng_for(study.seed, "best layer").multinomial(inputs, [1 / inputs] * inputs, _DRAWS)
    chosen = np.take(layers, (correct @ drawn.T).max(2).sum(0).argmax(0))
    low, high = np.percentile(chosen, [2.5, 97.5], method="nearest").tolist()
    edges = {layers[0], layers[-1]} - {lens_layers(study)[0], lens_layers(study)[-1]}
    return {
        "best_steering_layer": best,
        # The layer on either side is never tried.
        "best_steering_layer_low": max(min(low, best) - 1, 0),
        "best_steering_layer_high": min(max(high, best) + 1, total - 1),
        "best_layer_at_edge": best in edges,
        "whole_grid": is_whole_grid(study),
        "layers": total,
    }


@step(iid_sweeps)
def iid(study: Steering) -> Columns:
    cells, templates, grid, inputs = [], [], [], []
    for one, found in swept_tasks(study):
        name, best, outcomes = one.data.name, accuracies(found), by_input(found)
        cells.append(
            {"task": name, "iid_mean": statistics.fmean(best), "iid_best": max(best)}
            | {"test_inputs": len(outcomes)}
            | _where_it_steers(one, found)
        )
        inputs += input_rows(one, iid_mean=outcomes)
        for template, sweep in zip(one.data.templates, found, strict=True):
            where = {"task": name, "template": template.id}
            templates.append(where | {"style": template.style} | sweep.best().row())
            grid += [where | trial.row() for trial in sweep.trials]
    return Columns(cells, {"steering.iid": templates, "steering.sweep": grid, INPUTS: inputs})
