"""The look that all figures share, and turning one into reproducible SVG."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mechkit.progress import printable
from mechkit.report.figures.plans import Sheet
from mechkit.report.schema import Rows

# Okabe and Ito's palette. Each colour also comes with its own marker.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00"
GREY, INK = "#777777", "#1c2128"
WIDTH, HEIGHT = 5.4, 3.7
_ROOM_FOR_A_LEGEND = 0.45
_MOST_TICKS = 40
_MOST_LEGEND_ENTRIES = 16

_STYLE = {
    "svg.hashsalt": "mechkit",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
}


def to_svg(painter: Callable[[Axes, Sheet], None], sheet: Sheet) -> str:
    # From the defaults, so that a user's matplotlibrc changes nothing.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Mostly of missing glyphs, which the viewer's fonts supply.
        figure = Figure(figsize=(WIDTH, HEIGHT), dpi=72)
        axes = figure.add_subplot()
        painter(axes, sheet)

        bottom = _legend(figure, axes)
        figure.set_figheight(height := figure.get_figheight() + max(0, bottom - _ROOM_FOR_A_LEGEND))
        subtitle = textwrap.wrap(label(sheet.subtitle, 150), 78)
        figure.text(0.015, 1 - 0.2 / height, label(sheet.title, 56), size=10.5, weight="bold")
        figure.text(0.015, 1 - 0.27 / height, "\n".join(subtitle), va="top", size=8.5, color="#555555")
        top = 0.25 + 0.15 * len(subtitle)
        # Laid out once and here, because a layout engine makes `savefig` draw everything twice.
        figure.tight_layout(pad=0.7, rect=(0, bottom / height, 1, 1 - top / height))
        figure.set_layout_engine(None)

        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", dpi=144, metadata={"Date": None, "Creator": "mechkit"})
    return buffer.getvalue()


def _legend(figure: Figure, axes: Axes) -> float:
    """Below the axes, where it hides no data. Returns the inches that it takes."""
    handles, labels = axes.get_legend_handles_labels()
    del handles[_MOST_LEGEND_ENTRIES:], labels[_MOST_LEGEND_ENTRIES:]
    if not labels:
        return 0
    columns = max(1, min(len(labels), 80 // (max(map(len, labels)) + 6)))
    figure.legend(handles, labels, loc="lower center", ncols=columns, borderaxespad=0.1)
    return 0.05 + 0.18 * math.ceil(len(labels) / columns)


def label(text: object, longest: int = 34) -> str:
    """A user's text on one line. Its middle is cut, as names in a series differ at their ends."""
    shown = printable(str(text))
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[-(longest - 1 - longest // 2) :]}"
    # A legend skips labels that start with an underscore.
    return f" {shown}" if shown.startswith("_") else shown


def looks() -> Iterator[dict[str, Any]]:
    colours = itertools.cycle((BLUE, ORANGE, GREEN, PINK, SKY, YELLOW))
    return ({"color": c, "marker": m} for c, m in zip(colours, itertools.cycle("os^DvPX"), strict=False))


def grouped(rows: Rows, column: str) -> dict[Any, Rows]:
    groups: dict[Any, Rows] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def columns(rows: Rows, *names: str) -> list[list[float]]:
    """Of the rows that have them all."""
    whole = [row for row in rows if all(row.get(name) is not None for name in names)]
    return [[float(row[name]) for row in whole] for name in names]


def by_layer(axes: Axes, rows: Rows, column: str, name: str, **look: Any) -> None:
    points = sorted(zip(*columns(rows, "layer", column), strict=True))
    look.setdefault("markersize", 3)
    if points:
        axes.plot(*zip(*points, strict=True), label=label(name, 44), **look)
    axes.set_xlabel("layer")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def guide(axes: Axes, y: float, name: str | None = None, style: str = "-") -> None:
    axes.axhline(y, color=GREY, linewidth=0.8, linestyle=style, zorder=0, label=name)


def name_ticks(axis: Axis, names: Sequence[object], most: int = _MOST_TICKS, **look: Any) -> None:
    step = math.ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), step), [label(name, 24) for name in names[::step]], **look)


def make_room(axes: Axes, lines: int) -> None:
    """Grow the figure for so many named lines."""
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.set_figheight(max(HEIGHT, 1.5 + 0.17 * min(lines, _MOST_TICKS)))


def heat_map(
    axes: Axes, cells: Mapping[tuple[int, int], float], meaning: str, *, signed: bool = True
) -> None:
    """`cells` by (x, y). A signed map is white at zero; any other runs from 0 to 1."""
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
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
