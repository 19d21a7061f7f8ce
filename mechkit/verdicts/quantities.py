"""The quantities that a row checks, matched between two runs, and which of them are effects."""

import math
import re
from collections import Counter

from mechkit.verdicts.records import Check, Result

DIFFERS = "differs from its null"
"""The rule of a quantity that is checked only through its p-value."""
_BAND = re.compile(r"in (\S+) to (\S+)")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]\d+)?")

Key = tuple[str | None, int]


def by_label(row: Result) -> dict[Key, Check]:
    """So that a check put in between does not shift the others."""
    seen: Counter[str | None] = Counter()
    found = {}
    for check in _with_tested(row):
        # The first release stored the interval of the claim's own value only.
        own = (check.label, check.value) == (row.checks[0].label, row.value) and not check.is_p
        found[check.label, seen[check.label]] = (
            check.model_copy(update={"interval": row.interval}) if own else check
        )
        seen[check.label] += 1
    return found


def _with_tested(row: Result) -> list[Check]:
    checks = [each for check in row.checks for each in (check.tested, check) if each]
    if checks and checks[0].is_p and checks[0].rule.startswith("<") and row.value is not None:
        checks.insert(0, Check(value=row.value, interval=row.interval, rule=DIFFERS, holds=True))
    return checks


def effect(old: Check, new: Check) -> float | None:
    """The old value less its null, if the rule asks for an effect: the null itself must not clear it.

    So an absence and a bound on a nuisance are none. The null is the one that the claim states now.
    """
    if new.null is None or old.is_p or new.is_p or old.value == new.null:
        return None
    if ends := band(old):
        is_effect = not ends[0] <= new.null <= ends[1]
    elif old.bounds and old.rule.startswith(("≥", ">", "95% interval above")):
        is_effect = new.null <= old.bounds[0] and new.null < old.value
    elif old.bounds and old.rule.startswith(("≤", "<")):
        is_effect = new.null >= old.bounds[0] and new.null > old.value
    else:
        is_effect = old.rule == DIFFERS
    return old.value - new.null if is_effect else None


def band(check: Check) -> tuple[float, float] | None:
    if not (check.bounds and (found := _BAND.fullmatch(check.rule))):
        return None
    return float(found[1]), float(found[2])


def stated_rule(checks: list[Check]) -> str:
    """What `expect` was asked."""
    return "; ".join(map(_labelled, checks))


def changed_rules(old: Result, new: Result) -> tuple[str, str] | None:
    """The old and the new, of the checks whose rules differ or else in the claim's own words."""
    was, now = by_label(old), by_label(new)
    if changed := [key for key in was if key in now and not _same_rule(was[key], now[key])]:
        return "; ".join(_labelled(was[k]) for k in changed), "; ".join(_labelled(now[k]) for k in changed)
    if (
        old.verdict == new.verdict == "holds"
        and was.keys() - now.keys()
        and old.code != new.code
        and old.code
    ):
        return stated_rule(old.checks), stated_rule(new.checks)
    declared = all(row.rule not in ("", stated_rule(row.checks)) for row in (old, new))
    # A bundled claim may be reworded: its revision says whether the rule is another.
    return (old.rule, new.rule) if declared and new.code and old.rule != new.rule else None


def _same_rule(old: Check, new: Check) -> bool:
    """A bound may be a measurement, whose last digits move with rounding."""
    if not old.bounds or len(old.bounds) != len(new.bounds):
        return old.rule == new.rule
    close = all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(old.bounds, new.bounds, strict=True))
    return close and _NUMBER.sub("", old.rule) == _NUMBER.sub("", new.rule)


def _labelled(check: Check) -> str:
    return f"{check.label or ''} {check.rule}".strip()
