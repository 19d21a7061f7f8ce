"""The answer in one paragraph: what broke, when, by how much, and which weights did it."""

import statistics
from collections.abc import Mapping
from typing import Any

from mechkit.report.text import comparison
from mechkit.report.text.wording import cautions_of_claims, subject_names
from mechkit.verdicts.guard import blame
from mechkit.verdicts.phrases import counted, listed, number, options_of
from mechkit.verdicts.records import ALL, Change, Comparison, Effect, Report, Rows

_MOST_IN_A_PARAGRAPH = _FEW_PARTS = 3
_MOST = 0.8
"""A share of a loss that counts as its repair."""
_WORTH_TELLING = 0.01
_MEANINGS = {
    "embed": "the embeddings",
    "attn": "the attention of block {}",
    "mlp": "the MLP of block {}",
    "final": "the last norm, and the output layer unless it is tied",
}


def paragraph(report: Report) -> str:
    """Empty without a comparison. Of many regressions it tells the largest, and `each_claim` the others."""
    return " ".join(passages(report))


def passages(report: Report) -> list[str]:
    """The paragraph in pieces: one for each regression that it tells, and one for the rest."""
    if not (compared := report.run.comparison):
        return []
    cautions = [f"A caution on {each}" for each in cautions_of_claims(report)]
    if not compared.red:
        return [_green(compared, partial=report.run.partial), *cautions]
    own, behind = _regressions(report)
    is_long = len(own) > _MOST_IN_A_PARAGRAPH
    told = [_claim(report, changes) for changes in (own[:1] if is_long else own)]
    sentences = [*told[:1], *(f"Also, {each}" for each in told[1:])]
    if is_long:
        others = list(dict.fromkeys(changes[0].id for changes in own[1:]))
        sentences.append(f"That is the largest of {len(own)} regressions; the rest are of {listed(others)}.")
    for gate, ids in behind.items():
        sentences.append(f"Without {gate}, {listed(ids)} can no longer be judged.")
    if errors := _errors(report):
        sentences.append(f"{'There is an' if sentences else 'an'} error in {errors}")
    sentences += cautions
    if any(changes[0].interval for changes in (own[:1] if is_long else own)):
        sentences.append("Brackets hold 95% intervals.")
    rest = " ".join([*sentences[len(told) :], *_how_to_blame(report, own)])
    first, *later = [*filter(None, [*sentences[: len(told)], rest])] or [""]
    return [f"RED: {first}".strip(), *later]


def each_claim(report: Report) -> list[str]:
    """A line for each regression, the largest first, if they are too many for the paragraph."""
    own, _ = _regressions(report)
    return [f"RED: {_claim(report, changes)}" for changes in own if len(own) > _MOST_IN_A_PARAGRAPH]


def _regressions(report: Report) -> tuple[list[list[Change]], dict[str, list[str]]]:
    """Those of their own, and by its gate each claim that is red only as that gate is."""
    found, own, behind = blame.regressions(report), [], dict[str, list[str]]()
    for changes in found:
        gate = blame.shut_gate(report, changes[0])
        if gate and any(other[0].id.partition("[")[0] == gate for other in found):
            behind[gate] = list(dict.fromkeys([*behind.get(gate, []), changes[0].id]))
        else:
            own.append(changes)
    return own, behind


def _errors(report: Report) -> str:
    """On the first checkpoint that has any, with the first one's cause: training may have diverged there."""
    names, order = _names(report), [subject.name for subject in report.run.subjects]
    rows = sorted(
        (row for row in report.claims if row.verdict == "error"),
        key=lambda row: order.index(row.subject) if row.subject in order else len(order),
    )
    if not rows:
        return ""
    first, *others = dict.fromkeys(row.subject for row in rows)
    own = [row for row in rows if row.subject == first]
    text = f"{listed([row.id for row in own])} on {names[first]}"
    if sound := _neighbours(report, first)[0]:
        text += f", the next checkpoint after {names[sound]}"
    if cause := (own[0].reason or "").partition("\n")[0].rstrip("."):
        text += f": {cause}" if len({row.reason for row in own}) == 1 else f", the first being: {cause}"
    return f"{text}." + (f" There are more on {listed([names[x] for x in others])}." if others else "")


