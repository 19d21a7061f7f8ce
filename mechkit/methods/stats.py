"""Intervals and tests. Each takes a seed, and none touches a global random state."""

import math
import zlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mechkit.arrays import as_plain
from mechkit.errors import InputError, NumericalError
from mechkit.methods.estimate import Estimate, Quantity, Undefined

RESAMPLES = 10_000
_AT_ONCE = 1_000
_Z95 = 1.959963984540054


def rng_for(seed: int, *purpose: str) -> np.random.Generator:
    """A generator of its own for each purpose, so that one draw never depends on what else was drawn."""
    return np.random.default_rng([seed, *(zlib.crc32(word.encode()) for word in purpose)])


def bootstrap_mean(values: ArrayLike, *, seed: int = 42, resamples: int = RESAMPLES) -> Estimate:
    """The mean of `values` [n], with its 95% percentile-bootstrap interval."""
    x = _vector(values)
    means = np.concatenate([x[rows].mean(1) for rows in _resampled(len(x), seed, resamples)])
    return Estimate(float(x.mean()), _percentiles(means), len(x))


def bootstrap(
    statistic: Callable[[NDArray[np.int64]], NDArray[np.float64]],
    n: int,
    unit: str,
    *,
    seed: int = 42,
    resamples: int = 2_000,
) -> Estimate:
    """Any statistic of `n` independent units, with its 95% percentile interval.

    `statistic` maps the units' numbers [draws, n] to [draws]. Draws on which it is undefined give NaN, and
    are left out. One unit gives no interval.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(np.arange(n)[None])[0])
        draws = np.concatenate([statistic(rows) for rows in _resampled(n, seed, resamples)])
    defined = draws[np.isfinite(draws)]
    if n < 2 or not len(defined):
        return Estimate(value, n=n, unit=unit)
    # The draws of an extreme, such as a peak over layers, can all lie to one side of it.
    low, high = _percentiles(defined)
    return Estimate(value, (min(low, value), max(high, value)), n, unit=unit)


def sign_flip_p(values: ArrayLike, *, seed: int = 42, resamples: int = RESAMPLES) -> float:
    """Two-sided p that paired differences [n] have mean 0. Exact where 2**n is below `resamples`."""
    x = _vector(values)
    sums = np.concatenate([np.abs(signs @ x) for signs in sign_flips(len(x), seed, resamples)])
    return permutation_p(sums, abs(x.sum()), exact=2 ** len(x) < resamples)


def sign_flips(n: int, seed: int, resamples: int = RESAMPLES) -> Iterator[NDArray[np.float64]]:
    """Blocks [some, n] of ±1: every pattern where there are under `resamples`, else random ones."""
    if 2**n < resamples:
        yield 1.0 - 2 * (np.arange(2**n)[:, None] >> np.arange(n) & 1)
        return
    rng = np.random.default_rng(seed)
    for done in range(0, resamples, _AT_ONCE):
        yield rng.choice([-1.0, 1.0], size=(min(_AT_ONCE, resamples - done), n))


def permutation_p(null: NDArray[np.float64], observed: float, *, exact: bool = False) -> float:
    # The slack keeps rounding from breaking ties, the observed arrangement's own among them.
    count = int((null >= observed - 1e-9 * abs(observed)).sum())
    return count / len(null) if exact else (count + 1) / (len(null) + 1)


def share(hits: int, n: int, of: str) -> Quantity:
    """hits / n with its Wilson interval. `of` names what is counted, for when there is none."""
    if n == 0:
        return Undefined(f"there is no {of}")
    center = (hits + _Z95**2 / 2) / (n + _Z95**2)
    half = _Z95 * math.sqrt(hits * (n - hits) / n + _Z95**2 / 4) / (n + _Z95**2)
    return Estimate(hits / n, (0.0 if hits == 0 else center - half, 1.0 if hits == n else center + half), n)


def correlation(x: ArrayLike, y: ArrayLike, of: str, *, minimum: int = 5, ranks: bool = False) -> Quantity:
    """Pearson's r, or Spearman's on `ranks`, with a Fisher interval. `of` names the points."""
    if (n := np.size(x)) < minimum:
        return Undefined(f"a correlation needs {minimum} {of}, and there are {n}")
    a, b = _vector(x), _vector(y)
    if np.ptp(a) < 1e-12 or np.ptp(b) < 1e-12:
        return Undefined(f"one of the two quantities is the same for all {of}")
    from scipy import special  # Not scipy.stats, whose import would be a quarter of a warm run.

    r = float(np.corrcoef(*(map(_ranks, (a, b)) if ranks else (a, b)))[0, 1])
    p = float(special.betainc((n - 2) / 2, 0.5, (1 - r) * (1 + r))) if n > 2 else 1.0
    if ranks or n <= 3:
        return Estimate(r, None if ranks else (-1.0, 1.0), n, p)
    slope = math.tanh(_Z95 / math.sqrt(n - 3))
    # tanh(atanh(r) ± half), in a form that holds at r = ±1 too.
    return Estimate(r, ((r - slope) / (1 - r * slope), (r + slope) / (1 + r * slope)), n, p)


def bootstrap_ratio(numerators: ArrayLike, denominators: ArrayLike, *, seed: int = 42) -> Quantity:
    """mean(numerators) / mean(denominators) of paired rows [n]; no interval if a resample's sign flips."""
    top, bottom = _vector(numerators), _vector(denominators)
    if bottom.mean() == 0:
        return Undefined("it is a ratio over an effect of 0")
    resampled = [(top[rows].mean(1), bottom[rows].mean(1)) for rows in _resampled(len(top), seed, RESAMPLES)]
    tops, bottoms = np.concatenate(resampled, axis=1)
    stable = np.mean(bottoms * bottom.mean() > 0) > 0.975
    interval = _percentiles(tops[bottoms != 0] / bottoms[bottoms != 0]) if stable else None
    return Estimate(float(top.mean() / bottom.mean()), interval, len(top))


