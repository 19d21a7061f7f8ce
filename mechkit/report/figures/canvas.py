"""The look that all figures share, and turning one into reproducible SVG."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mechkit.plot import HEIGHT, WIDTH, Sheet, label

_ROOM_FOR_A_LEGEND = 0.45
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
