"""Choosing a report's figures and the rows that each is drawn from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from mechkit.report import wording
from mechkit.report.figures.catalogue import KINDS, SERIES, Kind
from mechkit.report.schema import ALL, Report, Result, Rows
from mechkit.store.digest import digest

MOST_SERIES = 12
_HEADLINES = ("framing.it-shift-positive", "framing.alignment-peak-size", "steering.beats-zero-shot")
_PAPERS = ("framing.", "steering.", "controls.")
_CLAIMS_ABOUT_THE_BASE = ("framing.lens-pt-flat", "framing.pt-not-causal", "steering.instruct-helps")


@dataclass(frozen=True)
class Sheet:
    """All that a drawing depends on, and so its cache key. Rows name their `subject` as it is shown."""

    title: str
    subtitle: str
    rows: Rows
    beside: dict[str, Rows] = field(default_factory=dict)
    protocol: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    kind: Kind
    file: str
    sheet: Sheet
    subjects: tuple[str, ...]
    claim: str | None = None
    """The one claim that a series follows."""

    def illustrates(self, result: Result, base: str | None) -> bool:
        if self.claim:
            return result.id == self.claim
        about = {result.subject, base} if result.id in _CLAIMS_ABOUT_THE_BASE else {result.subject}
        if result.subject != ALL and about.isdisjoint(self.subjects):
            return False
        if any(fnmatchcase(result.id, pattern) for pattern in self.kind.claims.split()):
            return True
        return not result.id.startswith(_PAPERS) and self.kind.table in result.tables


def plans(report: Report) -> list[Plan]:
    names = wording.subject_names(report)
    return [*_series(report, names), *(plan for kind in KINDS for plan in _of_kind(report, kind, names))]


def _of_kind(report: Report, kind: Kind, names: dict[str, str]) -> Iterator[Plan]:
    rows = {name: _usable(report.rows(kind.table, name), kind, shown) for name, shown in names.items()}
    for group in _groups(report, kind, [name for name in names if rows[name]]):
        beside = {table: found for table in kind.beside.split() if (found := report.rows(table, group[-1]))}
        if kind.name == "sentiment" and not beside:
            continue
        choices = ("threshold", "aggregate") if kind.name == "quadrants" else ()
        shown = " and ".join(names[name] for name in group) if len(group) < 3 else f"{len(group)} checkpoints"
        sheet = Sheet(
            kind.title,
            f"{shown}, as printed in the paper" if report.run.published else shown,
            [row for name in group for row in rows[name]],
            beside,
            {choice: value for choice, value in report.run.protocol.items() if choice in choices},
        )
        suffix = "" if kind.scope == "all" else f"-{_slug(group[-1], names)}"
        yield Plan(kind, f"{kind.name}{suffix}.svg", sheet, tuple(group))


def _usable(rows: Rows, kind: Kind, subject: str) -> Rows:
    needs, some_of = kind.needs.split(), kind.some_of.split()
    columns = [*needs, *some_of, *kind.optional.split()]
    return [
        {"subject": subject} | {column: row.get(column) for column in columns}
        for row in rows
        if all(row.get(column) is not None for column in needs)
        and (not some_of or any(row.get(column) is not None for column in some_of))
    ]


def _groups(report: Report, kind: Kind, measured: list[str]) -> list[list[str]]:
    if kind.scope == "all":
        return [measured] if measured else []
    bases = {s.name: s.base for s in report.run.subjects if s.name in measured and s.base in measured}
    if kind.scope == "each":
        return [[name] for name in measured]
    return [
        [base, name] if (base := bases.get(name)) else [name]
        for name in measured
        if name in bases or name not in bases.values()
    ]


def _series(report: Report, names: dict[str, str]) -> Iterator[Plan]:
    """Only some claims get one, as a hundred would take longer to draw than a warm run may last."""
    audited = [s.name for s in report.run.subjects if s.role == "audited" and not report.run.published]
    valued = {(r.id, r.subject): r for r in report.claims if r.value is not None}
    ids = dict.fromkeys(result.id for result in report.claims)
    along = {id: [valued[id, name] for name in audited if (id, name) in valued] for id in ids}

    def priority(id: str) -> tuple[bool, bool]:
        return id.startswith(_PAPERS) and id not in _HEADLINES, len({r.verdict for r in along[id]}) == 1

    for id in sorted((id for id in ids if len(along[id]) > 1), key=priority)[:MOST_SERIES]:
        rows: Rows = [{"subject": names[name]} for name in audited]
        for r in along[id]:
            bounds = r.checks[0].bounds if r.checks else []
            found = {"value": r.value, "interval": r.interval, "verdict": r.verdict, "bounds": bounds}
            rows[audited.index(r.subject)] |= found
        file = f"{SERIES.name}-{_slug(id, {id: id for id in ids})}.svg"
        yield Plan(SERIES, file, Sheet(id, along[id][0].rule, rows), tuple(audited), id)


def _slug(name: str, shown: dict[str, str]) -> str:
    """Safe as part of a file's name, and unlike the others' even where case is ignored."""
    text = shown[name]
    plain = re.sub(r"[^A-Za-z0-9_.]+", "-", text)[-60:]
    unique = plain == text and [other.lower() for other in shown.values()].count(text.lower()) == 1
    return plain if unique else f"{plain.strip('-')}-{digest(name)[:8]}"
