"""The report as plain text."""

import textwrap

from tabulate import tabulate

from mechkit.progress import printable
from mechkit.report import theses, wording
from mechkit.report.schema import Comparison, Report

_NARROWEST_COLUMN = 22


def render(report: Report, width: int) -> str:
    """Claims in error are left out of the table: each cause is told once, below it."""
    shown = [result for result in report.claims if result.verdict != "error"]
    parts = [
        _theses(report, width),
        table(theses.series_table(report), width),
        *(_group(report, group, width) for group in theses.groups(report, shown)),
        table(wording.series_table(report), width),
        table(wording.fragile_table(report), width),
        "\n".join(f"Note: {printable(note)}" for note in wording.notes(report)),
        "\n".join(map(printable, wording.how_run(report))),
        render_comparison(report.run.comparison, width, with_errors=False) if report.run.comparison else "",
        "\n".join(f"ERROR in {printable(error)}" for error in wording.errors(report)),
        "\n".join(map(printable, _summary(report))),
    ]
    return "\n\n".join(filter(None, parts))


def render_comparison(comparison: Comparison, width: int, *, with_errors: bool = True) -> str:
    changes = [change for change in comparison.changes if with_errors or change.kind != "error"]
    lines = [wording.comparison_headline(comparison), *(f"  differs: {d}" for d in comparison.differences)]
    tables = table(theses.changes_table(comparison), width), table(wording.changes_table(changes), width)
    return "\n".join(filter(None, [*map(printable, lines), "\n\n".join(filter(None, tables))]))


def _theses(report: Report, width: int) -> str:
    lines = []
    for each in theses.by_id(report):
        lines.append(_wrapped(f"{each[0].statement} ({each[0].id})", width, ""))
        for thesis in each:
            where = f"{theses.standing(thesis).upper()} on {theses.subject(report, thesis)}"
            lines.append(_wrapped(f"{where}. {thesis.reason}", width, "  "))
    return "\n".join(lines + [_wrapped(term, width, "") for term in theses.terms_of_theses(report)])


def _group(report: Report, group: theses.Group, width: int) -> str:
    title = [printable(f"── {group.title}")] if group.title else []
    terms = [_wrapped(term, width, "  ") for term in theses.terms_of(report, group.results)]
    return "\n".join([*title, *terms, table(wording.claims_table(report, group.results), width)])


def _summary(report: Report) -> list[str]:
    claims = f"{wording.tally(report)} ({wording.setting(report)})"
    if report.theses:
        return [f"Theses: {theses.tally(report)}.", f"Claims: {claims}", *wording.cautions(report)]
    return [claims, *wording.cautions(report)]


def _wrapped(text: str, width: int, indent: str) -> str:
    """Ids and options are not split, so that they can be copied."""
    return textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )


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
