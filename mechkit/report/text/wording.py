"""The phrases and small tables that the terminal, the Markdown and the HTML report share."""

import itertools
import shlex
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from mechkit.verdicts.phrases import (
    counted,
    duplicates,
    held_fixed,
    listed,
    measured,
    number,
    short_names,
    too_small,
    with_interval,
)
from mechkit.verdicts.records import VERDICTS, Report, Result, SubjectInfo

_MOST_NOTES = 8
_LONGEST_END = 120


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]

    def without_empty_columns(self, *, after: int) -> "Table":
        shown = [n for n in range(len(self.headers)) if n < after or any(row[n] for row in self.rows)]
        return Table([self.headers[n] for n in shown], [[row[n] for n in shown] for row in self.rows])


def verdict(result: Result) -> str:
    remarks = (["marginal"] if result.marginal else []) + ([result.robustness] if result.robustness else [])
    return ", ".join([result.verdict, *remarks])


def tally(report: Report) -> str:
    words = {"holds": "hold", "fails": "fail", "n/a": "n/a", "error": "in error"}
    counts = [f"{report.count(v)} {words[v]}" for v in VERDICTS if report.count(v) or v in ("holds", "fails")]
    if any(result.stress for result in report.claims):
        counts.append(f"{sum(result.robustness == 'fragile' for result in report.claims)} fragile")
    return ", ".join(counts)


def setting(report: Report) -> str:
    run = report.run
    if run.published:
        return "the papers' printed figures; no model was run"
    varied = [
        word.removeprefix("--claims-vary=") for word in run.command if word.startswith("--claims-vary=")
    ]
    data = [f"{kind} data: {info.name}" for kind, info in run.data.items()]
    stored = list(dict.fromkeys(subject.stored_dtype for subject in run.subjects if subject.stored_dtype))
    dtype = f"{run.dtype}, stored in {listed(stored)}" if set(stored) - {run.dtype} else run.dtype
    return "; ".join([f"{run.profile} profile", f"{run.device}, {dtype}", *data, *varied])


def cautions(report: Report, *, brief: bool = False) -> list[str]:
    """What a reader must know before reading any verdict."""
    found = []
    if report.run.partial:
        found.append(
            "PARTIAL: the run stopped early, and claims are missing. Run it again to resume from the cache."
        )
    found += cautions_of_claims(report)
    if report.run.stand_in:
        green = ' Green means "as in the baseline", not "the papers are right".'
        found.append(
            "The default model is a small stand-in, not one of the papers' checkpoints, "
            f"and many claims fail on it.{green if report.run.comparison else ''}"
        )
    if report.run.ungated:
        found.append("UNGATED: claims were judged even where the effect that they describe is absent.")
    if raw := [s.name for s in report.run.subjects if s.role == "audited" and s.has_chat_template is False]:
        found.append(
            f"RAW TEXT was given to {', '.join(raw)}, where no chat template was found. "
            "If a model is tuned for chat, save its template beside the weights as chat_template.jinja."
        )
    notes = run_notes(report)[: _MOST_NOTES if brief else None]
    found += report.run.left_out + notes
    if more := len(report.run.notes) - len(notes):
        found.append(f"-v and the report give {counted(more, 'more such note')}.")
    found += too_small(report.run.profile, report.run.too_small, brief=brief)
    weights = {subject.name: subject.weights for subject in report.run.subjects}
    found += [f"{same} are the same model." for same in duplicates(weights, report.run.against)]
    found += [f"This run used {data.part}." for data in report.run.data.values() if data.part]
    varied = {variation.partition("=")[0] for result in report.claims for variation in result.stress}
    if varied and varied < set(report.run.protocol):
        found.append(f'"Robust" covers only the choices that were varied: {", ".join(sorted(varied))}.')
    return found


def cautions_of_claims(report: Report) -> list[str]:
    names, found = subject_names(report), dict[str, dict[str, None]]()
    for result in report.claims:
        for text in result.cautions:
            found.setdefault(text, {})[names[result.subject]] = None
    return [f"{listed(list(on))}: {text}" for text, on in found.items()]


def run_notes(report: Report) -> list[str]:
    """Those that begin with a checkpoint's name come last, in the checkpoints' order."""
    starts = [f"{subject.name} " for subject in report.run.subjects]

    def place(note: str) -> int:
        return next((n for n, start in enumerate(starts) if note.startswith(start)), -1)

    return sorted(report.run.notes, key=place)


def prompt_end(subject: SubjectInfo) -> str:
    """In quotes, so that white space shows."""
    if subject.prompt_end is not None:
        return f'"{"…" * (len(subject.prompt_end) > _LONGEST_END)}{subject.prompt_end[-_LONGEST_END:]}"'
    return {True: "unusable template", False: "no template", None: ""}[subject.has_chat_template]


def subjects_table(report: Report) -> Table:
    rows = [
        [s.name, s.role, s.base or "", (s.weights or "")[:12], prompt_end(s), s.engine_path or ""]
        for s in report.run.subjects
    ]
    headers = ["checkpoint", "role", "base", "weights", "a chat prompt ends in", "engine path"]
    return Table(headers, rows).without_empty_columns(after=4)


