"""From the verdicts of a thesis's claims to its standing, with the deciding number and what to do next."""

from collections.abc import Collection, Iterator, Sequence

from mechkit.verdicts import phrases
from mechkit.verdicts.gate import is_met, unprinted, why_unmet
from mechkit.verdicts.manifest import Manifest
from mechkit.verdicts.records import ALL, BEFORE, JUDGED, Result, Robustness, RunInfo, Standing, ThesisResult
from mechkit.verdicts.row import RowIndex
from mechkit.verdicts.thesis import Thesis

_GIVE_BASE = "It needs the base model: give --base (under pytest, --claims-base)."
_MOST_NAMED = 3
_UNGATED = "--claims-ungated judges its claims all the same."
_STRESS = "--claims-stress shows whether that hangs on an arbitrary choice."


class _RunRows:
    """A run's rows, so that each thesis finds those of one subject at once."""

    def __init__(self, manifest: Manifest, run: RunInfo, rows: Collection[Result] = ()) -> None:
        self.manifest, self.run, self.rows = manifest, run, RowIndex(rows)
        self.is_stressed = any(row.stress for row in rows)
        self.subjects = {subject.name: subject for subject in run.subjects}
        self.names = phrases.short_names(self.subjects)

    def subjects_of(self, thesis: Thesis) -> list[str]:
        """Those that one of its claims was put to."""
        scopes, subjects = self.manifest.scopes, self.run.subjects
        own = {subject for claim in thesis.needs for subject in self.rows[claim]}
        kinds = {scopes.get(claim) for claim in thesis.needs} - {None}
        if own and kinds & {"all", "all_audited"}:
            return [ALL]
        if kinds <= {"each", "base"}:
            own -= {s.name for s in subjects if s.role == "audited" and s.base and "base" in kinds}
            return [s.name for s in subjects if s.name in own]
        by_base = {name for claim in thesis.needs if scopes.get(claim) == "base" for name in self.rows[claim]}
        return [s.name for s in subjects if s.role == "audited" and (s.name in own or s.base in by_base)]


def standings(manifest: Manifest, run: RunInfo, rows: Sequence[Result]) -> list[ThesisResult]:
    """Of each thesis, on each subject that one of its claims was put to."""
    judged = _RunRows(manifest, run, rows)
    return [
        _Assessment(thesis, subject, judged).result()
        for thesis in manifest.theses
        for subject in judged.subjects_of(thesis)
    ]


class EarlyStandings:
    """Finds each standing as soon as its last row is in."""

    def __init__(self, manifest: Manifest, run: RunInfo) -> None:
        self._judged, due = _RunRows(manifest, run), _RunRows(manifest, run, manifest.selected.values())
        self._open = {thesis.id: dict.fromkeys(due.subjects_of(thesis)) for thesis in manifest.theses}
        self._awaited = {
            thesis.id: {
                subject: {id for claim in _claims(thesis) for id in due.rows[claim].get(subject, ())}
                for subject in {subject for claim in _claims(thesis) for subject in due.rows[claim]}
            }
            for thesis in manifest.theses
        }

    def after(self, new: Result) -> Iterator[tuple[ThesisResult, str]]:
        """Each with a short name of its subject."""
        judged = self._judged
        judged.rows.add(new)
        for thesis in (each for each in judged.manifest.theses if new.claim in _claims(each)):
            open_, awaited = self._open[thesis.id], self._awaited[thesis.id]
            awaited.get(new.subject, set()).discard(new.id)
            if not awaited.get(new.subject):
                awaited.pop(new.subject, None)
            # A base's row, or a pooled one, may be the last of any subject's.
            near = [new.subject, ALL] if new.role == "audited" else list(open_)
            for subject in (name for name in near if name in open_):
                if subject == ALL and awaited:
                    continue
                case, info = _Assessment(thesis, subject, judged), judged.subjects.get(subject)
                if case._unmet_gates or awaited.keys().isdisjoint((subject, info and info.base, ALL)):
                    del open_[subject]
                    yield case.result(), judged.names.get(subject, "all checkpoints")


