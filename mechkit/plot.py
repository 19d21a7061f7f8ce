"""Public helpers for a paper's figures, and Okabe and Ito's palette. matplotlib is imported only to draw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mechkit.progress import printable
from mechkit.types import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "INK",
    "ORANGE",
    "PINK",
    "YELLOW",
    "Sheet",
    "by_head",
    "by_layer",
    "columns",
    "grouped",
    "guide",
    "heat_map",
    "label",
    "looks",
    "make_room",
    "name_ticks",
]

# Okabe and Ito's palette. Each colour also comes with its own marker.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00"
GREY, INK = "#777777", "#1c2128"
WIDTH, HEIGHT = 5.4, 3.7
_MOST_TICKS = 40


@dataclass(frozen=True)
class Sheet:
    """All that a drawing depends on, and so its cache key. Rows name their `subject` as it is shown."""

    title: str
    subtitle: str
    rows: list[dict[str, Any]]
    beside: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)


def label(text: object, longest: int = 34) -> str:
    """A user's text on one line. Its middle is cut, as names in a series differ at their ends."""
    shown = printable(str(text))
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[-(longest - 1 - longest // 2) :]}"
    # A legend skips labels that start with an underscore.
    return f" {shown}" if shown.startswith("_") else shown


def looks() -> Iterator[dict[str, Any]]:
    """An endless run of colours, each with its own marker, as keywords for `plot`."""
    colours = itertools.cycle((BLUE, ORANGE, GREEN, PINK, SKY, YELLOW))
    return ({"color": c, "marker": m} for c, m in zip(colours, itertools.cycle("os^DvPX"), strict=False))


def grouped(rows: Rows, column: str) -> dict[Any, Rows]:
    """The rows, by their value in `column`."""
    groups: dict[Any, Rows] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def columns(rows: Rows, *names: str) -> list[list[float]]:
    """The named columns, of the rows that have them all."""
    whole = [row for row in rows if all(row.get(name) is not None for name in names)]
    return [[float(row[name]) for row in whole] for name in names]


def by_layer(axes: Axes, rows: Rows, column: str, name: str, **look: Any) -> None:
    """Draw `column` against the column `layer`, as a line called `name`."""
    points = sorted(zip(*columns(rows, "layer", column), strict=True))
    look.setdefault("markersize", 3)
    if points:
        axes.plot(*zip(*points, strict=True), label=label(name, 44), **look)
    axes.set_xlabel("layer")
    axes.xaxis.set_major_locator(_whole_numbers())


def guide(axes: Axes, y: float, name: str | None = None, style: str = "-") -> None:
    """Draw a grey horizontal line at `y`."""
    axes.axhline(y, color=GREY, linewidth=0.8, linestyle=style, zorder=0, label=name)


def name_ticks(axis: Axis, names: Sequence[object], most: int = _MOST_TICKS, **look: Any) -> None:
    """Label the ticks 0, 1, … with `names`, at `most` so many."""
    step = math.ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), step), [label(name, 24) for name in names[::step]], **look)


def make_room(axes: Axes, lines: int) -> None:
    """Grow the figure for so many named lines."""
    figure: Any = axes.get_figure()
    figure.set_figheight(max(HEIGHT, 1.5 + 0.17 * min(lines, _MOST_TICKS)))


def heat_map(
    axes: Axes, cells: Mapping[tuple[int, int], float], meaning: str, *, signed: bool = True
) -> None:
    """`cells` by (x, y). A signed map is white at zero; any other runs from 0 to 1."""
    from matplotlib.ticker import MaxNLocator

    xs, ys = (range(min(axis), max(axis) + 1) for axis in zip(*cells, strict=True))
    reach = max(map(abs, cells.values())) or 1
    image = axes.imshow(
        [[cells.get((x, y), math.nan) for x in xs] for y in ys],
        cmap="RdBu" if signed else "cividis",
        vmin=-reach if signed else 0,
        vmax=reach if signed else 1,
        extent=(xs[0] - 0.5, xs[-1] + 0.5, ys[-1] + 0.5, ys[0] - 0.5),
        aspect="auto",
        interpolation="none",
    )
    axes.figure.colorbar(image, ax=axes, label=meaning, fraction=0.06, pad=0.03, ticks=MaxNLocator(5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(_whole_numbers())


def by_head(axes: Axes, rows: Rows, column: str, meaning: str, *, signed: bool = True) -> None:
    """Draw `column` as a heat map over the columns `head` and `layer`."""
    heat_map(axes, {(row["head"], row["layer"]): row[column] for row in rows}, meaning, signed=signed)
    axes.set(xlabel="head", ylabel="layer")


def _whole_numbers() -> Any:
    from matplotlib.ticker import MaxNLocator

    return MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
