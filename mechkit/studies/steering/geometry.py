"""Does the geometry of function vectors predict how well they steer?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.stats import correlation, permutation_p, r_squared, rng_for, share
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import best_layer, function_vectors, iid_sweeps, swept_tasks
from mechkit.studies.steering.testbed import Steering, steering_layers
from mechkit.studies.steering.transfer import Point, grid
from mechkit.studies.steps import Tables, rows, step

HIGH_COSINE, LOW_ACCURACY = 0.80, 0.40
PERMUTATIONS = 1000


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

    @property
    def dissociation_rate(self) -> Quantity:
        counts = (
            sum(d.dissociated for d in self.dissociations),
            sum(d.high_cosine for d in self.dissociations),
        )
        return share(*counts, f"pair of vectors with a cosine above {HIGH_COSINE}")

    def tables(self) -> Tables:
        return {"steering.geometry": rows(self.points), "steering.dissociation": rows(self.dissociations)}


@step(grid)
def geometry(study: Steering) -> Geometry:
    tasks = [task.points for task in grid(study)]
    points = [point for task in tasks for point in task]
    cosines, norms, scores = np.array([(p.cosine, p.source_norm, p.accuracy) for p in points]).T

    task_r2: Quantity = Undefined("it needs two tasks, and accuracies that vary")
    added = task_r2
    if len(tasks) > 1 and np.ptp(scores) > 0:
        identity = np.concatenate([np.full(len(task), np.mean([p.accuracy for p in task])) for task in tasks])
        task_r2 = Estimate(r_squared(scores, identity), n=len(points))
        added = Estimate(r_squared(scores, identity, cosines) - task_r2.value, n=len(points))
    return Geometry(
        points,
        [_dissociation(task, len(tasks), study.seed) for task in tasks],
        correlation(cosines, scores, "template pairs"),
        correlation(norms, scores, "template pairs"),
        task_r2,
        added,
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
