"""Does the geometry of function vectors predict how well they steer?"""

from __future__ import annotations

import itertools
import statistics
from dataclasses import dataclass

import numpy as np

from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.resampling import Array, share_by_task, weighted_mean, weighted_r
from mechkit.methods.stats import correlation, permutation_p, r_squared, rng_for
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import best_layer, function_vectors, iid_sweeps, swept_tasks
from mechkit.studies.steering.testbed import Steering, steering_layers
from mechkit.studies.steering.transfer import Point, grid, resampled
from mechkit.studies.steps import Tables, rows, step

HIGH_COSINE, LOW_ACCURACY = 0.80, 0.40
PERMUTATIONS = 1000
_ALIKE_PAIRS = 30


@dataclass(frozen=True)
class Dissociation:
    """Template pairs of one task whose vectors are alike and yet do not transfer."""

    task: str
    high_cosine: int
    dissociated: int
    p: float
    """Of as many, were cosines and accuracies paired at random."""
    p_bonferroni: float


@dataclass(frozen=True)
class Geometry:
    points: list[Point]
    dissociations: list[Dissociation]
    cosine_r: Quantity
    norm_r: Quantity
    task_r2: Quantity
    cosine_added_r2: Quantity
    cosine_r_within_tasks: Quantity
    """The mean of each task's own r."""

    @property
    def dissociation_rate(self) -> Quantity:
        failed, alike, tasks = zip(
            *((d.dissociated, d.high_cosine, d.task) for d in self.dissociations), strict=True
        )
        of = f"pairs of vectors with a cosine above {HIGH_COSINE}"
        if sum(alike) < _ALIKE_PAIRS:
            reason = f"it needs {_ALIKE_PAIRS} {of}, and there are {sum(alike)}"
            return Undefined(reason, settled_by="more templates and layers")
        return share_by_task(failed, alike, tasks, of)

    @property
    def failure_rate(self) -> float | None:
        """Of all pairs, alike or not."""
        return statistics.fmean(p.accuracy < LOW_ACCURACY for p in self.points) if self.points else None

    def tables(self) -> Tables:
        return {"steering.geometry": rows(self.points), "steering.dissociation": rows(self.dissociations)}


@step(grid)
def geometry(study: Steering) -> Geometry:
    tasks = [task.points for task in grid(study)]
    points = [point for task in tasks for point in task]
    cosines, norms, scores = np.array([(p.cosine, p.source_norm, p.accuracy) for p in points]).T
    outcomes = [np.array(task.point_outcomes, float) for task in grid(study)]
    sizes = [len(task) for task in tasks]
    parts = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]

    def identity(y: Array) -> Array:
        """Each point's task's mean of `y` [draws, points]."""
        return np.repeat(np.stack([y[:, part].mean(1) for part in parts], axis=1), sizes, axis=1)

    def explained(weights: Array, y: Array) -> Array:
        return weighted_r(weights, y, identity(y)) ** 2

    def added_by_cosine(weights: Array, y: Array) -> Array:
        task = identity(y)
        shared = weighted_r(weights, task, cosines)
        return (weighted_r(weights, y, cosines) - weighted_r(weights, y, task) * shared) ** 2 / (
            1 - shared**2
        )

    def within(weights: Array, y: Array) -> Array:
        each = np.stack(
            [weighted_r(np.ones((1, n)), cosines[p], y[:, p]) for p, n in zip(parts, sizes, strict=True)], 1
        )
        counted = weights[:, [part.start for part in parts]] * (np.isfinite(each) & has_r)
        return weighted_mean(counted, np.nan_to_num(each))

    def against(x: Array) -> Quantity:
        r = correlation(x, scores, "template pairs")
        return resampled(r, lambda weights, y: weighted_r(weights, x, y), outcomes, study.seed)

    task_r2: Quantity = Undefined("it needs two tasks, and accuracies that vary")
    added = task_r2
    if len(tasks) > 1 and np.ptp(scores) > 0:
        (task,) = identity(scores[None])
        task_r2 = Estimate(r_squared(scores, task))
        added = Estimate(r_squared(scores, task, cosines) - task_r2.value)
    own = [correlation(cosines[part], scores[part], "template pairs of a task") for part in parts]
    has_r, known = (
        np.array([isinstance(r, Estimate) for r in own]),
        [r.value for r in own if isinstance(r, Estimate)],
    )
    return Geometry(
        points,
        [_dissociation(task, len(tasks), study.seed) for task in tasks],
        against(cosines),
        against(norms),
        resampled(task_r2, explained, outcomes, study.seed),
        resampled(added, added_by_cosine, outcomes, study.seed),
        resampled(Estimate(statistics.fmean(known)) if known else own[0], within, outcomes, study.seed),
    )


@step(iid_sweeps)
def first_components(study: Steering) -> Columns:
    from mechkit.methods.geometry import first_component_share

    cells = []
    for one, own in swept_tasks(study):
        vectors = function_vectors(one)[:, steering_layers(one).index(best_layer(one, own))]
        # Two centred vectors always lie on one axis.
        cells.append(
            {"task": one.data.name, "pc1_share": first_component_share(vectors) if len(vectors) > 2 else None}
        )
    return Columns(cells)


def _dissociation(points: list[Point], tasks: int, seed: int) -> Dissociation:
    alike = np.array([point.cosine > HIGH_COSINE for point in points])
    failed = np.array([point.accuracy < LOW_ACCURACY for point in points])
    shuffled = rng_for(seed, "dissociation", points[0].task).permuted(
        np.tile(failed, (PERMUTATIONS, 1)), axis=1
    )
    observed = int((alike & failed).sum())
    p = permutation_p((shuffled & alike).sum(1), observed)
    return Dissociation(points[0].task, int(alike.sum()), observed, p, min(1.0, p * tasks))
