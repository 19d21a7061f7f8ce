"""The figures of "Steerable but Not Decodable". Each function is named after its kind in the catalogue."""

import math
import statistics
from collections import Counter, defaultdict
from typing import Any

from matplotlib.axes import Axes

from mechkit.report.figures import canvas
from mechkit.report.figures.canvas import BLUE, GREEN, GREY, INK, ORANGE, PINK, columns, grouped
from mechkit.report.figures.plans import Sheet

_ACCURACY = (-0.03, 1.03)
_LEVEL = 0.05
_MOST_NUMBERED_TEMPLATES = 10


def efficacy(axes: Axes, sheet: Sheet) -> None:
    marks = {
        "iid_mean": ("steered", BLUE, "o"),
        "zero_shot": ("zero-shot", ORANGE, "s"),
        "five_shot": ("five-shot", GREEN, "^"),
        "random_mean": ("random vector", INK, "x"),
        "wrong_task_mean": ("other task's vector", PINK, "D"),
    }
    _by_task(axes, sheet, marks)
    axes.set_xlabel("accuracy, mean over templates")


def decoders(axes: Axes, sheet: Sheet) -> None:
    marks = {
        "lens": ("logit lens", BLUE, "o"),
        "tuned_lens": ("tuned lens", ORANGE, "s"),
        "mlp_real": ("MLP probe", GREEN, "^"),
        "mlp_control": ("its control", INK, "x"),
    }
    _by_task(axes, sheet, marks)
    axes.set_xlabel("top-10 accuracy")


def _by_task(axes: Axes, sheet: Sheet, marks: dict[str, tuple[str, str, str]]) -> None:
    rows = [row | {"line": line} for line, row in enumerate(sheet.rows)]
    for number, (column, (name, colour, marker)) in enumerate(marks.items()):
        values, lines = columns(rows, column, "line")
        if values:
            # Staggered, so that equal values do not hide each other.
            lift = 0.14 * (number - (len(marks) - 1) / 2)
            heights = [line + lift for line in lines]
            axes.plot(values, heights, marker, color=colour, label=name, markersize=4 if number else 5.5)
    axes.barh(range(0, len(rows), 2), 2, height=1, left=-0.5, color="#f0f0f0", zorder=0)
    canvas.name_ticks(axes.yaxis, [row["task"] for row in rows], size=8)
    canvas.make_room(axes, len(rows) + 3)
    axes.set(xlim=_ACCURACY, ylim=(len(rows) - 0.5, -0.5), ylabel="task")


def sweep(axes: Axes, sheet: Sheet) -> None:
    found = defaultdict(list)
    for strength, layer, accuracy in zip(*columns(sheet.rows, "strength", "layer", "accuracy"), strict=True):
        found[strength, layer].append(accuracy)
    # Refinement tries further strengths only where a template steers best, which would flatter them.
    most = max(map(len, found.values()))
    means = [
        {"strength": strength, "layer": layer, "accuracy": statistics.fmean(values)}
        for (strength, layer), values in sorted(found.items())
        if len(values) == most
    ]
    for (strength, rows), look in zip(grouped(means, "strength").items(), canvas.looks(), strict=False):
        canvas.by_layer(axes, rows, "accuracy", f"strength {strength:g}", markersize=4, **look)
    canvas.guide(axes, 0)
    axes.set(xlabel="layer at which the vector is added", ylabel="steered accuracy")


def transfer(axes: Axes, sheet: Sheet) -> None:
    names = sorted({str(row[end]) for row in sheet.rows for end in ("source", "target")})
    place = {name: number for number, name in enumerate(names)}
    by_task: dict[tuple[int, int], dict[Any, float]] = defaultdict(dict)
    for row in sheet.rows:
        source, target = place[str(row["source"])], place[str(row["target"])]
        by_task[target, source][row["task"]] = row["accuracy"]
        if row["source_iid"] is not None:
            by_task[source, source][row["task"]] = row["source_iid"]
    means = {cell: statistics.fmean(values.values()) for cell, values in by_task.items()}
    canvas.heat_map(axes, means, "steered accuracy", signed=False)
    if len(names) <= _MOST_NUMBERED_TEMPLATES:
        for (x, y), mean in means.items():
            axes.text(x, y, f"{mean:.2f}", ha="center", va="center", color=INK if mean > 0.5 else "white")
    crowded = sum(map(len, names)) > 36
    canvas.name_ticks(axes.xaxis, names, 16, **({"rotation": 40, "ha": "right"} if crowded else {}))
    canvas.name_ticks(axes.yaxis, names, 16)
    axes.set(xlabel="template of the prompts", ylabel="template of the vector")


