"""Shares over units that can be partly right, and differences between two shares of the same units."""

import math
from collections.abc import Sequence

import numpy as np

from mechkit.methods.estimate import Estimate
from mechkit.methods.resampling import wilson


def mean_share(hits: float, n: int, unit: str) -> Estimate:
    """Of `n` units that each score from 0 to 1, with Wilson's interval.

    No score varies more than one that is only 0 or 1, so the interval holds however a unit's parts correlate.
    """
    return Estimate(hits / n, wilson(hits / n, n), n, unit=unit)


def share_difference(
    first: Sequence[float], second: Sequence[float], unit: str, *, second_at_least: float = 0
) -> Estimate:
    """mean(first) - mean(second) of paired scores [n] from 0 to 1, by Newcombe's method.

    It joins two Wilson intervals, and so has a width even where all units agree.
    """
    n = len(first)
    a, b = sum(first) / n, sum(second) / n
    a_low, a_high = wilson(a, n)
    b, b_low, b_high = (max(x, second_at_least) for x in (b, *wilson(b, n)))
    r = float(np.corrcoef(first, second)[0, 1]) if min(len({*first}), len({*second})) > 1 else 0.0

    def reach(x: float, y: float) -> float:
        # Identical scores give r = 1, which a sample cannot establish.
        return math.sqrt(x * x + y * y - 2 * min(r, 1 - 1 / n) * x * y)

    low, high = a - b - reach(a - a_low, b_high - b), a - b + reach(a_high - a, b - b_low)
    return Estimate(a - b, (low, high), n, unit=unit)
