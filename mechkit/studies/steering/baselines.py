"""What steering is compared with: no help, five demonstrations, and vectors that should not work."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mechkit.errors import NotApplicable
from mechkit.inputs.tasks import Pair, Template
from mechkit.methods.stats import rng_for
from mechkit.models.tokens import Ids
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.scoring import Attempt, scores
from mechkit.studies.steering.sweep import STEERING, accuracies, all_vectors, iid_sweeps, own_sweeps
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
def zero_shot_accuracies(study: Steering) -> list[list[float]]:
    """By task, then template."""
    return _unsteered(study, bare_prompts, "zero-shot")


@step(zero_shot_accuracies, iid_sweeps)
def zero_shot(study: Steering) -> Columns:
    cells, details = [], []
    for task, steered, alone in zip(study.data, iid_sweeps(study), zero_shot_accuracies(study), strict=True):
        harmed = sum(after < before for before, after in zip(alone, accuracies(steered), strict=True))
        cells.append(
            {
                "task": task.name,
                "zero_shot": statistics.fmean(alone),
                "templates": len(alone),
                "harmed": harmed,
            }
        )
        details += [
            {"task": task.name, "template": t.id, "accuracy": a}
            for t, a in zip(task.templates, alone, strict=True)
        ]
    return Columns(cells, {"steering.zero_shot": details})


@step(SCORING)
def five_shot(study: Steering) -> Columns:
    found = zip(study.data, _unsteered(study, five_shot_prompts, "5-shot"), strict=True)
    return Columns([{"task": task.name, "five_shot": statistics.fmean(each)} for task, each in found])


@step(STEERING)
def random_vectors(study: Steering) -> Columns:
    import torch

    own = all_vectors(study)
    noise = [
        torch.from_numpy(rng_for(study.seed, "random vectors", task.name).standard_normal(tuple(x.shape)))
        for task, x in zip(study.data, own, strict=True)
    ]
    means = zip(study.data, _steered_along(study, noise, own, "random vectors"), strict=True)
    return Columns([{"task": task.name, "random_mean": mean} for task, mean in means])


@step(STEERING)
def wrong_task_vectors(study: Steering) -> Columns:
    """Each task is steered by the vectors of the task half-way round the list, as neighbours are akin."""
    if (count := len(study.data)) < 2:
        raise NotApplicable("it needs a second task")
    own, others = all_vectors(study), [(n + count // 2) % count for n in range(count)]
    theirs = [own[n][[t % len(own[n]) for t in range(len(x))]] for n, x in zip(others, own, strict=True)]
    means = zip(study.data, others, _steered_along(study, theirs, own, "another task's vectors"), strict=True)
    return Columns(
        [{"task": task.name, "wrong_task": study.data[n].name, "wrong_task_mean": x} for task, n, x in means]
    )


@step(zero_shot_accuracies, iid_sweeps)
def held_out(study: Steering) -> Columns:
    study, cells = study.varied("selection=held_out"), []
    for task, steered, alone in zip(study.data, iid_sweeps(study), zero_shot_accuracies(study), strict=True):
        gain = statistics.fmean(accuracies(steered)) - statistics.fmean(alone)
        cells.append({"task": task.name, "held_out_gain": gain})
    return Columns(cells)


def _steered_along(study: Steering, directions: list[Tensor], own: list[Tensor], label: str) -> list[float]:
    """Each task's mean accuracy under its `directions`, made as long as its `own` vectors."""
    from mechkit.methods.geometry import unit

    matched = [unit(d).to(x) * x.norm(dim=-1, keepdim=True) for d, x in zip(directions, own, strict=True)]
    return [statistics.fmean(accuracies(found)) for found in own_sweeps(study, matched, label)]


def _unsteered(
    study: Steering, build: Callable[[OneTask, Template, Sequence[Pair]], list[Ids]], label: str
) -> list[list[float]]:
    attempts = [
        Attempt(one, build(one, template, split(one).test), [()])
        for one in map(study.on, study.data)
        for template in one.data.templates
    ]
    return by_task(study.data, [score.accuracy for (score,) in scores(attempts, label)])