def how_run(report: Report) -> list[str]:
    """Each prompt's end and each path once, with the checkpoints that have it."""
    names, subjects = subject_names(report), report.run.subjects
    facts = [(f"A chat prompt ends in {prompt_end(s)}", s) for s in subjects if s.prompt_end is not None]
    facts += [(f"Engine path: {s.engine_path}", s) for s in subjects if s.engine_path]
    return [
        f"{fact} ({', '.join(names[s.name] for own, s in facts if own == fact)})"
        for fact in dict.fromkeys(fact for fact, _ in facts)
    ]


def subject_names(report: Report) -> dict[str, str]:
    return short_names(
        [*(s.name for s in report.run.subjects), *(result.subject for result in report.claims)]
    )


def rerun_command(report: Report, result: Result) -> str:
    return shlex.join([*report.run.command, "-k", result.id.partition("[")[0]])


def deciding(result: Result) -> str:
    """The check that fails or is in doubt, where that is not the one behind the claim's value."""
    checks = [c for c in result.checks[1:] if not c.holds or (c.marginal and result.marginal)]
    return (
        f"{checks[-1].label or 'also'} {with_interval(checks[-1].value, checks[-1].interval)}"
        if checks
        else ""
    )


def claims_table(report: Report, results: Iterable[Result]) -> Table:
    names, rows = subject_names(report), []
    for result in results:
        shown = measured(result) + held_fixed(result)
        if result.reason and (result.verdict != "fails" or not shown):
            shown = f"{shown} ({result.reason})" if shown else result.reason
        elif check := deciding(result):
            shown += f"; {check}"
        row = [result.id, names[result.subject], verdict(result), shown, result.rule, result.published or ""]
        rows.append([*row, result.statement])
    return Table(["claim", "checkpoint", "verdict", "measured", "rule", "published", "statement"], rows)


def fragile_table(report: Report) -> Table:
    names = subject_names(report)
    rows = [
        [result.id, names[result.subject], f"{result.verdict} {number(result.value)}".strip(), flips(result)]
        for result in report.claims
        if result.robustness == "fragile"
    ]
    return Table(["fragile claim", "checkpoint", "by default", "flipped by"], rows)


def flips(result: Result) -> str:
    return "; ".join(
        f"{variation} ({number(run.value) or run.verdict})" for variation, run in result.flips().items()
    )


def series(report: Report) -> list[list[str]]:
    """The audited checkpoints of each training run, after the one that they are held against.

    Those that belong to no run are shown together, or with the only run there is.
    """
    if report.run.published or report.count("error") == len(report.claims):
        return []
    old = report.run.against
    audited = [s for s in report.run.subjects if s.role == "audited" and s.name != old]
    runs = [run for run, count in Counter(s.series for s in audited if s.series).items() if count > 1]
    found: dict[str | None, list[str]] = {}
    for subject in audited:
        run = subject.series if len(runs) > 1 and subject.series in runs else None
        found.setdefault(run, [old] if old else []).append(subject.name)
    return list(found.values())


def in_series(report: Report) -> list[str]:
    return list(dict.fromkeys(name for each in series(report) for name in each))


def steps(series: Iterable[list[str]], present: Container[str]) -> list[tuple[str, str]]:
    """Each checkpoint that is `present`, after the one before it in its series."""
    return [pair for each in series for pair in itertools.pairwise(n for n in each if n in present)]


def by_claim(results: Iterable[Result]) -> dict[str, dict[str, Result]]:
    """By id and subject."""
    found: dict[str, dict[str, Result]] = {}
    for result in results:
        found.setdefault(result.id, {})[result.subject] = result
    return found


def series_table(report: Report) -> Table:
    """Each claim across the audited checkpoints, in the order given. Empty for fewer than two."""
    runs, audited, names, rows = series(report), in_series(report), subject_names(report), []
    for claim, own in by_claim(report.claims).items():
        if pairs := steps(runs, own):
            turns = [names[b] for a, b in pairs if own[a].verdict != own[b].verdict]
            cells = [f"{r.verdict} {number(r.value)}".strip() if r else "" for r in map(own.get, audited)]
            rows.append([claim, *cells, ", ".join(turns)])
    return Table(["claim", *(names[name] for name in audited), "verdict changes at"], rows)


def errors(report: Report) -> list[str]:
    """Each cause once, after the claims that met it: by name if they are few."""
    names, met = subject_names(report), dict[str, list[str]]()
    for row in report.claims:
        if row.verdict == "error":
            met.setdefault(row.reason or "unknown cause", []).append(f"{row.id} on {names[row.subject]}")
    return [f"{counted(len(own), 'claim') if own[3:] else ', '.join(own)}: {why}" for why, own in met.items()]


def notes(report: Report) -> dict[str, list[str]]:
    """Each distinct note, with the claims that carry it."""
    found: dict[str, dict[str, None]] = {}
    for result in report.claims:
        for note in result.notes:
            found.setdefault(note, {})[result.id] = None
    return {note: list(claims) for note, claims in found.items()}
