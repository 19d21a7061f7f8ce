"""From what one run of a claim left behind to its row."""

from mechkit.verdicts.records import JUDGED, Result, Verdict
from mechkit.verdicts.rule import Evidence


def filled(blank: Result, evidence: Evidence, verdict: Verdict, reason: str | None) -> Result:
    result = blank.model_copy(update={"verdict": verdict, "reason": reason})
    if verdict == "holds" and evidence.estimate and not evidence.checks:
        result.verdict, result.reason = (
            "error",
            "`expect(value)` checked nothing; add a rule, such as .at_least(1)",
        )
    elif verdict in JUDGED and evidence.withheld:
        result.verdict, result.reason = "n/a", evidence.withheld
    if (estimate := evidence.estimate) and result.verdict != "error":
        result.value, result.interval, result.n = estimate.value, estimate.interval, estimate.n
        result.checks, result.unit = list(evidence.checks), estimate.unit
    if result.verdict in JUDGED:
        # A claim that misses one check fails, however close the others were.
        missed = [number for number, check in enumerate(evidence.checks) if not check.holds]
        doubts = [evidence.doubts[n] for n in missed or evidence.doubts if n in evidence.doubts]
        result.marginal = bool(doubts)
        result.settled_by = max(doubts).in_words() if doubts else None
    result.rule = result.rule or "; ".join(
        f"{check.label or ''} {check.rule}".strip() for check in evidence.checks
    )
    result.notes = list(dict.fromkeys(evidence.notes))
    result.tables = sorted({name for _, tables in evidence.tables for name in tables})
    return result
