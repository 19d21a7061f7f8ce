"""The phrases and small tables that the terminal, the Markdown and the HTML report share."""

import itertools
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from mechkit.verdicts.phrases import counted, measured, number, short_names, with_interval
from mechkit.verdicts.records import VERDICTS, Change, Comparison, Report, Result, SubjectInfo

_LONGEST_END = 120


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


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
    return "; ".join([f"{run.profile} profile", f"{run.device}, {run.dtype}", *data, *varied])


def cautions(report: Report) -> list[str]:
    """What a reader must know before reading any verdict."""
    found = []
    if report.run.partial:
        found.append(
            "PARTIAL: the run stopped early, and claims are missing. Run it again to resume from the cache."
        )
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
            f"RAW TEXT was given to {', '.join(raw)}, for want of a chat template. "
            "If a model is tuned for chat, save its template beside the weights as chat_template.jinja."
        )
    found += [f"This run used {data.part}." for data in report.run.data.values() if data.part]
    varied = {variation.partition("=")[0] for result in report.claims for variation in result.stress}
    if varied and varied < set(report.run.protocol):
        found.append(f'"Robust" covers only the choices that were varied: {", ".join(sorted(varied))}.')
    return found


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
    shown = [n for n in range(len(headers)) if n < 4 or any(row[n] for row in rows)]
    return Table([headers[n] for n in shown], [[row[n] for n in shown] for row in rows])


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
        shown = measured(result)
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


def series(report: Report) -> list[str]:
    audited = [subject.name for subject in report.run.subjects if subject.role == "audited"]
    return [] if report.run.published or report.count("error") == len(report.claims) else audited


def series_table(report: Report) -> Table:
    """Each claim across the audited checkpoints, in the order given. Empty for fewer than two."""
    audited = series(report)
    names, by_key = subject_names(report), {(r.id, r.subject): r for r in report.claims}
    rows = []
    for claim in dict.fromkeys(result.id for result in report.claims):
        results = [by_key.get((claim, name)) for name in audited]
        present = [result for result in results if result]
        if len(present) > 1:
            turns = [names[b.subject] for a, b in itertools.pairwise(present) if a.verdict != b.verdict]
            cells = [f"{r.verdict} {number(r.value)}".strip() if r else "" for r in results]
            rows.append([claim, *cells, ", ".join(turns)])
    return Table(["claim", *(names[name] for name in audited), "verdict changes at"], rows)


def comparison_headline(comparison: Comparison) -> str:
    red = sum(change.red for change in comparison.changes)
    changes = counted(len(comparison.changes), "change")
    if red:
        state = f"RED: {red} of {changes} counted"
    else:
        state = f"green; {changes} not counted" if comparison.changes else "green; nothing moved"
    guard = str(comparison.guard)
    if comparison.by_verdicts:
        guard += f"; verdicts for {', '.join(short_names(comparison.by_verdicts).values())}"
    headline = f"Against the baseline {comparison.baseline} (guard: {guard}): {state}."
    if revised := sum(change.kind == "revised" for change in comparison.changes):
        headline += (
            f" {counted(revised, 'row')} cannot be guarded, as their claims were added or revised since;"
            " record the baseline again."
        )
    return headline


def changes_table(changes: Iterable[Change]) -> Table:
    ordered = sorted(changes, key=lambda change: not change.red)
    names = short_names(change.subject for change in ordered)

    def state(verdict: str | None, value: float | None) -> str:
        return f"{verdict or ''} {'' if value is None else f'{value:.5g}'}".strip()

    rows = [
        [
            c.id,
            names[c.subject],
            c.kind + (" (red)" if c.red else "") + (f": {c.quantity}" if c.quantity else ""),
            state(c.old_verdict, c.old_value),
            state(c.new_verdict, c.new_value),
            number(c.tolerance),
        ]
        for c in ordered
    ]
    return Table(["claim", "checkpoint", "change", "old", "new", "tolerance"], rows)


def errors_by_cause(report: Report) -> dict[str, int]:
    reasons = [result.reason or "unknown cause" for result in report.claims if result.verdict == "error"]
    return {reason: reasons.count(reason) for reason in reasons}


def errors(report: Report) -> list[str]:
    """Each cause once, after the claims that met it: by name if they are few."""
    names, lines = subject_names(report), []
    for cause, count in errors_by_cause(report).items():
        met = [r for r in report.claims if r.verdict == "error" and (r.reason or "unknown cause") == cause]
        named = ", ".join(f"{result.id} on {names[result.subject]}" for result in met)
        lines.append(f"{named if count <= 3 else counted(count, 'claim')}: {cause}")
    return lines


def notes(report: Report) -> dict[str, list[str]]:
    """Each distinct note, with the claims that carry it."""
    found: dict[str, dict[str, None]] = {}
    for result in report.claims:
        for note in result.notes:
            found.setdefault(note, {})[result.id] = None
    return {note: list(claims) for note, claims in found.items()}