def _claims(thesis: Thesis) -> set[str]:
    return {*thesis.needs, *(gate.claim for gate in thesis.gates)}


class _Assessment:
    """One thesis on one subject."""

    def __init__(self, thesis: Thesis, subject: str, judged: _RunRows) -> None:
        self._thesis, self._subject, self._judged = thesis, subject, judged
        self._manifest, self._run = judged.manifest, judged.run
        self._remarks: list[str] = []
        self._missing: list[str] = []
        self._unmet_gates: list[str] = []
        self._rows: list[Result] = []

        on = [subject]
        if subject == ALL:
            own = [row for claim in thesis.needs for row in judged.rows.of(claim, judged.rows[claim])]
            put_to = {name for row in own if row.subject != BEFORE for name in (row.subject, *row.put_to)}
            on = [name for name in judged.subjects if name in put_to and name != self._run.against]
        passing = [name for name in on if self._passes(name)]
        if passing or not self._unmet_gates:
            self._unmet_gates = []
            for claim in thesis.needs:
                self._gather(claim, passing)

    def result(self) -> ThesisResult:
        thesis, (standing, reason) = self._thesis, next(self._findings())
        robustness = self._robustness() if standing == "supported" else None
        stressed = self._judged.is_stressed
        self._remarks += [caveat for row in self._rows for caveat in row.caveats]
        advice = [_STRESS] if standing == "supported" and not (stressed or self._run.published) else []
        reason = " ".join([reason, *dict.fromkeys(self._remarks), *advice])
        return ThesisResult(
            id=thesis.id,
            subject=self._subject,
            standing=standing,
            statement=thesis.statement,
            reason=phrases.options_of(self._run.command, reason),
            claims=list(thesis.needs),
            replications=list(thesis.replications),
            related=list(thesis.related),
            source=thesis.source,
            robustness=robustness,
        )

    def _of(self, claim: str, subject: str) -> list[Result]:
        """A checkpoint's own rows, or else its base's, or the pooled one."""
        info = self._judged.subjects.get(subject)
        base = info.base if info and self._manifest.scopes.get(claim) in ("base", None) else None
        names = filter(None, (subject, base, BEFORE if subject == self._run.against else ALL))
        return next(filter(None, (self._judged.rows.of(claim, [name]) for name in names)), [])

    def _passes(self, subject: str) -> bool:
        """A gate that did not run blocks nothing, and is listed as missing."""
        for gate in self._thesis.gates:
            rows = self._of(gate.claim, subject)
            if self._run.published and all(row.verdict == "n/a" for row in rows):
                self._remarks.append(unprinted(gate))
            elif not rows:
                self._missing.append(gate.claim)
            elif row := next((row for row in rows if not is_met(gate, row)), None):
                shown = (
                    f": {phrases.measured(row)}" if row.verdict in JUDGED and row.value is not None else ""
                )
                self._unmet_gates.append(_sentence(f"{why_unmet(gate, row)}{shown}"))
                return False
        return True

    def _gather(self, claim: str, subjects: list[str]) -> None:
        rows = [row for subject in subjects or [ALL] for row in self._of(claim, subject)]
        rows = list({(row.id, row.subject): row for row in rows}.values())
        if not self._run.published:
            self._missing += [] if rows else [claim]
        else:
            # The paper makes some claims of some checkpoints only, and prints no figure for others.
            deselected = any((claim, name) in self._manifest.deselected for name in (*subjects, ALL))
            self._missing += [claim] * (not rows and (deselected or claim not in self._manifest.scopes))
            rows = [row for row in rows if row.verdict != "n/a" or row.value is not None or row.unmet]
        self._rows += rows

    def _findings(self) -> Iterator[tuple[Standing, str]]:
        """The first one counts."""
        if self._unmet_gates:
            yield "untestable", self._unmet_gates[0] + ("" if self._run.ungated else f" {_UNGATED}")
        rows, needs = self._rows, self._thesis.needs
        if self._run.published and 0 < (printed := len({row.claim for row in rows})) < len(needs):
            self._remarks.append(f"The paper prints a figure for {printed} of its {len(needs)} claims.")
        failing = [row for row in rows if row.verdict == "fails"]
        for row in failing:
            if not row.marginal:
                yield "not supported", f"{self._said(row)} That is a result."
        open_ = failing + [row for row in rows if row.verdict != "fails" and (row.marginal or row.settled_by)]
        unsettled = " ".join(f"{self._said(row)} {self._settling(row)}" for row in open_[:_MOST_NAMED])
        larger = self._run.profile == "quick" and any(data.part for data in self._run.data.values())
        unsettled += " --claims-profile=paper uses more of the data." * (
            larger and "--claims" not in unsettled
        )
        if failing:
            yield "inconclusive", unsettled
        yield from (("untestable", reason) for reason in self._absences())
        if open_:
            yield "inconclusive", unsettled
        others = len({row.claim for row in rows}) - 1
        also = (
            "" if not others else " So does its other claim." if others == 1 else " So do its other claims."
        )
        yield "supported", self._said(rows[0]) + also

    def _absences(self) -> Iterator[str]:
        info = self._judged.subjects.get(self._subject)
        lacks_base = info is not None and info.role == "audited" and not info.base
        for row in self._rows:
            if row.verdict == "error":
                yield f"{self._said(row)} Mend that, and run again."
            if (
                row.verdict == "n/a"
                and lacks_base
                and self._manifest.scopes.get(row.claim) in ("base", "pair")
            ):
                yield _GIVE_BASE
        for row in self._rows:
            if row.verdict == "n/a" and not row.settled_by:
                yield self._said(row) + (f" {_UNGATED}" if row.unmet else "")
        if missing := list(dict.fromkeys(self._missing)):
            yield f"It also needs {', '.join(missing)}, which this run did not select; add that to -k or -m."
        if not self._rows:
            self._remarks.clear()
            yield "The paper prints no figure for its claims on this checkpoint."

    def _said(self, row: Result) -> str:
        name = self._judged.names.get(row.subject, row.subject)
        where = "" if row.subject in (self._subject, ALL) else f" on {name}"
        if row.verdict == "error":  # The report tells each cause once, apart from the theses.
            return f"{row.id} is in error{where}."
        if row.verdict == "n/a":
            return _sentence(f"{row.id} is n/a{where}: {row.reason}", False)
        deciding = (
            [c for c in row.checks if not c.holds] or [c for c in row.checks if c.marginal] or row.checks
        )
        verdict = f"{row.id} {row.verdict}{' marginally' * row.marginal}{where}"
        if not deciding:
            return f"{verdict}."
        check = deciding[0]
        number = f"{check.label or ''} {phrases.with_interval(check.value, check.interval)}".strip()
        own = f"{phrases.measured(row)}, with " if check.is_p else ""
        return f"{verdict}: {own}{number}{phrases.held_fixed(row)} (needs {phrases.needs(check)})."

    def _settling(self, row: Result) -> str:
        return _sentence(f"{row.settled_by or 'a larger sample'} would settle it")

    def _robustness(self) -> Robustness | None:
        """A variation under which a gate is unmet makes the thesis fragile too."""
        for row in self._rows:
            if undone := [*row.flips(), *(name for name, run in row.stress.items() if run.gate_unmet)]:
                self._remarks.append(f"It is fragile: {row.id} does not hold under {undone[0]}.")
                return "fragile"
        stressed = [row for row in self._rows if row.stress]
        return "robust" if stressed and all(row.robustness == "robust" for row in stressed) else None


def _sentence(text: str, capital: bool = True) -> str:
    return (text[:1].upper() if capital else text[:1]) + text[1:].rstrip(".") + "."
