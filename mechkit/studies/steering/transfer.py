"""Steering one template's prompts with another template's vector."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity, Undefined
from mechkit.methods.stats import bootstrap_mean, correlation, mean_difference
from mechkit.studies.steering.sweep import accuracies, function_vectors, sweeps, task_iid
from mechkit.studies.steering.testbed import OneTask, Steering, each_task, steering_layers
from mechkit.studies.steering.workload import announce
from mechkit.studies.steps import Tables, rows, step


@dataclass(frozen=True)
class Directed:
    """One ordered pair of templates, at its best layer and strength."""

    task: str
    source: str
    target: str
    same_style: bool
    source_iid: float
    accuracy: float


@dataclass(frozen=True)
class Point:
    """One ordered pair of templates at one layer, at its best strength."""

    task: str
    source: str
    target: str
    layer: int
    cosine: float
    source_norm: float
    accuracy: float


@dataclass(frozen=True)
class TaskTransfer:
    pairs: list[Directed]
    points: list[Point]


@dataclass(frozen=True)
class Transfer:
    pairs: list[Directed]
    gap: Quantity
    """Transfer minus IID accuracy, over the tasks whose mean IID passes the gate."""
    source_quality: Quantity
    style_difference: Quantity
    """Within minus across styles."""

    def tables(self) -> Tables:
        return {"steering.transfer": rows(self.pairs)}


@step(task_iid)
def task_transfer(study: OneTask) -> TaskTransfer:
    import torch

    from mechkit.methods.geometry import cosine

    task, found = study.data, TaskTransfer([], [])
    if len(task.templates) < 2:
        return found
    vectors, own = function_vectors(study), accuracies(task_iid(study))
    cosines, norms = cosine(vectors[:, None], vectors[None]).tolist(), vectors.norm(dim=-1).tolist()
    others = [[s for s in range(len(vectors)) if s != t] for t in range(len(vectors))]
    by_target = sweeps(study, torch.stack([vectors[sources] for sources in others]), refine=False)
    for t, target in enumerate(task.templates):
        for s, sweep in zip(others[t], by_target[t], strict=True):
            source = task.templates[s]
            names = task.name, source.id, target.id
            found.pairs.append(Directed(*names, source.style == target.style, own[s], sweep.best().accuracy))
            for i, layer in enumerate(steering_layers(study)):
                found.points.append(
                    Point(*names, layer, cosines[s][t][i], norms[s][i], sweep.best(layer).accuracy)
                )
    return found


@step(task_transfer)
def grid(study: Steering) -> list[TaskTransfer]:
    """Of every task that has two templates."""
    announce(study, "the transfer grid", transfer=True)
    if not (found := [each for each in map(task_transfer, each_task(study, "transfer")) if each.pairs]):
        raise NotApplicable("no task has two templates")
    return found


@step(grid, "threshold")
def transfer(study: Steering) -> Transfer:
    tasks = grid(study)
    pairs = [pair for task in tasks for pair in task.pairs]
    means = [
        (statistics.fmean(p.source_iid for p in task.pairs), statistics.fmean(p.accuracy for p in task.pairs))
        for task in tasks
    ]
    gaps = [across - own for own, across in means if round(own, 9) > float(study.protocol.threshold)]
    within, across = ([p.accuracy for p in pairs if p.same_style == same] for same in (True, False))
    return Transfer(
        pairs,
        bootstrap_mean(gaps, seed=study.seed) if gaps else Undefined("no task's mean IID passes the gate"),
        correlation([p.source_iid for p in pairs], [p.accuracy for p in pairs], "template pairs"),
        mean_difference(within, across, "template pairs"),
    )
