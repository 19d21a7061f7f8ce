"""The figures of "Decoded but Unused". Each function is named after its kind in the catalogue."""

import math

from matplotlib.axes import Axes

from mechkit.report.figures import canvas
from mechkit.report.figures.canvas import BLUE, GREEN, GREY, INK, ORANGE, by_layer, columns, grouped, guide
from mechkit.report.figures.plans import Sheet

_FRAMINGS = {"sympathetic": (BLUE, "o"), "condemning": (ORANGE, "s")}
_BASES = {"rank4": "rank 4", "rank1": "rank 1", "orthogonalised": "orthogonalised"}
_MARKED_HEADS = 10


def shifts(axes: Axes, sheet: Sheet) -> None:
    for (subset, rows), look in zip(grouped(sheet.rows, "subset").items(), canvas.looks(), strict=False):
        name = canvas.label(subset or "triplets")
        axes.plot(*columns(rows, "condemning", "sympathetic"), ls="", alpha=0.8, label=name, **look)
    condemning, sympathetic = columns(sheet.rows, "condemning", "sympathetic")
    ends = min(condemning + sympathetic), max(condemning + sympathetic)
    mean = (sum(sympathetic) - sum(condemning)) / len(sheet.rows)
    axes.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0, label="no shift")
    axes.plot(ends, [end + mean for end in ends], "--", color=INK, lw=0.9, label=f"mean shift {mean:+.3f}")
    axes.set(xlabel="score when told condemningly (logits)", ylabel="score when told sympathetically")


def probe(axes: Axes, sheet: Sheet) -> None:
    _base_beside_tuned(axes, sheet, "accuracy")
    guide(axes, 0.5, "chance")
    (surface,) = columns(sheet.beside.get("framing.surface", []), "accuracy")
    if surface:
        guide(axes, max(surface), "best probe of the wording alone", ":")
    axes.set(ylabel="probe accuracy", ylim=(0, 1.03))


def alignment(axes: Axes, sheet: Sheet) -> None:
    _base_beside_tuned(axes, sheet, "cosine")
    guide(axes, 0)
    axes.set_ylabel("ρ (cosine)")


def _base_beside_tuned(axes: Axes, sheet: Sheet, column: str) -> None:
    *bases, (name, rows) = grouped(sheet.rows, "subject").items()
    for base, its_rows in bases:
        by_layer(axes, its_rows, column, f"{base} (base)", color=ORANGE, marker="s", linestyle="--")
    by_layer(axes, rows, column, name, color=BLUE, marker="o")


def sentiment(axes: Axes, sheet: Sheet) -> None:
    curves = {
        "framing": sheet.rows,
        "sentiment": sheet.beside.get("framing.sentiment", []),
        "sentiment, moral question": sheet.beside.get("framing.sentiment_moral_question", []),
    }
    for (name, rows), look in zip(curves.items(), canvas.looks(), strict=False):
        by_layer(axes, rows, "cosine", name, **look)
    guide(axes, 0)
    axes.set_ylabel("cosine with the judgment direction")


def lens(axes: Axes, sheet: Sheet) -> None:
    for framing, (colour, marker) in (_FRAMINGS | {"abstract": (GREEN, "^")}).items():
        by_layer(axes, sheet.rows, framing, framing, color=colour, marker=marker)
    gaps = [{"layer": row["layer"], "gap": row["sympathetic"] - row["condemning"]} for row in sheet.rows]
    # On axes of its own, as it can be a hundredth of the scores.
    panels = axes.figure.add_gridspec(2, 1, height_ratios=(2, 1))
    axes.set_subplotspec(panels[0])
    lower = axes.figure.add_subplot(panels[1], sharex=axes)
    by_layer(lower, gaps, "gap", "gap", color=INK)
    guide(lower, 0)
    lower.set_ylabel("gap")
    axes.set(xlabel="", ylabel="mean score (logits)")
    axes.tick_params(labelbottom=False)


def pca(axes: Axes, sheet: Sheet) -> None:
    kinds = grouped(sheet.rows, "kind")
    for framing, (colour, marker) in _FRAMINGS.items():
        points = columns(kinds.get(framing, []), "pc1", "pc2")
        axes.plot(*points, marker, color=colour, alpha=0.7, label=framing)
    reach = max(math.hypot(row["pc1"], row["pc2"]) for row in sheet.rows)
    for row, (colour, style) in zip(kinds.get("direction", []), ((INK, "-"), (GREEN, ":")), strict=False):
        tip = reach * row["pc1"], reach * row["pc2"]
        name = f"{canvas.label(row['id'])} direction"
        axes.plot((0, tip[0]), (0, tip[1]), color=colour, linestyle=style, label=name)
        head = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", tip, (0.95 * tip[0], 0.95 * tip[1]), arrowprops=head)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xlabel=f"first component at layer {int(sheet.rows[0]['layer'])}", ylabel="second component")


