"""Permutation tests, of which a miss is absent evidence and no evidence of absence."""

import dataclasses

from mechkit import Estimate, Expect, Undefined
from mechkit.types import Quantity


def significant(expect: Expect, p: float | Undefined | None, *, of: Quantity | None = None) -> None:
    """p < 0.05. With the interval `of` its statistic, every miss is marginal; else only a near one.

    `p` is None for printed figures, which are not held to it.
    """
    if isinstance(p, Undefined):
        expect(p)
    elif p is not None:
        tested = dataclasses.replace(of, p=p) if isinstance(of, Estimate) else Estimate(p, p=p)
        expect(tested, null=None).p_below(0.05)