def mean_difference(first: ArrayLike, second: ArrayLike, of: str) -> Quantity:
    """mean(first) - mean(second) of independent groups, by Student's t."""
    from scipy import special

    if min(np.size(first), np.size(second)) < 2:
        return Undefined(f"it needs two {of} in each group")
    a, b = _vector(first), _vector(second)
    difference, freedom = float(a.mean() - b.mean()), len(a) + len(b) - 2
    error = math.sqrt((len(a) * a.var() + len(b) * b.var()) / freedom * (1 / len(a) + 1 / len(b)))
    if error < 1e-12:
        return Undefined(f"the {of} do not vary")
    half = float(special.stdtrit(freedom, 0.975)) * error
    p = float(2 * special.stdtr(freedom, -abs(difference) / error))
    return Estimate(difference, (difference - half, difference + half), freedom + 2, p)


def r_squared(target: ArrayLike, *predictors: ArrayLike) -> float:
    """Of ordinary least squares with an intercept; all arguments are [n], and `target` must vary."""
    y = _vector(target)
    design = np.column_stack([np.ones_like(y), *map(_vector, predictors)])
    residual = y - design @ np.linalg.lstsq(design, y)[0]
    return float(1 - residual.var() / y.var())


def _ranks(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Equal values share their mean rank."""
    ordered = np.sort(x)
    return (ordered.searchsorted(x, "left") + ordered.searchsorted(x, "right")) / 2


def _resampled(n: int, seed: int, resamples: int) -> Iterator[NDArray[np.int64]]:
    rng = np.random.default_rng(seed)
    return (rng.integers(n, size=(min(_AT_ONCE, resamples - i), n)) for i in range(0, resamples, _AT_ONCE))


def _percentiles(values: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def _vector(values: ArrayLike) -> NDArray[np.float64]:
    # Through Python's numbers, which also serves tensors on a GPU or in bf16.
    x = np.asarray(values if isinstance(values, np.ndarray) else as_plain(values), dtype=np.float64)
    if x.ndim != 1 or not len(x):
        raise InputError(f"expected one row of numbers, and got the shape {list(x.shape)}")
    if not np.isfinite(x).all():
        raise NumericalError("a statistic was given NaN or infinity")
    return x
