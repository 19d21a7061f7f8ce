"""Numbers and names as a reason or a report gives them."""

from collections.abc import Iterable

from mechkit.verdicts.records import Result


def number(value: float | None) -> str:
    if value is None:
        return ""
    if value == round(value) and abs(value) < 1e6:
        return str(round(value))
    return (
        f"{value:.2f}"
        if 10 <= abs(value) < 1e6
        else f"{value:.3f}"
        if 0.005 <= abs(value) < 10
        else f"{value:.2g}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    return number(value) + (f" [{number(interval[0])}, {number(interval[1])}]" if interval else "")


def measured(result: Result) -> str:
    return with_interval(result.value, result.interval)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its owner or parent folders, unless that would make two alike."""
    tails = {name: name.rstrip("/").rpartition("/")[2] or name for name in names}
    return tails if len(set(tails.values())) == len(tails) else {name: name for name in tails}
