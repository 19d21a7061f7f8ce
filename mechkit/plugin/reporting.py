"""Gathering results into the report, where pytest prints: in the one process, or in xdist's controller."""

import shutil
from collections.abc import Generator
from typing import Any

import pytest

from mechkit import progress
from mechkit.errors import InputError, MechkitError
from mechkit.plugin.collection import Collection
from mechkit.plugin.items import UNSEEN
from mechkit.plugin.judging import Message
from mechkit.plugin.run import Run
from mechkit.plugin.status import Forecast, Status
from mechkit.report import terminal, wording
from mechkit.report.publish import publish
from mechkit.report.recording import updated
from mechkit.report.storage import baseline_flaw, load_report, save_baseline
from mechkit.report.tables import TableSet
from mechkit.verdicts.manifest import Manifest
from mechkit.verdicts.records import JUDGED, Report, Result, RunInfo, Stressed, ThesisResult
from mechkit.verdicts.standing import Settling, standings
from mechkit.verdicts.tolerance import names_claim

_MOST_FAILURES_IN_FULL = 3


class Reporting:
    def __init__(self, config: pytest.Config, run: Run, collection: Collection, status: Status) -> None:
        self._config, self._run, self._manifest = config, run, collection.manifest
        self._status, self._settling = status, Settling()
        self._results: dict[tuple[str, str], Result] = {}
        self._stress: dict[tuple[str, str], dict[str, Stressed]] = {}
        self._tables = TableSet()
        self._infos: dict[str, RunInfo] = {}
        self._with_traceback: dict[str | None, pytest.TestReport] = {}
        self._report: Report | None = None
        self._closing_lines: list[str] = []
        self._collected_all = True
        self._manifest_sent = self._is_controller = False
        self._is_worker = hasattr(config, "workerinput")
        if run.merged:
            self._results = {(result.id, result.subject): result for result in run.merged.claims}
            self._tables.add_all(run.merged.tables)
            self._infos["merged"] = run.merged.run.model_copy()

    def pytest_collection_finish(self) -> None:
        self._open_status()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if row := self._manifest.selected.get(nodeid):
            self._status.begin(row.subject.rstrip("/").rpartition("/")[2], row.id)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # xdist goes on without a file that it cannot import.
        self._collected_all &= not report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._is_worker and not self._manifest_sent and UNSEEN not in item.stash:
            # Not only at the end, which a worker may never reach.
            vars(report)["mechkit_manifest"] = self._manifest.model_dump_json()
            self._manifest_sent = True
        return report

    def receive(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        message = Message.model_validate_json(vars(report)["mechkit"])
        result, key = message.result, (message.result.id, message.result.subject)
        self._infos["merged" if self._run.merged else getattr(report, "worker_id", "main")] = message.run
        try:
            for subject, tables in message.tables:
                self._tables.add(subject, tables)
        except InputError as error:  # With the tables of another worker.
            result = result.model_copy(update={"verdict": "error", "reason": str(error)})
        if message.variation:
            stressed = Stressed(verdict=result.verdict, value=result.value, reason=result.reason)
            stressed.gate_unmet = bool(result.unmet) and not result.pool and not self._run.ungated
            self._stress.setdefault(key, {})[message.variation] = stressed
            return
        self._results[key] = result
        if not message.explained:
            self._with_traceback.setdefault(result.reason, report)
        names = wording.short_names(subject.name for subject in message.run.subjects)
        for thesis in self._settling.after(result, self._manifest, message.run, self._results):
            where = names.get(thesis.subject, "all checkpoints")
            self._status.settle(f"{thesis.standing.upper()} on {where}: {thesis.id}")

    def receive_forecast(self, text: str) -> None:
        if not self._is_worker:
            self._status.hear(Forecast.model_validate_json(text))

    def receive_manifest(self, text: str) -> None:
        if not self._is_worker:
            self._manifest, self._is_controller = Manifest.model_validate_json(text), True
            self._open_status()

    def _open_status(self) -> None:
        self._status.open(only_claims=self._manifest.only_claims)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        statuses = {"error": ("error", "E", "ERROR"), "stressed": ("stressed", "~", "STRESSED")}
        return statuses.get(getattr(report, "mechkit_status", ""))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker:
            vars(self._config)["workeroutput"]["mechkit"] = self._manifest.model_dump_json()
            return
        self._status.close()
        self._closing_lines += self._manifest.hints * self._is_controller  # It has collected nothing itself.
        if self._run.settings.plan or any(
            self._config.getoption(o, False) for o in ("collectonly", "setuponly")
        ):
            return
        if self._run.merged and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # The shards held no claim across checkpoints.
        stopped = session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        partial = bool(stopped or session.shouldfail or session.shouldstop or not self._collected_all)
        if not (self._results or self._manifest.selected):
            if not partial:
                self._finish_without_claims(session)
            return

        report = self._report = self._assemble(partial=partial)
        if report.run.comparison and report.run.comparison.red:
            self._fail(session)
        if report.count("error"):
            self._fail(session)
        elif not any(result.verdict in JUDGED and self._is_of_use(result) for result in report.claims):
            self._fail(session, "No claim was judged.")
        self._mention_unused_tolerances()
        if self._run.settings.stress and not self._stress:
            self._closing_lines.append(
                "Nothing was stressed: no selected claim reads a Paper's step that declares a choice."
            )
        if self._run.settings.save:
            self._save_baseline(session, report, self._run.settings.save)
        self._publish(session, report, self._run.settings.report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        # pytest would print one cause once per claim. The report tells each once, and the counts stay.
        errors, failures = (terminalreporter.stats.get(kind, []) for kind in ("error", "failed"))
        every_error, every_failure = list(errors), list(failures)
        tracebacks, verbose = list(self._with_traceback.values()), self._config.get_verbosity() > 0
        errors[:] = [report for report in errors if not hasattr(report, "mechkit") or report in tracebacks]
        if len(failures) > _MOST_FAILURES_IN_FULL and not verbose:
            failures[:] = [report for report in failures if not hasattr(report, "mechkit")]
        try:
            yield
        finally:
            errors[:], failures[:] = every_error, every_failure
        width = shutil.get_terminal_size().columns
        if self._report:
            terminalreporter.section("claims")
            # Where the terminal lacks a character, pytest escapes all that it was given, newlines too.
            for line in terminal.render(self._report, width, verbose=verbose).splitlines():
                terminalreporter.line(line)
        for line in "\n".join(progress.wrapped(each, width) for each in self._closing_lines).splitlines():
            terminalreporter.line(line)

    def _is_of_use(self, result: Result) -> bool:
        """A gate alone answers nothing that the user asked, unless it is recorded or guarded."""
        return not result.only_as_gate or bool(self._run.baseline or self._run.settings.save)

    def _finish_without_claims(self, session: pytest.Session) -> None:
        """Other tests ran, and must not pass for a guard."""
        if self._run.settings.save:
            self._fail(session, "No claim was selected, so no baseline was saved.")
        elif self._run.baseline:
            name, baseline = self._run.baseline
            if gone := sorted({old.id for old in baseline.claims if self._manifest.was_due(old)}):
                self._fail(session, f"No claim ran, and these of {name} have vanished: {', '.join(gone)}")

    def _mention_unused_tolerances(self) -> None:
        if self._run.baseline:
            known = [*self._manifest.order, *(old.id for old in self._run.baseline[1].claims)]
            self._closing_lines += [
                f"The tolerance for {pattern} in [tool.mechkit] matches no claim; check its spelling."
                for pattern in self._run.settings.tolerances
                if not any(names_claim(pattern, claim) for claim in known)
            ]

    def _assemble(self, *, partial: bool) -> Report:
        results = dict(self._results)
        for blank in () if partial else self._manifest.selected.values():
            results.setdefault((blank.id, blank.subject), blank)
        for key, stress in self._stress.items():
            if key in results:
                results[key] = _with_stress(results[key], stress)

        infos = list(self._infos.values()) or [self._run.info()]
        # A worker whose claims were all skipped has not looked at the weights.
        info = max(infos, key=lambda i: sum(bool(s.weights) for s in i.subjects)).model_copy(
            update={"model_loads": sum(i.model_loads for i in infos), "partial": partial}
        )
        # Only the worker that ran a model knows its path for sure.
        seen = [subject for each in infos for subject in each.subjects]
        info.subjects = [own.completed_by(*(s for s in seen if s.name == own.name)) for own in info.subjects]
        subjects = [subject.name for subject in info.subjects]
        claims = [*self._manifest.order, *sorted(claim for claim, _ in results)]
        ordered = sorted(
            results.values(), key=lambda r: (claims.index(r.id), [*subjects, r.subject].index(r.subject))
        )
        theses = self._standings(info, ordered, self._run.merged)
        if guard := self._run.guard(info):
            info.comparison = guard.compare(
                ordered,
                lambda old: not partial and self._was_due(old),
                theses,
                lambda old: not partial and not self._run.merged and self._manifest.is_gone(old),
            )
        return Report(run=info, theses=theses, claims=ordered, tables=self._tables.tidy(subjects))

    def _was_due(self, old: Result) -> bool:
        # A merge selects nothing, so there a missing row means a missing shard.
        return bool(self._run.merged) or self._manifest.was_due(old)

    def _standings(self, info: RunInfo, rows: list[Result], stored: Report | None) -> list[ThesisResult]:
        """A thesis of a `stored` report that is not declared here stays as it stood."""
        declared = {thesis.id for thesis in self._manifest.theses}
        others = {(t.id, t.subject): t for t in (stored.theses if stored else ()) if t.id not in declared}
        return [*standings(self._manifest, info, rows), *others.values()]

    def _over_the_earlier_baseline(self, report: Report, name: str) -> Report:
        path = self._run.settings.path(name)
        if baseline_flaw(report) or not path.is_file() or not path.stat().st_size:
            return report
        comparison = report.run.comparison
        if comparison and comparison.red and self._run.settings.saves_over_its_baseline:
            raise InputError(
                f"{name} was not written, because the comparison with it is red; to accept the "
                f"changes, run with --claims-save={name} alone"
            )
        try:
            earlier = load_report(path, table_files=False)
        except InputError as error:
            if not self._manifest.deselected and self._manifest.paths:
                return report
            raise InputError(f"{name} was not written, because rows of it could be lost: {error}") from None
        # A merge drops no row, as a shard may be missing by mistake.
        whole = updated(earlier, report, name, lambda old: not self._run.merged and self._was_due(old))
        if whole is not report:
            whole.theses = self._standings(whole.run, whole.claims, earlier)
            kept = sum(row not in report.claims for row in whole.claims)
            self._closing_lines.append(f"{name} keeps {wording.counted(kept, 'row')} that this run left out.")
        return whole

    def _save_baseline(self, session: pytest.Session, report: Report, name: str) -> None:
        try:
            save_baseline(self._over_the_earlier_baseline(report, name), self._run.settings.path(name))
            self._closing_lines.append(f"Baseline: {name}")
        except MechkitError as error:
            self._fail(session, f"The baseline {error}.")
        except OSError as error:
            self._fail(session, f"Cannot write the baseline {name} ({error.strerror}).")

    def _publish(self, session: pytest.Session, report: Report, name: str) -> None:
        try:
            papers = self._run.papers.all
            figures = [(paper.name, figure) for paper in papers for figure in paper._figures.values()]
            main_tables = [table for paper in papers for table in paper._main_tables]
            publish(report, self._run.settings.path(name), figures, main_tables, self._run.store)
            self._closing_lines.append(f"Report: {name}/claims.html, .md and .json")
        except OSError as error:
            self._fail(session, f"Cannot write the report to {name} ({error.strerror}).")
        except KeyboardInterrupt:  # Drawing takes a while, and the verdicts can still be printed.
            self._closing_lines.append(f"Interrupted while writing {name}; some files there are older.")
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _fail(self, session: pytest.Session, line: str | None = None) -> None:
        self._closing_lines += [line] if line else []
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _with_stress(result: Result, stress: dict[str, Stressed]) -> Result:
    stressed = result.model_copy(update={"stress": dict(sorted(stress.items()))})
    verdicts = {run.verdict for run in stress.values()}
    if stressed.flips():
        stressed.robustness = "fragile"
    elif result.verdict in JUDGED and result.verdict in verdicts and "error" not in verdicts:
        stressed.robustness = "robust"
    return stressed
