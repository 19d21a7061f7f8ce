"""Calling a claim on constructed records, with no pytest session and no model."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.power.judging import bundled_claims
from mechkit.errors import NotApplicable
from mechkit.verdicts.rule import Evidence, Expect, RuleNotMet

SHIFT = 10.0
CIRCUITS = ("ioi", "greater-than", "copy-suppression")
UNDRAWN = "-p", "tests.plugin.undrawn"
# The fixtures that only decide whether a claim applies, as they are when it does.
_CONDITIONS = {"gemma3_34": None, "whole_pool": None}


class Rule(NamedTuple):
    """Records are in the order of the claim's arguments, without the conditions; one needs no tuple."""

    records: Callable
    """Builds records on which the claim's value is the given number."""
    holds: Sequence[float]
    fails: Sequence[float]
    also_fails: Sequence = ()
    """Records that miss one of the rule's further conditions."""
    not_applicable: Sequence = ()


CLAIMS = bundled_claims()
USUAL_CLAIMS = {id: each for id, each in CLAIMS.items() if each[0].group not in CIRCUITS}
"""Those that run without being named."""


def arguments(claim_id):
    return list(inspect.signature(CLAIMS[claim_id][1]).parameters)


def judge(claim_id, records):
    """The verdict, and the evidence that the claim left."""
    evidence, names = Evidence(), arguments(claim_id)
    given = {name: value for name, value in _CONDITIONS.items() if name in names} | {
        "expect": Expect(evidence)
    }
    wanted = [name for name in names if name not in given]
    given |= zip(wanted, records if isinstance(records, tuple) else (records,), strict=True)
    try:
        CLAIMS[claim_id][1](**given)
    except RuleNotMet:
        return "fails", evidence
    except NotApplicable:
        return "n/a", evidence
    return "holds", evidence


def correlated(r, n=6):
    """Two lists of `n` numbers between 0.2 and 0.8 whose correlation is `r`."""
    x = [(2 * i - n + 1) / (n - 1) for i in range(n)]
    even = [v * v - sum(u * u for u in x) / n for v in x]
    scale = (sum(v * v for v in x) / sum(v * v for v in even) * (1 - r * r)) ** 0.5
    return [0.5 + 0.2 * v for v in x], [0.5 + 0.2 * (r * v + scale * e) for v, e in zip(x, even, strict=True)]
