"""95% intervals that come from a formula."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mechkit.methods.checked import Array

Interval = tuple[float, float]

TAIL = 0.025
_DRAWS = 4_000


def student(freedom: float) -> float:
    """How many standard errors an interval reaches."""
    from scipy import special  # Not scipy.stats, whose import would be a quarter of a warm run.

    return float(special.stdtrit(freedom, 1 - TAIL))


def of_share(hits: float, n: int) -> Interval:
    """Clopper and Pearson's, which covers at every rate. Wilson's falls to 84% near 0 and 1."""
    from scipy import special

    low = special.betaincinv(hits, n - hits + 1, TAIL) if hits > 0 else 0
    high = special.betaincinv(hits + 1, n - hits, 1 - TAIL) if hits < n else 1
    return float(low), float(high)


def of_mean(x: Array) -> Interval:
    """Student's, of two or more values. Where they are of two kinds, it holds that of their share too.

    Values that all agree are taken for hits, beside which a miss would be 0.
    """
    if is_binary(x):
        return of_share(x.sum(), len(x))
    half = student(len(x) - 1) * x.std(ddof=1) / math.sqrt(len(x))
    ends = [x.mean() - half, x.mean() + half]
    if len(kinds := np.unique(x)) <= 2:
        miss, hit = kinds if len(kinds) == 2 else (0, kinds[0])
        ends += [miss + (hit - miss) * end for end in of_share((x == hit).sum(), len(x))]
    return float(min(ends)), float(max(ends))


def of_difference(first: Array, second: Array, seed: int) -> Interval:
    """Of the means of independent rows: Banerjee's, from each one's own interval, or Fay's for hits."""
    if is_binary(first) and is_binary(second):
        counts = [(x == outcome).sum() for x in (first, second) for outcome in (1, 0)]
        return _of_counts(
            lambda a, b, c, d: a / (a + b) - c / (c + d), counts, [0, 1, 1, 0], [1, 0, 0, 1], seed
        )
    (down, up), (other_down, other_up) = _reach(first), _reach(second)
    difference = float(first.mean() - second.mean())
    return difference - math.hypot(down, other_up), difference + math.hypot(up, other_down)


def of_ratio(top: Array, bottom: Array, seed: int) -> Interval | None:
    """Of the means of paired rows. None where the denominator may be 0.

    It is Fieller's, in Donner and Zou's form, which takes each mean's own interval.
    """
    if bottom.mean() < 0:
        top, bottom = -top, -bottom
    value = float(top.mean() / bottom.mean())
    if is_binary(top) and is_binary(bottom):
        counts = _table(top == 1, bottom == 1)
        found = _of_counts(
            lambda _, y, x, both: (x + both) / (y + both), counts, [0, 1, 0, 0], [0, 0, 1, 0], seed
        )
        return spanning(found, (value, value))
    if _reach(bottom)[0] >= bottom.mean():
        return None
    r = float(np.corrcoef(top, bottom)[0, 1]) if top.std() * bottom.std() > 0 else 0.0
    down, up = _reach(top)
    low = _least_ratio(float(top.mean()), down, bottom, r)
    high = -_least_ratio(-float(top.mean()), up, bottom, -r)
    return min(low, value) + 0.0, max(high, value) + 0.0


def of_correlation(r: float, n: int) -> Interval:
    """Fisher's."""
    from scipy import special

    if n <= 3:
        return -1.0, 1.0
    slope = math.tanh(special.ndtri(1 - TAIL) / math.sqrt(n - 3))
    # tanh(atanh(r) ± half), in a form that holds at r = ±1 too.
    return (r - slope) / (1 - r * slope), (r + slope) / (1 + r * slope)


def of_binary_correlation(x: Array, y: Array, seed: int) -> Interval:
    """Of rows of two kinds each."""

    def phi(neither: Array, second: Array, first: Array, both: Array) -> Array:
        margins = (neither + second) * (first + both) * (neither + first) * (second + both)
        return np.asarray((neither * both - first * second) / np.sqrt(margins))

    return _of_counts(phi, _table(x == x.max(), y == y.max()), [0, 1, 1, 0], [1, 0, 0, 1], seed)


def spanning(*intervals: Interval | None) -> Interval:
    ends = [end for interval in intervals if interval for end in interval]
    return min(ends), max(ends)


def is_binary(x: Array) -> bool:
    return bool(((x == 0) | (x == 1)).all())


def _table(x: NDArray[np.bool_], y: NDArray[np.bool_]) -> NDArray[np.intp]:
    """How often neither is a hit, only `y`, only `x`, and both."""
    return np.bincount(2 * x + y, minlength=4)


def _of_counts(
    statistic: Callable[..., Array], counts: ArrayLike, lowering: list[int], raising: list[int], seed: int
) -> Interval:
    """Of a `statistic` of the rates behind `counts`, which it takes up to a common factor.

    As in Clopper and Pearson's, each end is a quantile of the rates' posterior with further cases against it.
    """
    rng = np.random.default_rng(seed)
    low, high = (
        statistic(*rng.gamma(np.add(counts, more), size=(_DRAWS, 4)).T) for more in (lowering, raising)
    )
    return float(np.quantile(low, TAIL)), float(np.quantile(high, 1 - TAIL))


def _reach(x: Array) -> tuple[float, float]:
    """From the mean down and up to the ends of its interval."""
    low, high = of_mean(x)
    return float(x.mean() - low), float(high - x.mean())


def _least_ratio(top: float, down: float, bottom: Array, r: float) -> float:
    """The ratio R at which the interval of `top` - R * mean(`bottom`) begins at 0."""
    mean, reach = float(bottom.mean()), _reach(bottom)[top >= down]
    a, b, c = mean**2 - reach**2, top * mean - r * down * reach, top**2 - down**2
    root = math.sqrt(max(0.0, b * b - a * c))
    # One root in two forms, of which the first holds where `a` is 0 too.
    return c / (b + root) if b + root > 0 and top >= down else (b - root) / a if a > 0 else 0.0
