"""Intervals for any function of means, within one measurement or across several."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.stats import rng_for

DRAWS = 2_000
_AT_ONCE = 250

Draws = NDArray[np.float64]
"""Its first axis runs over the resamples."""


@dataclass(frozen=True)
class Sample:
    """Each unit's numbers, whose means a record holds.

    Samples of one unit and size are resampled alike, so two measurements of the same triplets stay paired.
    Others are resampled independently.
    """

    rows: list[list[float]] = field(repr=False)
    """[units, columns]"""
    unit: str = "triplets"
    limit: float | None = None
    """The largest size that a mean can have."""

    def means(self) -> Draws:
        """[draws, columns]"""
        rows, n = np.array(self.rows), len(self.rows)
        rng, offsets = rng_for(n, "resamples", self.unit), n * np.arange(_AT_ONCE)[:, None]

        def some() -> Draws:
            drawn = rng.integers(n, size=(_AT_ONCE, n)) + offsets
            counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
            return counts / n @ rows

        means = np.concatenate([some() for _ in range(DRAWS // _AT_ONCE)])
        return means if self.limit is None else means.clip(-self.limit, self.limit)

    def around(self, value: float | Quantity, statistic: Callable[..., Draws], *others: Sample) -> Quantity:
        """`value` with the 95% percentile interval of `statistic(means, *other_means)`, which is [draws].

        Draws on which it is not finite are left out. Without two rows to resample there is no interval.
        """
        if isinstance(value, Undefined):
            return value
        found = value if isinstance(value, Estimate) else Estimate(value)
        if min(len(sample.rows) for sample in (self, *others)) < 2:
            return found
        with np.errstate(divide="ignore", invalid="ignore"):
            draws = statistic(*(sample.means() for sample in (self, *others)))
        if not len(defined := draws[np.isfinite(draws)]):
            return found
        # The draws of an extreme, such as a peak over layers, can all lie to one side of it.
        low, high = np.percentile(defined, [2.5, 97.5], method="nearest").tolist()
        interval = float(min(low, found.value)), float(max(high, found.value))
        return dataclasses.replace(found, interval=interval, n=len(self.rows), unit=self.unit)


NO_SAMPLE = Sample([])
"""Of a record that has only its means, as printed figures do."""


def ratios(numerators: Draws, denominators: Draws) -> Draws:
    """`ratio` for each draw: NaN where the denominator is not above 0."""
    return np.where(denominators > 0, numerators / denominators, np.nan)


def counting(unit: str, quantity: Quantity) -> Quantity:
    """The same, saying what its `n` counts."""
    return dataclasses.replace(quantity, unit=unit) if isinstance(quantity, Estimate) else quantity