def _neighbours(report: Report, name: str) -> tuple[str | None, str | None]:
    """The checkpoints before and after it in its series."""
    own = next((subject.series for subject in report.run.subjects if subject.name == name), None)
    series = [s.name for s in report.run.subjects if own and s.series == own and s.role == "audited"]
    padded, place = [None, *series, None], series.index(name) if name in series else None
    return (None, None) if place is None else (padded[place], padded[place + 2])


def _held(report: Report, change: Change, subject: str | None) -> str | None:
    """A sentence's end, if the claim holds on that checkpoint."""
    for row in report.claims:
        if (row.id, row.subject, row.verdict) == (change.id, subject, "holds"):
            return "." if row.value is None or change.quantity else f", at {number(row.value)}."
    return None


def _names(report: Report) -> dict[str, str]:
    assert report.run.comparison
    return comparison.names_in(report.run.comparison, subject_names(report))


def _claim(report: Report, changes: list[Change]) -> str:
    assert report.run.comparison
    names, first, last = _names(report), changes[0], changes[-1]
    claim = f"{first.id} ({first.statement.rstrip('.')})" if first.statement else first.id
    now = names[first.subject]
    where = "across checkpoints" if first.subject == ALL else f"on {now}"
    if first.since not in (None, first.subject):
        where = f"between {names[str(first.since)]} and {now}"
    if first.kind == "vanished":
        return f"{claim} has vanished {where}; {report.run.comparison.baseline} has it."
    verb = {"new": "is new, and fails", "value": "moved"}.get(comparison.kind(first), "broke")
    text = f"{claim} {verb} {where}: {comparison.movement(first)}."
    before, after = _neighbours(report, first.subject)[0], _neighbours(report, last.subject)[1]
    if before != first.since and (held := _held(report, first, before)):
        text += f" It was not yet red on {names[str(before)]}{held}"
    sentences = [text, *_blame(report, blame.to_blame(changes), names)]
    if last.subject != first.subject and last.new_value is not None:
        sentences.append(f"On {names[last.subject]} the value is {number(last.new_value)}.")
    if held := _held(report, first, after):
        sentences.append(f"It is no longer red on {names[str(after)]}{held}")
    return " ".join(sentences)


def _blame(report: Report, change: Change, names: Mapping[str, str]) -> list[str]:
    if change.unblamed:
        return [f"Its weights could not be blamed: {change.unblamed.rstrip('.')}."]
    alone, together = (blame.rows_of(report, table, change) for table in (blame.ALONE, blame.TOGETHER))
    if not (alone and together):
        return []
    old, (*some, whole) = names.get(alone[0]["against"], alone[0]["against"]), together
    elsewhere = "the configuration, the tokenizer, the chat template, the generation settings or added tokens"
    if not whole["count"]:
        return [f"No weight differs from {old}'s, so the cause lies in {elsewhere}."]
    if not (ranked := blame.leading(alone)) or whole["restored"] is None:
        reason = next(row["reason"] for row in (whole, *alone) if row["reason"])
        return [f"With weights put back from {old} it could not be measured: {reason.rstrip('.')}."]
    if whole["restored"] < _MOST and ranked[0]["restored"] < _MOST:
        return [
            f"Putting back all of {old}'s weights restores only {_share(whole)} of what was lost, "
            f"so the rest lies in {elsewhere}."
        ]
    found = _parts(ranked, [*some, whole], old)
    if unmeasured := [row["part"] for row in alone if row["restored"] is None]:
        return [found, f"With {listed(unmeasured)} put back it could not be measured."]
    return [found]


