"""The bootstrap: the one place where units are resampled."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mechkit.arrays import as_indices
from mechkit.errors import InputError, NumericalError
from mechkit.methods import intervals
from mechkit.methods.checked import Array, numbers, whole_number
from mechkit.methods.estimate import KEPT_REPLICATES, Estimate, Replicates
from mechkit.methods.intervals import Interval

Statistic = Callable[[NDArray[np.int64]], ArrayLike]

_DRAWS_AT_ONCE, _NUMBERS_AT_ONCE = 500, 2**21
_DRAWS_OF_ONE_GROUP = 50
# Beyond this many standard deviations, the resamples of a few units have thinner tails than their mean.
_FARTHEST_PERCENTILE = 2.2


def bootstrap(
    statistic: Statistic,
    n: int | Sequence[int],
    unit: str,
    *,
    seed: int = 42,
    resamples: int = 2_000,
    limits: Interval | None = None,
) -> Estimate:
    """Any statistic of `n` independent units, with its 95% interval and its replicates.

    `statistic` maps the units' numbers [draws, n] to [draws]. Draws on which it is undefined give NaN, and
    are left out. Where `n` lists the sizes of groups, such as tasks or independent samples, the units are
    numbered through, and each group's columns are drawn from its own units. A group of one gives no interval.

    The interval is a percentile interval, widened as Student's t widens a normal one. It stays within
    `limits`, the least and the most that the statistic can be. Without them, a statistic that behaves as a
    share of the units gets a share's interval, since resamples cannot show an outcome that was not seen.
    """
    sizes = as_indices(n, "n")
    if not sizes or min(sizes) < 1:
        raise InputError(f"a bootstrap needs at least one unit in each group, and n is {n!r:.40}")
    total = sum(sizes)
    value = float(_evaluated(statistic, np.arange(total)[None])[0])
    if not math.isfinite(value):
        raise NumericalError(f"the statistic of all {unit} is {value}")
    least, most = limits or (-math.inf, math.inf)
    if not least <= most:
        raise InputError(f"limits is {limits}; give the least and the most that the statistic can be")
    if min(sizes) < 2:
        return Estimate(value, n=total, unit=unit)
    draws = _draws(statistic, sizes, seed, max(whole_number(resamples, "resamples", 1), KEPT_REPLICATES))
    if not len(defined := draws[np.isfinite(draws)]):
        return Estimate(value, n=total, unit=unit)
    if limits is None and _is_share(value, defined, total):
        low, high = intervals.of_share(round(value * total), total)
    else:
        freedom = (min(sizes) - 1) * _groups_that_vary(statistic, sizes, seed)
        low, high = _percentiles(value, defined, min(sizes), freedom)
    interval = min(max(low, float(least)), value), max(min(high, float(most)), value)
    return Estimate(value, interval, total, unit=unit, replicates=_kept(draws, sizes, seed))


def replicates(statistic: Statistic, sizes: Sequence[int], seed: int) -> Replicates | None:
    """As `bootstrap` keeps them, for an estimate whose interval comes from a formula."""
    return _kept(_draws(statistic, sizes, seed, KEPT_REPLICATES), sizes, seed) if min(sizes) > 1 else None


def _kept(draws: Array, sizes: Sequence[int], seed: int) -> Replicates:
    key = hashlib.sha256(f"{int(seed)} {list(sizes)}".encode()).hexdigest()[:12]
    values = tuple(x if math.isfinite(x) else None for x in draws[:KEPT_REPLICATES].tolist())
    return Replicates(key, values, sum(sizes), sum(sizes) - len(sizes))


def _draws(statistic: Statistic, sizes: Sequence[int], seed: int, count: int) -> Array:
    return np.concatenate([_evaluated(statistic, drawn) for drawn in _resamples(sizes, seed, count)])


def _resamples(sizes: Sequence[int], seed: int, count: int) -> Iterator[NDArray[np.int64]]:
    """Blocks [some, units]. The first resamples are the same for any `count`."""
    rng, total = np.random.default_rng(whole_number(seed, "seed")), sum(sizes)
    firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    choices = sizes[0] if len(set(sizes)) == 1 else np.repeat(sizes, sizes)  # One bound is quicker.
    at_once = min(_DRAWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // total))
    for done in range(0, count, at_once):
        yield firsts + rng.integers(choices, size=(min(at_once, count - done), total))


def _evaluated(statistic: Statistic, drawn: NDArray[np.int64]) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        found = numbers(statistic(drawn))
    if found.shape != (len(drawn),):
        raise InputError(
            f"the statistic gave {list(found.shape)} for the units {list(drawn.shape)}; "
            "it must give one number for each row"
        )
    return found


def _is_share(value: float, draws: Array, n: int) -> bool:
    """Whether each draw is a count over `n`, and they vary no more than hits and misses do."""
    shares = np.append(draws, value)
    # The slack is for a statistic in fp32.
    counted = np.allclose(shares, (shares * n).round().clip(0, n) / n, rtol=0, atol=1e-6)
    return counted and bool(draws.var() <= 1.4 * value * (1 - value) / n + 1e-12)


def _groups_that_vary(statistic: Statistic, sizes: Sequence[int], seed: int) -> float:
    """Satterthwaite's count: 1 where one group gives all the variance, and all where they give it evenly."""
    if len(sizes) == 1:
        return 1
    drawn = np.concatenate([*_resamples(sizes, seed, _DRAWS_OF_ONE_GROUP)])
    group_of, unmoved = np.repeat(np.arange(len(sizes)), sizes), np.arange(sum(sizes))
    alone = (_evaluated(statistic, np.where(group_of == g, drawn, unmoved)) for g in range(len(sizes)))
    variances = np.array([x.var() if len(x) else 0 for x in (x[np.isfinite(x)] for x in alone)])
    return float(1 / np.square(variances / variances.sum()).sum()) if variances.any() else 1


def _percentiles(value: float, draws: Array, n: int, freedom: float) -> Interval:
    """Hesterberg's expanded percentiles, stretched about `value` where `n` units cannot reach that far."""
    from scipy import special

    needed = intervals.student(freedom) * math.sqrt(n / (n - 1))
    reached = min(needed, _FARTHEST_PERCENTILE)
    tail = special.ndtr(-reached)
    low, high = np.quantile(draws, tail, method="lower"), np.quantile(draws, 1 - tail, method="higher")
    if needed == reached:
        return float(low), float(high)
    # The resamples of a few units fall short of a normal percentile, and end at the farthest unit.
    stretch = needed / min(reached * (1 - 1 / n**2), math.sqrt(freedom + 1))
    return float(value - stretch * (value - low)), float(value + stretch * (high - value))