def cosine(axes: Axes, sheet: Sheet) -> None:
    cosines, accuracies = columns(sheet.rows, "cosine", "accuracy")
    # Thousands of markers would make a file of megabytes.
    axes.plot(cosines, accuracies, "o", color=BLUE, alpha=0.3, mew=0, rasterized=len(cosines) > 1500)
    if len(set(cosines)) > 1 and len(set(accuracies)) > 1:
        slope, intercept = statistics.linear_regression(cosines, accuracies)
        ends = min(cosines), max(cosines)
        name = f"least squares, r = {statistics.correlation(cosines, accuracies):.2f}"
        axes.plot(ends, [intercept + slope * end for end in ends], color=ORANGE, label=name)
    axes.set(xlabel="cosine between the two templates' vectors", ylabel="transfer accuracy", ylim=_ACCURACY)


def quadrants(axes: Axes, sheet: Sheet) -> None:
    """On square-root scales, as a threshold of 0.1 would leave three of the quadrants as slivers."""
    threshold = float(sheet.protocol.get("threshold", 0.1))
    aggregate = "mean" if sheet.protocol.get("aggregate") == "mean" else "best"
    counts: Counter[tuple[bool, ...]] = Counter()
    for (subject, rows), look in zip(grouped(sheet.rows, "subject").items(), canvas.looks(), strict=False):
        cells = [row for row in rows if row[f"iid_{aggregate}"] is not None]
        points = [(row["lens"], row[f"iid_{aggregate}"]) for row in cells]
        by_place = [tuple(round(value, 9) > threshold for value in point) for point in points]
        # The paper's figures, and reports of earlier releases, have neither control.
        kinds = [
            (read and (row["polarity_p"] or 0) < _LEVEL, steered and row["beats_random"] in (None, True))
            for row, (read, steered) in zip(cells, by_place, strict=True)
        ]
        counts.update(kinds)
        for hollow in (False, True):
            shown = [p for p, a, b in zip(points, by_place, kinds, strict=True) if (a != b) == hollow]
            roots = ([math.sqrt(point[axis]) for point in shown] for axis in (0, 1))
            style: dict[str, Any] = (
                {"markerfacecolor": "none"} if hollow else {"label": canvas.label(subject)}
            )
            axes.plot(*roots, ls="", markersize=5, alpha=0.75, **look | style)

    cut, left, right, low, high = math.sqrt(threshold), -0.1, 1.05, -0.14, 1.14
    axes.fill((left, cut, cut, left), (cut, cut, high, high), color=canvas.YELLOW, alpha=0.15, lw=0, zorder=0)
    canvas.guide(axes, cut, style="--")
    axes.axvline(cut, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    names = {(False, True): "SAND", (True, True): "both", (False, False): "neither"}
    for (decodable, steerable), name in (names | {(True, False): "decodable only"}).items():
        x, y = (cut if decodable else left) + 0.015, high - 0.055 if steerable else low + 0.055
        axes.text(x, y, f"{name}: {counts[decodable, steerable]}", va="center", weight="bold", size=8.5)
    ticks = sorted({0, threshold, 0.4, 0.7, 1})
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([math.sqrt(tick) for tick in ticks], [f"{tick:g}" for tick in ticks])
    canvas.make_room(axes, 16)
    axes.set(xlim=(left, right), xlabel="logit lens top-10 accuracy (square-root scales)")
    axes.set(ylim=(low, high), ylabel=f"steered accuracy, {aggregate} of the templates")
