"""What steering is compared with: no help, five demonstrations, and vectors that should not work."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mechkit.errors import NotApplicable
from mechkit.inputs.tasks import Pair, Template
from mechkit.methods.resampling import Array
from mechkit.methods.stats import rng_for, sign_flip_p
from mechkit.models.tokens import Ids
from mechkit.studies.steering.records import INPUTS, LEVEL, Columns
from mechkit.studies.steering.scoring import Attempt, Score, input_rows, scores
from mechkit.studies.steering.sweep import (
    STEERING,
    Trial,
    accuracies,
    all_vectors,
    by_input,
    iid_sweeps,
    own_sweeps,
)
from mechkit.studies.steering.testbed import (
    SCORING,
    OneTask,
    Steering,
    bare_prompts,
    by_task,
    five_shot_prompts,
    split,
)
from mechkit.studies.steps import step

if TYPE_CHECKING:
    from torch import Tensor


@step(SCORING)
def zero_shot_scores(study: Steering) -> list[list[Score]]:
    """By task, then template."""
    return _unsteered(study, bare_prompts, "zero-shot")


@step(zero_shot_scores, iid_sweeps)
def zero_shot(study: Steering) -> Columns:
    found, details = _columns(study, "zero_shot", zero_shot_scores(study)), []
    for task, cell, steered, alone in zip(
        study.data, found.cells, iid_sweeps(study), zero_shot_scores(study), strict=True
    ):
        harmed = sum(
            after < before.accuracy for before, after in zip(alone, accuracies(steered), strict=True)
        )
        cell |= {"templates": len(alone), "harmed": harmed}
        details += [
            {"task": task.name, "template": t.id, "accuracy": score.accuracy}
            for t, score in zip(task.templates, alone, strict=True)
        ]
    return Columns(found.cells, found.details | {"steering.zero_shot": details})


@step(SCORING)
def five_shot(study: Steering) -> Columns:
    return _columns(study, "five_shot", _unsteered(study, five_shot_prompts, "5-shot"))


@step(iid_sweeps)
def random_vectors(study: Steering) -> Columns:
    """A cell beats them by a one-sided sign-flip test on its inputs' gains."""
    import torch

    own = all_vectors(study)
    noise = [
        torch.from_numpy(rng_for(study.seed, "random vectors", task.name).standard_normal(tuple(x.shape)))
        for task, x in zip(study.data, own, strict=True)
    ]
    theirs = _steered_along(study, noise, own, "random vectors")
    found = _columns(study, "random_mean", theirs)
    for cell, steered, best in zip(found.cells, iid_sweeps(study), theirs, strict=True):
        gains = by_input(steered) - _by_input(best)
        p = sign_flip_p(gains, seed=study.seed) / 2 if round(gains.sum(), 9) > 0 else 1.0
        cell |= {"random_p": p, "beats_random": p < LEVEL}
    return found


@step(STEERING)
def wrong_task_vectors(study: Steering) -> Columns:
    """Each task is steered by the vectors of the task half-way round the list, as neighbours are akin."""
    if (count := len(study.data)) < 2:
        raise NotApplicable("it needs a second task")
    own, others = all_vectors(study), [(n + count // 2) % count for n in range(count)]
    theirs = [own[n][[t % len(own[n]) for t in range(len(x))]] for n, x in zip(others, own, strict=True)]
    found = _columns(study, "wrong_task_mean", _steered_along(study, theirs, own, "another task's vectors"))
    for cell, n in zip(found.cells, others, strict=True):
        cell["wrong_task"] = study.data[n].name
    return found


@step(zero_shot_scores, iid_sweeps)
def held_out(study: Steering) -> Columns:
    study, cells, inputs = study.varied("selection=held_out"), [], []
    for task, steered, alone in zip(study.data, iid_sweeps(study), zero_shot_scores(study), strict=True):
        gain = statistics.fmean(accuracies(steered)) - statistics.fmean(score.accuracy for score in alone)
        cells.append({"task": task.name, "held_out_gain": gain})
        inputs += input_rows(study.on(task), held_out_gain=by_input(steered) - _by_input(alone))
    return Columns(cells, {INPUTS: inputs})


def _columns(study: Steering, name: str, found: Sequence[Sequence[Score | Trial]]) -> Columns:
    """One column of cells and of inputs, from what each task's templates scored."""
    cells, inputs = [], []
    for task, templates in zip(study.data, found, strict=True):
        cells.append({"task": task.name, name: statistics.fmean(each.accuracy for each in templates)})
        inputs += input_rows(study.on(task), **{name: _by_input(templates)})
    return Columns(cells, {INPUTS: inputs})


def _by_input(templates: Sequence[Score | Trial]) -> Array:
    means: Array = np.mean([each.correct for each in templates], axis=0)
    return means


def _steered_along(
    study: Steering, directions: list[Tensor], own: list[Tensor], label: str
) -> list[list[Trial]]:
    """By task, then template: the best trial of `directions`, made as long as the task's `own` vectors."""
    from mechkit.methods.geometry import unit

    matched = [unit(d).to(x) * x.norm(dim=-1, keepdim=True) for d, x in zip(directions, own, strict=True)]
    return [[sweep.best() for sweep in found] for found in own_sweeps(study, matched, label)]


def _unsteered(
    study: Steering, build: Callable[[OneTask, Template, Sequence[Pair]], list[Ids]], label: str
) -> list[list[Score]]:
    attempts = [
        Attempt(one, build(one, template, split(one).test), [()])
        for one in map(study.on, study.data)
        for template in one.data.templates
    ]
    return by_task(study.data, [score for (score,) in scores(attempts, label)])
