"""Steering one template's prompts with another template's vector."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity, Undefined
from mechkit.methods.stats import bootstrap_mean, correlation, mean_difference
from mechkit.studies.steering.sweep import (
    Sweep,
    Target,
    accuracies,
    function_vectors,
    iid_sweeps,
    sweeps,
    swept_tasks,
)
from mechkit.studies.steering.testbed import OneTask, Steering, by_task, steering_layers
from mechkit.studies.steering.workload import announce
from mechkit.studies.steps import Tables, rows, step

if TYPE_CHECKING:
    from torch import Tensor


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


@step(iid_sweeps)
def grid(study: Steering) -> list[TaskTransfer]:
    """Of every task that has two templates."""
    if all(len(task.templates) < 2 for task in study.data):
        raise NotApplicable("no task has two templates")
    tasks = [(one, own, function_vectors(one)) for one, own in swept_tasks(study) if len(own) > 1]
    announce(study, "the transfer grid", transfer=True)
    targets = [
        Target(one, template, vectors[_others(t, len(vectors))])
        for one, _, vectors in tasks
        for t, template in enumerate(one.data.templates)
    ]
    found = by_task([one.data for one, _, _ in tasks], sweeps(targets, "transfer", refine=False))
    return [_task_transfer(*task, by_target) for task, by_target in zip(tasks, found, strict=True)]


def _others(template: int, templates: int) -> list[int]:
    return [n for n in range(templates) if n != template]


def _task_transfer(
    study: OneTask, iid: list[Sweep], vectors: Tensor, by_target: list[list[Sweep]]
) -> TaskTransfer:
    from mechkit.methods.geometry import cosine

    task, own, found = study.data, accuracies(iid), TaskTransfer([], [])
    cosines, norms = cosine(vectors[:, None], vectors[None]).tolist(), vectors.norm(dim=-1).tolist()
    for t, target in enumerate(task.templates):
        for s, sweep in zip(_others(t, len(vectors)), by_target[t], strict=True):
            source = task.templates[s]
            names = task.name, source.id, target.id
            found.pairs.append(Directed(*names, source.style == target.style, own[s], sweep.best().accuracy))
            for i, layer in enumerate(steering_layers(study)):
                found.points.append(
                    Point(*names, layer, cosines[s][t][i], norms[s][i], sweep.best(layer).accuracy)
                )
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
