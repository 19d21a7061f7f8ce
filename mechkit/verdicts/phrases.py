"""Numbers and names as a reason or a report gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mechkit.verdicts.quantities import LOWER_BOUNDS
from mechkit.verdicts.records import AS_BASE, Check, Result


def number(value: float | None) -> str:
    if value is None:
        return ""
    if value == round(value) and abs(value) < 1e6:
        return str(round(value))
    digits = ".2f" if 10 <= abs(value) < 1e6 else ".3f" if 0.005 <= abs(value) < 10 else ".2g"
    return f"{value:{digits}}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f"{', '.join(first)} and {last}" if first else last


def with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    return number(value) + (f" [{number(interval[0])}, {number(interval[1])}]" if interval else "")


def measured(result: Result) -> str:
    return with_interval(result.value, result.interval)


def held_fixed(result: Result) -> str:
    """What its interval does not range over, from a unit such as "inputs on these 12 tasks"."""
    return "".join((result.unit or "").partition(" on ")[1:])


def needs(check: Check) -> str:
    """Its rule, with the smallest effect where that is what it misses."""
    asks = check.bounds and check.rule.startswith(LOWER_BOUNDS)
    if (
        asks
        and check.smallest_effect
        and check.bounds[0] < check.value < check.bounds[0] + check.smallest_effect
    ):
        return f"{check.rule}, by {check.smallest_effect:g} or more"
    return check.rule


def options_of(command: Sequence[str], text: str) -> str:
    """`text` with its options as that command takes them, which only under pytest needs their prefix."""
    return re.sub("(?<!under pytest, )--claims-", "--", text) if command[:1] == ["mechkit"] else text


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its owner or parent folders, unless that would make two alike."""
    tails = {name: name.removesuffix("/.").rstrip("/").rpartition("/")[2] or name for name in names}
    return tails if len(set(tails.values())) == len(tails) else {name: name for name in tails}


def too_small(profile: str, reasons: Mapping[str, str], *, brief: bool = False) -> list[str]:
    """A sentence for each thesis that the profile seldom settles; if `brief`, one for all."""
    start = f"The {profile} profile seldom or never settles"
    if brief and len(reasons) > 1:
        return [f"{start} {listed(list(reasons), len(reasons))}."]
    return [f"{start} {thesis}: {reason.rstrip('.')}." for thesis, reason in reasons.items()]


def duplicates(digests: Mapping[str, str | None], against: str | None) -> list[str]:
    """Each group of checkpoints with one digest, listed. That `against` is also a base is no surprise."""
    names: dict[str | None, list[str]] = {}
    for name in digests:
        if name != f"{against}{AS_BASE}":
            names.setdefault(digests[name], []).append(name)
    return [listed(same) for digest, same in names.items() if digest and len(same) > 1]