def _parts(ranked: Rows, together: Rows, old: str) -> str:
    """`together` ends with every part that changed. One of its rows restores most of the loss."""
    best, start = ranked[0], f"Putting {old}'s weights back into"
    if best["restored"] >= _MOST:
        text = f"{start} {_part(best)} alone restores {_share(best, interval=True)} of what was lost"
        if others := [row["part"] for row in ranked[1:] if row["restored"] >= _MOST]:
            return f"{text}; {listed(others)} would {'each ' * (len(others) > 1)}restore most of it too."
        return text + ("; no other part has changed." if together[-1]["count"] == 1 else ".")
    enough = next(row for row in together if (row["restored"] or 0) >= _MOST)
    if enough["count"] <= _FEW_PARTS:
        parts = listed([_part(row) for row in ranked[: enough["count"]]])
        return (
            f"{start} {parts} together restores {_share(enough, interval=True)} of what was lost; "
            f"the best alone, {best['part']}, restores {_share(best)}."
        )
    few = [
        f"the best {row['count']} together ({row['parts']}) restore {_share(row)}, "
        for row in together
        if row["count"] == _FEW_PARTS and row["restored"] is not None
    ]
    many = "all {} that changed" if enough["parts"] == blame.ALL_PARTS else "the best {}"
    return (
        f"The damage is spread over many parts. {start} the best single part, {_part(best)}, restores "
        f"only {_share(best, interval=True)} of what was lost; {''.join(few)}"
        f"and {many.format(enough['count'])} restore {_share(enough)}."
    )


def _part(row: Mapping[str, Any]) -> str:
    kind, _, layer = row["part"].partition(".")
    return f"{row['part']} ({_MEANINGS[kind].format(layer)})"


def _share(row: Mapping[str, Any], *, interval: bool = False) -> str:
    value, low, high = (
        None if row[x] is None else f"{round(100 * row[x])}%" for x in ("restored", "low", "high")
    )
    return f"{value} [{low}, {high}]" if interval and low != high else str(value)


def _how_to_blame(report: Report, regressions: list[list[Change]]) -> list[str]:
    """Unless the run has done so, or no weights are in question."""
    changes = [blame.to_blame(each) for each in regressions]
    if report.run.partial or any(c.unblamed or blame.rows_of(report, blame.ALONE, c) for c in changes):
        return []
    blamed = {c.subject for c in changes if c.kind in ("value", "verdict") and not c.by_values}
    if not blamed:
        return []
    if held := [s for s in report.run.subjects if s.in_memory and s.name in {*blamed, report.run.against}]:
        if any(s.series for s in held):  # The weights of its earlier steps are gone.
            how = "run mechkit audit NEW --against OLD --blame on two saved checkpoints"
        else:
            how = (
                f"call mechkit.audit again with {'' if report.run.against else 'against=OLD and '}blame=True"
            )
        return [f"To learn which weights did it, {how}."]
    options = f"{'' if report.run.against else '--claims-against=OLD-CHECKPOINT '}--claims-blame"
    return [
        f"To learn which weights did it, run the audit again with {options_of(report.run.command, options)}."
    ]


def _green(compared: Comparison, *, partial: bool) -> str:
    text = f"No regression{' so far' * partial} against {compared.baseline}"
    if compared.guarded is None:
        return f"{text}."
    if not compared.guarded:
        return f"{text}, but no claim was guarded: none that held there could be compared."
    text += f": nothing broke, with {counted(compared.guarded, 'claim')} guarded."
    if not compared.effects:
        return text
    if clear := [effect for effect in compared.effects if _clear_loss(effect) >= _WORTH_TELLING]:
        most = max(clear, key=_clear_loss)
        text += (
            f" The largest clear loss, too small to count, is {_percent(_clear_loss(most))} of the effect of "
            f"{most.id}: {number(most.old)} → {number(most.new)}."
        )
    usual = statistics.median(effect.least_counted for effect in compared.effects)
    weakest = max(compared.effects, key=lambda effect: effect.least_counted)
    text += f" It could have missed a loss of {_percent(usual)} of an effect"
    if _percent(usual) != _percent(weakest.least_counted):
        text += f", and at worst of {_percent(weakest.least_counted)} ({weakest.id})"
    return f"{text}. An effect is how far a claim's value lies from its null, such as chance."


def _clear_loss(effect: Effect) -> float:
    """As a share of the old effect; 0 where the interval allows no loss."""
    is_clear = effect.interval and max(map(effect.relative, effect.interval)) < 0
    return -effect.moved if is_clear else 0


def _percent(share: float) -> str:
    return "100%" if share >= 1 else f"{share:.0%}" if share >= 0.01 else f"{share:.1%}"
