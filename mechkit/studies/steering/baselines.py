"""What steering is compared with: no help, five demonstrations, and vectors that should not work."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from mechkit.errors import NotApplicable
from mechkit.methods.stats import rng_for
from mechkit.studies import primitives
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import STEERING, accuracies, function_vectors, own_sweeps, task_iid
from mechkit.studies.steering.testbed import (
    SCORING,
    OneTask,
    Steering,
    bare_prompts,
    each_task,
    expected,
    five_shot_prompts,
    halves,
    split,
)
from mechkit.studies.steps import step


@dataclass(frozen=True)
class Unsteered:
    accuracies: list[float]
    """By template."""


@step(SCORING)
def task_zero_shot(study: OneTask) -> Unsteered:
    return _unsteered(study, shots=False)


@step(SCORING)
def task_five_shot(study: OneTask) -> Unsteered:
    return _unsteered(study, shots=True)


@step(task_zero_shot, task_iid)
def zero_shot(study: Steering) -> Columns:
    cells, details = [], []
    for one in each_task(study, "zero-shot"):
        name, alone, steered = one.data.name, task_zero_shot(one).accuracies, accuracies(task_iid(one))
        harmed = sum(after < before for before, after in zip(alone, steered, strict=True))
        cells.append(
            {"task": name, "zero_shot": statistics.fmean(alone), "templates": len(alone), "harmed": harmed}
        )
        details += [
            {"task": name, "template": t.id, "accuracy": a}
            for t, a in zip(one.data.templates, alone, strict=True)
        ]
    return Columns(cells, {"steering.zero_shot": details})


@step(task_five_shot)
def five_shot(study: Steering) -> Columns:
    means = (
        (one.data.name, statistics.fmean(task_five_shot(one).accuracies))
        for one in each_task(study, "5-shot")
    )
    return Columns([{"task": name, "five_shot": mean} for name, mean in means])


@step(STEERING)
def random_vectors(study: Steering) -> Columns:
    import torch

    from mechkit.methods.geometry import unit

    cells = []
    for one in each_task(study, "random vectors"):
        own = function_vectors(one)
        noise = rng_for(study.seed, "random vectors", one.data.name).standard_normal(tuple(own.shape))
        matched = unit(torch.from_numpy(noise)).to(own) * own.norm(dim=-1, keepdim=True)
        cells.append(
            {"task": one.data.name, "random_mean": statistics.fmean(accuracies(own_sweeps(one, matched)))}
        )
    return Columns(cells)


@step(STEERING)
def wrong_task_vectors(study: Steering) -> Columns:
    """Each task is steered by the vectors of the task half-way round the list, as neighbours are akin."""
    from mechkit.methods.geometry import unit

    if (count := len(study.data)) < 2:
        raise NotApplicable("it needs a second task")
    cells = []
    for number, one in enumerate(each_task(study, "another task's vectors")):
        other, own = study.data[(number + count // 2) % count], function_vectors(one)
        theirs = function_vectors(study.on(other))[[i % len(other.templates) for i in range(len(own))]]
        scores = accuracies(own_sweeps(one, unit(theirs) * own.norm(dim=-1, keepdim=True)))
        cells.append(
            {"task": one.data.name, "wrong_task": other.name, "wrong_task_mean": statistics.fmean(scores)}
        )
    return Columns(cells)


@step(task_zero_shot, task_iid)
def held_out(study: Steering) -> Columns:
    cells = []
    for one in each_task(study.varied("selection=held_out"), "held-out steering"):
        steered, alone = accuracies(task_iid(one)), task_zero_shot(one).accuracies
        cells.append(
            {"task": one.data.name, "held_out_gain": statistics.fmean(steered) - statistics.fmean(alone)}
        )
    return Columns(cells)


def _unsteered(study: OneTask, *, shots: bool) -> Unsteered:
    task, test = study.data, split(study).test
    build = five_shot_prompts if shots else bare_prompts
    prompts = [ids for template in task.templates for ids in build(study, template, test)]
    wanted = expected(study, test) * len(task.templates)
    found = primitives.outcomes(study.specimen, prompts, wanted, [()], task.max_new_tokens)["correct"]
    return Unsteered(found.cpu().view(len(task.templates), -1)[:, halves(study)[1]].double().mean(1).tolist())
