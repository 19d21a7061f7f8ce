"""Steering one template's prompts with another template's vector."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Quantity, Undefined
from mechkit.methods.resampling import (
    ACCURACY,
    DIFFERENCE,
    Array,
    mean_of_tasks,
    over_tasks_or_inputs,
    weighted_mean,
    weighted_r,
    widened,
)
from mechkit.methods.stats import correlation, mean_difference
from mechkit.studies.steering.sweep import (
    Sweep,
    Target,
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

Correct = tuple[bool, ...]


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
    pair_outcomes: list[tuple[Correct, Correct]]
    """Behind each pair's `source_iid` and `accuracy`."""
    point_outcomes: list[Correct]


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

    task, own, found = study.data, [sweep.best() for sweep in iid], TaskTransfer([], [], [], [])
    cosines, norms = cosine(vectors[:, None], vectors[None]).tolist(), vectors.norm(dim=-1).tolist()
    for t, target in enumerate(task.templates):
        for s, sweep in zip(_others(t, len(vectors)), by_target[t], strict=True):
            source = task.templates[s]
            names = task.name, source.id, target.id
            best = sweep.best()
            found.pairs.append(Directed(*names, source.style == target.style, own[s].accuracy, best.accuracy))
            found.pair_outcomes.append((own[s].correct, best.correct))
            for i, trial in enumerate(map(sweep.best, steering_layers(study))):
                found.points.append(Point(*names, trial.layer, cosines[s][t][i], norms[s][i], trial.accuracy))
                found.point_outcomes.append(trial.correct)
    return found


def resampled(
    found: Quantity, statistic: Callable[[Array, Array], Array], outcomes: Sequence[Array], seed: int
) -> Quantity:
    """`found` with the interval of `statistic` in place of one that takes template pairs as independent."""
    if isinstance(found, Undefined):
        return found
    by_unit = over_tasks_or_inputs(statistic, outcomes, ACCURACY, seed)
    return widened(dataclasses.replace(by_unit, value=found.value, p=found.p))


@step(grid, "threshold")
def transfer(study: Steering) -> Transfer:
    tasks = grid(study)
    pairs = [pair for task in tasks for pair in task.pairs]
    # Each [pairs, own template and other, inputs].
    outcomes = [np.array(task.pair_outcomes, float) for task in tasks]
    gated = [x.mean(0) for x in outcomes if round(x[:, 0].mean(), 9) > float(study.protocol.threshold)]
    gaps = [across - own for own, across in gated]
    gap: Quantity = Undefined("no task's mean IID passes the gate")
    if gaps:
        gap = mean_of_tasks([x.mean() for x in gaps], gaps, DIFFERENCE, study.seed)

    same = np.array([pair.same_style for pair in pairs])
    own, other = np.array([(pair.source_iid, pair.accuracy) for pair in pairs]).T

    def quality(weights: Array, means: Array) -> Array:
        return weighted_r(weights, means[..., 0], means[..., 1])

    def style(weights: Array, means: Array) -> Array:
        return weighted_mean(weights * same, means[..., 1]) - weighted_mean(weights * ~same, means[..., 1])

    return Transfer(
        pairs,
        gap,
        resampled(correlation(own, other, "template pairs"), quality, outcomes, study.seed),
        resampled(mean_difference(other[same], other[~same], "template pairs"), style, outcomes, study.seed),
    )
