"""From a test's outcome to a verdict, and from the verdict and the baseline back to pytest's outcome."""

import functools
import re
import shutil
import textwrap
from collections.abc import Generator

import pytest
from _pytest.runner import runtestprotocol
from pydantic import BaseModel

from mechkit.errors import MechkitError, NotApplicable
from mechkit.plugin.gates import Gates
from mechkit.plugin.items import CASE, ROW, UNSEEN, involved
from mechkit.plugin.run import Run
from mechkit.plugin.trial import Trial
from mechkit.progress import printable, wrapped
from mechkit.report import wording
from mechkit.verdicts.records import Change, Result, Rows, RunInfo, Verdict
from mechkit.verdicts.regression import Guard
from mechkit.verdicts.row import filled
from mechkit.verdicts.rule import Evidence, RuleNotMet, encodable


class Message(BaseModel):
    """Travels as one JSON string on a test report, since xdist carries built-in types only."""

    result: Result
    run: RunInfo
    variation: str | None = None
    tables: list[tuple[str, dict[str, Rows]]] = []
    explained: bool = True
    """False for an unforeseen exception, whose traceback is worth printing."""


_TRIAL = pytest.StashKey[Trial]()


class Judging:
    def __init__(self, config: pytest.Config, run: Run, gates: Gates) -> None:
        self._config, self._run, self._gates = config, run, gates
        self._sent_tables: set[tuple[str, str, frozenset[str]]] = set()

    def begin(self, item: pytest.Item) -> Trial:
        claim_id = item.stash[ROW].id if ROW in item.stash else None
        trial = item.stash[_TRIAL] = Trial(self._run, item.stash[CASE], claim_id)
        case = item.stash[CASE]
        if self._run.runs_models:
            self._run.preflight.require(case.targets if case.out_of_scope else involved(item))
        if case.out_of_scope:
            raise NotApplicable(case.out_of_scope)
        passage = self._gates.passage(item, case.targets)
        if passage.error:
            raise MechkitError(passage.error)
        trial._unmet, trial._targets = passage.unmet, tuple(passage.passing)
        if not passage.passing:
            raise NotApplicable(passage.reasons[0])
        trial._evidence.notes += passage.notes
        return trial

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """Gates come first in the order, but another worker may have had them, or a plugin moved them."""
        for gate in self._gates.before(item) if CASE in item.stash else ():
            if not self._gates.is_judged(gate):
                judge_unseen(gate, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo.value if call.excinfo else None
        verdict, reason = _verdict(error, call.when)
        reason = reason and encodable(reason)
        explained = verdict != "error" or isinstance(error, MechkitError)
        if CASE in item.stash and error and explained and (ROW in item.stash or verdict == "n/a"):
            # Formatting a traceback that nobody will see takes a tenth of a second for each claim.
            call.excinfo = None
        report = yield
        if CASE not in item.stash or (error is None and call.when != "call"):
            return report
        if ROW not in item.stash:
            if verdict == "n/a":
                _skip(report, item, reason)
            return report

        trial = item.stash.get(_TRIAL, None) or Trial(self._run, item.stash[CASE])
        result = filled(item.stash[ROW], trial._evidence, verdict, reason)
        result.unmet = trial._unmet
        if trial._case.pooled:
            result.pool = [target.name for target in trial._targets]
        if isinstance(error, NotApplicable):
            result.settled_by = error.settled_by and encodable(str(error.settled_by))
        self._gates.record(item, result)
        if UNSEEN in item.stash:
            return report
        message = Message(
            result=result, run=self._run.info(), variation=trial._case.variation, explained=explained
        )
        vars(report).pop("wasxfail", None)  # An xfail mark must not swallow an error.
        if trial._case.variation is None:
            message.tables = self._unsent(trial._evidence)
            self._set_outcome(report, item, result, explained)
            properties = {"claim": result.id, "subject": result.subject, "verdict": result.verdict}
            item.user_properties += [*properties.items(), ("value", result.value), ("rule", result.rule)]
            report.user_properties = list(item.user_properties)
        elif call.when == "setup":
            _skip(report, item, reason)
        else:
            report.outcome, report.longrepr = "passed", None  # A stress result never changes the exit code.
        vars(report)["mechkit"] = message.model_dump_json()
        vars(report)["mechkit_status"] = "stressed" if trial._case.variation else result.verdict
        return report

    @functools.cached_property
    def _guard(self) -> Guard | None:
        if self._run.runs_models and self._run.baseline:
            self._run.preflight.check()  # It finds the weights, on which the default guard depends.
        return self._run.guard(self._run.info())

    def _set_outcome(
        self, report: pytest.TestReport, item: pytest.Item, result: Result, explained: bool
    ) -> None:
        recording = bool(self._run.settings.save or self._run.merged)
        change = self._guard.judge(result) if self._guard else None
        fails = result.verdict == "fails" and not recording and not result.only_as_gate
        red = bool(change and change.red and not self._run.merged) if self._guard else fails
        if result.verdict == "error":
            report.outcome = "failed"
            report.longrepr = printable(result.reason or "") if explained else report.longrepr
        elif red:
            report.outcome, report.longrepr = "failed", _failure_text(result, change)
        elif result.verdict == "n/a":
            _skip(report, item, result.reason)
        elif result.verdict == "fails":
            report.outcome, report.longrepr = "skipped", _failure_text(result, None)
            unguarded = "recorded as failing" if recording else "it ran only as a gate"
            report.wasxfail = change.kind if change else "as in the baseline" if self._guard else unguarded
        else:
            report.outcome, report.longrepr = "passed", None

    def _unsent(self, evidence: Evidence) -> list[tuple[str, dict[str, Rows]]]:
        fresh = []
        for subject, tables in evidence.tables:
            for name, rows in tables.items():
                if (key := (subject, name, frozenset(rows[0] if rows else ()))) not in self._sent_tables:
                    self._sent_tables.add(key)
                    fresh.append((subject, {name: rows}))
        return fresh


def judge_unseen(gate: pytest.Item, before: pytest.Item | None) -> None:
    gate.session._setupstate.teardown_exact(gate)
    gate.stash[UNSEEN] = True
    try:
        runtestprotocol(gate, log=False, nextitem=before)
    finally:
        del gate.stash[UNSEEN]


def _verdict(error: BaseException | None, phase: str) -> tuple[Verdict, str | None]:
    if error is None:
        return "holds", None
    if isinstance(error, NotApplicable | pytest.skip.Exception):
        return "n/a", str(error)
    if isinstance(error, RuleNotMet | MechkitError):
        return "fails" if isinstance(error, RuleNotMet) else "error", str(error)
    # The first line only: the rest of a failed assert may be pages of tensors.
    first_line = textwrap.shorten(str(error).partition("\n")[0], 200)
    if phase == "call" and isinstance(error, AssertionError | pytest.fail.Exception):
        if re.search(r"^assert .*(?<![\w'\"])nan(?![\w'\"])", str(error), re.MULTILINE):
            return "error", f"an assert met NaN, so there is no verdict ({first_line})"
        return "fails", first_line or "an assert failed"
    return "error", f"{type(error).__name__}: {first_line}"


def _failure_text(result: Result, change: Change | None) -> str:
    lines = [
        f"{result.id}: {result.verdict} on {result.subject}: {result.reason or wording.measured(result)}"
    ]
    if result.verdict == "fails" and result.rule:
        lines.append(
            f"rule: {result.rule}" + (f" (published: {result.published})" if result.published else "")
        )
    if change and change.old_verdict:
        _, _, _, old, new, tolerance = wording.changes_table([change]).rows[0]
        lines.append(f"baseline: {old}; now: {new}; tolerance: {tolerance}")
    return "\n".join(wrapped(line, shutil.get_terminal_size().columns) for line in lines)


def _skip(report: pytest.TestReport, item: pytest.Item, reason: str | None) -> None:
    report.outcome, report.longrepr = (
        "skipped",
        (str(item.path), (item.location[1] or 0) + 1, printable(f"Skipped: {reason}")),
    )
