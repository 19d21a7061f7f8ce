"""Intervals for rows that come in tasks, such as template pairs or one task on several checkpoints.

A statistic here takes `weights` [draws, rows], which say how often each row was drawn, and gives [draws].
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.stats import bootstrap, bootstrap_mean

Array = NDArray[np.float64]
Interval = tuple[float, float]

# Resamples of fewer tasks have too few outcomes to bound anything.
ENOUGH_TASKS = 5
ACCURACY, DIFFERENCE = (0.0, 1.0), (-1.0, 1.0)
_DRAWS = 2_000
_Z95 = 1.959963984540054


def over_tasks(statistic: Callable[[Array], Array], tasks: ArrayLike, seed: int) -> Estimate:
    """`tasks` [rows] names each row's task. One task gives no interval."""
    names, of_row = np.unique(tasks, return_inverse=True)

    def of_drawn(drawn: NDArray[np.int64]) -> Array:
        counts = np.zeros(drawn.shape)
        np.add.at(counts, (np.arange(len(drawn))[:, None], drawn), 1)
        return statistic(counts[:, of_row])

    return bootstrap(of_drawn, len(names), "tasks", seed=seed)


def over_inputs(
    statistic: Callable[[Array], Array], outcomes: Sequence[Array], ends: Interval, seed: int
) -> Estimate:
    """`statistic` of the means [draws, rows, ...] of each task's `outcomes` [its rows, ..., its inputs].

    The tasks stay, and each one's inputs are resampled. Half an input at each of the `ends` that an outcome
    can take joins them, so that a few inputs which agree do not pass for certainty.
    """
    rng, total = np.random.default_rng(seed), sum(x.shape[-1] for x in outcomes)

    def resampled(x: Array) -> Array:
        n = x.shape[-1]
        chances = np.array([*[total / n] * n, 0.5, 0.5]) / (total + 1)
        padded = np.concatenate([x, np.broadcast_to(ends, (*x.shape[:-1], 2))], axis=-1)
        return np.tensordot(rng.multinomial(n, chances, _DRAWS) / n, padded, (1, -1))

    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(np.concatenate([x.mean(-1) for x in outcomes])[None])[0])
        draws = statistic(np.concatenate([resampled(x) for x in outcomes], axis=1))
    found = Estimate(value, n=total, unit="inputs")
    if not len(defined := draws[np.isfinite(draws)]):
        return found
    low, high = np.percentile(defined, [2.5, 97.5])
    return widened(found, (low, high))


def over_tasks_or_inputs(
    statistic: Callable[[Array, Array], Array], outcomes: Sequence[Array], ends: Interval, seed: int
) -> Estimate:
    """`statistic` of weights and means: over tasks, or over inputs where tasks are few or all agree."""
    means = np.concatenate([x.mean(-1) for x in outcomes])[None]
    if len(outcomes) >= ENOUGH_TASKS:
        tasks = np.repeat(np.arange(len(outcomes)), [len(x) for x in outcomes])
        if has_width(found := over_tasks(lambda weights: statistic(weights, means), tasks, seed)):
            return found
    return over_inputs(lambda drawn: statistic(np.ones(drawn.shape[:2]), drawn), outcomes, ends, seed)


def mean_of_tasks(
    values: Sequence[float], outcomes: Sequence[Array] | None, ends: Interval, seed: int
) -> Estimate:
    """Each of `values` is the mean of a task's `outcomes`, one for each input, where those are known."""
    found = dataclasses.replace(bootstrap_mean(values, seed=seed), unit="tasks")
    if outcomes is None or (len(values) >= ENOUGH_TASKS and has_width(found)):
        return widened(found) if has_width(found) else dataclasses.replace(found, interval=None)
    by_input = over_inputs(lambda means: means.mean(1), [x[None] for x in outcomes], ends, seed)
    return dataclasses.replace(by_input, value=found.value)


def share_by_task(hits: ArrayLike, counts: ArrayLike, tasks: ArrayLike, of: str) -> Quantity:
    """The sum of `hits` over that of `counts`, all [rows]. `of` names what is counted.

    The interval is Wilson's, for as many independent cases as the tasks' spread is worth: between one for
    each task and all of them. Where all cases agree, nothing shows that they are more than one a task.
    """
    if not np.sum(counts):
        return Undefined(f"there is no {of}")
    of_row = np.unique(tasks, return_inverse=True)[1]
    found, sizes = (np.bincount(of_row, np.asarray(x, float)) for x in (hits, counts))
    total, n = sizes.sum(), int((sizes > 0).sum())
    value, worth = found.sum() / total, total**2 / (sizes**2).sum()
    if n > 1 and 0 < value < 1:
        variance = ((found - value * sizes) ** 2).sum() / total**2 * n / (n - 1)
        worth = np.clip(value * (1 - value) / max(variance, 1e-12), worth, total)
    return Estimate(float(value), wilson(float(value), float(worth)), n, unit="tasks")


def wilson(share: float, n: float) -> Interval:
    """Also for a mean of `n` outcomes between 0 and 1, which vary no more than hits and misses do."""
    centre = (share * n + _Z95**2 / 2) / (n + _Z95**2)
    half = _Z95 * math.sqrt(max(0, n * share * (1 - share)) + _Z95**2 / 4) / (n + _Z95**2)
    return 0.0 if share <= 0 else centre - half, 1.0 if share >= 1 else centre + half


def difference_of_shares(first: float, n_first: float, second: float, n_second: float) -> Interval:
    """Newcombe's interval for `first` - `second`."""
    (low, high), (other_low, other_high) = wilson(first, n_first), wilson(second, n_second)
    return (
        first - second - math.hypot(first - low, other_high - second),
        first - second + math.hypot(high - first, second - other_low),
    )


def widened(estimate: Estimate, *intervals: Interval | None) -> Estimate:
    """With the least interval that holds its value, its own interval and these."""
    ends = [float(end) for each in (estimate.interval, *intervals) if each for end in (*each, estimate.value)]
    # What rounding leaves of a difference of 0 must not count as above it.
    ends = [0.0 if abs(end) < 1e-12 else end for end in ends if math.isfinite(end)]
    return dataclasses.replace(estimate, interval=(min(ends), max(ends))) if ends else estimate


def has_width(estimate: Estimate) -> bool:
    return estimate.interval is not None and estimate.interval[1] - estimate.interval[0] > 1e-9


def weighted_mean(weights: Array, x: Array) -> Array:
    mean: Array = (weights * x).sum(-1) / weights.sum(-1)
    return mean


def weighted_r(weights: Array, x: Array, y: Array) -> Array:
    """Pearson's r; NaN where either is constant."""
    a, b = (each - weighted_mean(weights, each)[:, None] for each in (x, y))
    first, second = (np.sqrt(weighted_mean(weights, each * each)) for each in (a, b))
    varies = np.minimum(first, second) > 1e-12
    return np.where(varies, weighted_mean(weights, a * b) / (first * second), np.nan)


def weighted_max(weights: Array, x: Array) -> Array:
    largest: Array = np.where(weights > 0, x, -np.inf).max(-1)
    return largest


def weighted_median(weights: Array, x: Array) -> Array:
    """`x` is [rows]."""
    order = np.argsort(x)
    reached = weights[:, order].cumsum(-1)
    half = reached[:, -1:] / 2
    middle: Array = (x[order][(reached >= half).argmax(-1)] + x[order][(reached > half).argmax(-1)]) / 2
    return middle
