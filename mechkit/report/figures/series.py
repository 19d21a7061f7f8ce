"""One claim's value along a series of checkpoints."""

import math

from matplotlib.axes import Axes

from mechkit.report.figures import canvas
from mechkit.report.figures.plans import Sheet
from mechkit.report.schema import Rows

_MARKS = {"holds": ("o", canvas.BLUE), "fails": ("X", canvas.ORANGE), "n/a": ("s", canvas.GREY)}


def series(axes: Axes, sheet: Sheet) -> None:
    rows: Rows = [row | {"step": step} for step, row in enumerate(sheet.rows)]
    axes.plot([row.get("value", math.nan) for row in rows], color=canvas.GREY, linewidth=1)
    spans = [(row["step"], *row["interval"]) for row in rows if row.get("interval")]
    if spans:
        steps, lows, highs = zip(*spans, strict=True)
        axes.vlines(steps, lows, highs, color=canvas.GREY, linewidth=1)
    for verdict, (marker, colour) in _MARKS.items():
        if judged := [row for row in rows if row.get("verdict") == verdict]:
            axes.plot(*canvas.columns(judged, "step", "value"), marker, color=colour, ms=7, label=verdict)
    # A bound that differs between checkpoints is no line across them.
    bounds = {tuple(row["bounds"]) for row in rows if row.get("bounds")}
    for number, bound in enumerate(bounds.pop() if len(bounds) == 1 else ()):
        canvas.guide(axes, bound, None if number else "the rule's bound", "--")
    canvas.name_ticks(axes.xaxis, [row["subject"] for row in rows], 20, rotation=35, ha="right", size=8)
    canvas.make_room(axes, 16)
    axes.set(xlabel="checkpoint", ylabel="measured value", xlim=(-0.5, len(rows) - 0.5))
