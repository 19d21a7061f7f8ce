"""How far one quantity has moved between two runs, and how surely."""

import base64
import math
import struct
from statistics import NormalDist
from typing import NamedTuple

from mechkit.methods.estimate import Estimate
from mechkit.verdicts.records import Check, StoredReplicates

LEVEL = 0.002
"""Of the one-sided test. A run makes some dozens of them, and at 1% one run in five is red by chance."""
_LARGEST_HALF = 60_000
_FEWEST_PAIRS = 50


class Difference(NamedTuple):
    change: float
    """New minus old."""
    error: float
    """Its standard error; 0 for plain numbers, which are taken as exact."""
    freedom: int | None
    """None unless the two are paired."""

    @property
    def margin(self) -> float:
        """The least change, in a direction named beforehand, that the test finds."""
        return self._reach(1 - LEVEL)

    @property
    def interval(self) -> tuple[float, float] | None:
        """95%."""
        if not self.error and self.freedom is None:
            return None
        return self.change - self._reach(0.975), self.change + self._reach(0.975)

    def _reach(self, probability: float) -> float:
        if self.freedom is None or not self.error:
            return self.error * NormalDist().inv_cdf(probability)
        from scipy.special import stdtrit

        return self.error * float(stdtrit(self.freedom, probability))


def difference(old: Check, new: Check, *, may_pair: bool = True) -> Difference:
    """Replicate by replicate where both were resampled alike, and otherwise from the two intervals."""
    change, was, now = new.value - old.value, old.replicates, new.replicates
    if may_pair and was and now and (was.key, was.units) == (now.key, now.units) and now.freedom > 0:
        pairs = zip(_deviations(was), _deviations(now), strict=False)
        if len(changes := [b - a for a, b in pairs if math.isfinite(b - a)]) >= _FEWEST_PAIRS:
            mean = math.fsum(changes) / len(changes)
            variance = math.fsum((each - mean) ** 2 for each in changes) / (len(changes) - 1)
            return Difference(change, math.sqrt(variance * now.units / now.freedom), now.freedom)
    # An interval need not be symmetric, so each counts by the side that faces the other value.
    reaches = _reach(old, upward=change > 0), _reach(new, upward=change < 0)
    return Difference(change, math.hypot(*reaches) / NormalDist().inv_cdf(0.975), None)


def stored_replicates(estimate: Estimate) -> StoredReplicates | None:
    """Three digits of each are plenty for their spread, and keep a baseline small."""
    if (own := estimate.replicates) is None:
        return None
    found = [math.nan if x is None or not math.isfinite(x) else x - estimate.value for x in own.values]
    scale = max((abs(x) for x in found if math.isfinite(x)), default=0) / _LARGEST_HALF or 1
    packed = struct.pack(f"<{len(found)}e", *(x / scale for x in found))
    text = base64.b64encode(packed).decode()
    return StoredReplicates(key=own.key, units=own.units, freedom=own.freedom, scale=scale, deviations=text)


def _deviations(stored: StoredReplicates) -> list[float]:
    """Empty for a text that was damaged. The comparison then says that it is unpaired."""
    try:
        return [x * stored.scale for (x,) in struct.iter_unpack("<e", base64.b64decode(stored.deviations))]
    except (ValueError, struct.error):
        return []


def _reach(check: Check, *, upward: bool) -> float:
    return abs(check.interval[upward] - check.value) if check.interval else 0
