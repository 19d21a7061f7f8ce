"""The report as plain text."""

import textwrap

from tabulate import tabulate

from mechkit.progress import printable
from mechkit.report import wording
from mechkit.report.schema import Comparison, Report

_NARROWEST_COLUMN = 22


def render(report: Report, width: int) -> str:
    """Claims in error are left out of the table: each cause is told once, below it."""
    shown = [result for result in report.claims if result.verdict != "error"]
    tables = wording.claims_table(report, shown), wording.series_table(report), wording.fragile_table(report)
    parts = [
        *(table(each, width) for each in tables),
        "\n".join(f"Note: {printable(note)}" for note in wording.notes(report)),
        render_comparison(report.run.comparison, width, with_errors=False) if report.run.comparison else "",
        "\n".join(f"ERROR in {printable(error)}" for error in wording.errors(report)),
        "\n".join(
            [printable(f"{wording.tally(report)} ({wording.setting(report)})"), *wording.cautions(report)]
        ),
    ]
    return "\n\n".join(filter(None, parts))


def render_comparison(comparison: Comparison, width: int, *, with_errors: bool = True) -> str:
    changes = [change for change in comparison.changes if with_errors or change.kind != "error"]
    lines = [wording.comparison_headline(comparison), *(f"  differs: {d}" for d in comparison.differences)]
    return "\n".join(filter(None, [*map(printable, lines), table(wording.changes_table(changes), width)]))


def table(content: wording.Table, width: int) -> str:
    """Columns from the fourth on are wrapped to fit. Ids and names never are, so that they can be copied."""
    if not content.rows:
        return ""
    headers, *rows = ([printable(cell) for cell in row] for row in (content.headers, *content.rows))
    padded = [f"{header}  " for header in headers]  # As tabulate does.
    widths = [max(map(len, column)) for column in zip(padded, *rows, strict=True)]
    while sum(widths) + 2 * len(widths) > width and max(widths[3:], default=0) > _NARROWEST_COLUMN:
        widths[widths.index(max(widths[3:]), 3)] -= 1
    wrapped = [[textwrap.fill(cell, room) for cell, room in zip(row, widths, strict=True)] for row in rows]
    return tabulate(wrapped, headers, disable_numparse=True)
