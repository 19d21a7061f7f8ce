"""The two things that a measurement can give a claim: a number, or the reason why there is none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None = None
    """95%."""
    n: int | None = None
    p: float | None = None
    """Two-sided, against a value of 0."""
    unit: str | None = None
    """What `n` counts, in the plural: the independent unit behind the interval."""


@dataclass(frozen=True)
class Undefined:
    """A quantity that this run cannot give, such as a mean over nothing. Its claim is `n/a`."""

    reason: str
    settled_by: str | None = None
    """As for `NotApplicable`."""


Quantity = Estimate | Undefined


def ratio(numerator: float, denominator: float, of: str) -> Quantity:
    """A ratio that means something only over a positive denominator, which `of` names."""
    return Estimate(numerator / denominator) if denominator > 0 else Undefined(f"{of} is not above 0")