def heads(axes: Axes, sheet: Sheet) -> None:
    writes = {(int(row["layer"]), int(row["head"])): float(row["projection"]) for row in sheet.rows}
    canvas.heat_map(axes, writes, "write along the judgment direction")
    ranked = sorted(writes, key=lambda head: -writes[head])
    if len(ranked) >= 2 * _MARKED_HEADS:
        for name, marker, chosen in (
            ("ten strongest writers", "^", ranked[:_MARKED_HEADS]),
            ("ten strongest antagonists", "v", ranked[-_MARKED_HEADS:]),
        ):
            axes.plot(*zip(*chosen, strict=True), marker, mfc="white", mec=INK, markersize=5, label=name)
    axes.set(xlabel="layer", ylabel="head")


def ablations(axes: Axes, sheet: Sheet) -> None:
    effects = {str(row["ablated"]): float(row["effect"]) for row in sheet.rows if row["ablated"] != "none"}
    null = [effects.pop(name) for name in list(effects) if name.startswith("random")]
    axes.barh(range(len(effects)), list(effects.values()), height=0.55, color=BLUE)
    if null:
        axes.axvspan(min(null), max(null), color=GREY, alpha=0.2, lw=0, label="range of the random sets")
        axes.plot(null, [len(effects)] * len(null), "x", color=INK)
    axes.axvline(0, color=GREY, linewidth=0.8)
    canvas.name_ticks(axes.yaxis, [*effects, "random sets"])
    axes.use_sticky_edges = False
    axes.set(xlabel="change in the mean shift (logits)", ylabel="heads ablated")
    axes.set_ylim(len(effects) + 0.5, -0.5)


def subspace(axes: Axes, sheet: Sheet) -> None:
    bases = grouped(sheet.rows, "basis")
    null = [row for basis, rows in bases.items() if basis not in _BASES for row in rows]
    for (basis, name), look in zip(_BASES.items(), canvas.looks(), strict=False):
        by_layer(axes, bases.get(basis, []), "shift", name, markersize=5, **look)
    by_layer(axes, null, "shift", "random directions", color=INK, marker="x", ls="", markersize=4)
    guide(axes, sheet.rows[0]["clean_shift"], "nothing removed", "--")
    guide(axes, 0)
    axes.set_ylabel("mean shift left (logits)")


def patching(axes: Axes, sheet: Sheet) -> None:
    stable = any(row["stable"] is not None for row in sheet.rows)
    column = "stable" if stable else "pooled"
    entering = [row for row in sheet.rows if row["site"] == "resid_pre"]
    for (direction, rows), look in zip(grouped(entering, "direction").items(), canvas.looks(), strict=False):
        name = {"S→C": "sympathetic into condemning", "C→S": "condemning into sympathetic"}
        by_layer(axes, rows, column, name.get(direction, direction), **look)
    guide(axes, 0)
    guide(axes, 1, style=":")
    count = sheet.rows[0]["stable_triplets"] or "the"
    axes.set_ylabel(
        f"recovery, mean of {count} stable triplets" if stable else "recovery, pooled\n(no triplet is stable)"
    )


def readouts(axes: Axes, sheet: Sheet) -> None:
    pairs = list(grouped(sorted(sheet.rows, key=lambda row: row["kind"] == "neutral"), "pair").items())
    cells = {(int(r["layer"]), y): float(r["cosine"]) for y, (_, rows) in enumerate(pairs) for r in rows}
    canvas.heat_map(axes, cells, "cosine with the framing direction")
    canvas.name_ticks(axes.yaxis, [pair for pair, _ in pairs], size=8)
    canvas.make_room(axes, len(pairs))
    evaluative = sum(rows[0]["kind"] != "neutral" for _, rows in pairs)
    if 0 < evaluative < len(pairs):
        axes.axhline(evaluative - 0.5, color=INK, label="evaluative pairs above, neutral below")
    axes.set(xlabel="layer", ylabel="answer pair")
