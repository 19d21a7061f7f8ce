"""The forest plot of a comparison: each effect's change, as a share of the old effect."""

from typing import NamedTuple

from mechkit.report.text.wording import subject_names
from mechkit.verdicts.phrases import number, with_interval
from mechkit.verdicts.records import Effect, Report

_MOST_LINES = 60
_WIDEST = 1.5


class ForestRow(NamedTuple):
    """Places are in percent of the plot's width."""

    claim: str
    about: str
    numbers: str
    red: bool
    value: float
    low: float
    high: float
    limit: float
    """Where a loss begins to count."""


class Forest(NamedTuple):
    lines: list[ForestRow]
    ticks: list[tuple[float, str]]
    zero: float
    left_out: int


def forest(report: Report) -> Forest | None:
    """None if nothing has moved. A claim of a series is drawn on the checkpoint where it is lowest."""
    effects = report.run.comparison.effects if report.run.comparison else []
    lowest: dict[tuple[str, str | None], Effect] = {}
    for effect in sorted(effects, key=lambda each: (not each.red, each.moved)):
        lowest.setdefault((effect.id, effect.quantity), effect)
    if not any(each.red or abs(each.moved) > 1e-3 for each in lowest.values()):
        return None
    shown, names = list(lowest.values())[:_MOST_LINES], subject_names(report)
    reach = min(max(abs(end) for each in shown for end in (*_ends(each), 0.25)), _WIDEST)
    step = 0.25 if reach <= 0.5 else 0.5
    reach = -(-reach // step) * step

    def place(share: float) -> float:
        return round(50 + 43 * max(-1, min(share / reach, 1)), 1)

    lines = [
        ForestRow(
            each.id,
            ", ".join(filter(None, [each.quantity, names.get(each.subject, each.subject)])),
            f"{number(each.old)} → {number(each.new)}: {with_interval(each.new - each.old, each.interval)}",
            each.red,
            *map(place, (each.moved, *_ends(each), -each.least_counted)),
        )
        for each in shown
    ]
    count = round(reach / step)
    ticks = [(place(n * step), f"{n * step:+.0%}" if n else "0") for n in range(-count, count + 1)]
    return Forest(lines, ticks, place(0), len(lowest) - len(shown))


def _ends(effect: Effect) -> list[float]:
    return sorted(map(effect.relative, effect.interval or (effect.new - effect.old,) * 2))
