"""From the verdicts of a thesis's claims to its standing, with the deciding number and what to do next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mechkit.verdicts import phrases
from mechkit.verdicts.gate import is_met, unprinted, why_unmet
from mechkit.verdicts.manifest import Manifest
from mechkit.verdicts.records import ALL, JUDGED, Result, Robustness, RunInfo, Standing, ThesisResult
from mechkit.verdicts.thesis import Thesis

_GIVE_BASE = "It needs the base model: give --base (under pytest, --claims-base)."
_MOST_NAMED = 3
_UNGATED = "--claims-ungated judges its claims all the same."
_STRESS = "--claims-stress shows whether that hangs on an arbitrary choice."


def standings(manifest: Manifest, run: RunInfo, rows: Sequence[Result]) -> list[ThesisResult]:
    """Of each thesis, on each subject that one of its claims was put to."""
    return [
        _Case(thesis, subject, manifest, run, rows).result()
        for thesis in manifest.theses
        for subject in _subjects(thesis, manifest, run, rows)
    ]


class Settling:
    """Finds each standing as soon as its last row is in."""

    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()

    def after(
        self, new: Result, manifest: Manifest, run: RunInfo, rows: Mapping[tuple[str, str], Result]
    ) -> Iterator[ThesisResult]:
        bases = {subject.name: subject.base for subject in run.subjects}
        for thesis in manifest.theses:
            if new.claim in (claims := {*thesis.needs, *(gate.claim for gate in thesis.gates)}):
                due = [row for row in manifest.selected.values() if row.claim in claims]
                done = [row for row in rows.values() if row.claim in claims]
                awaited = {row.subject for row in due if (row.id, row.subject) not in rows}
                for subject in _subjects(thesis, manifest, run, due):
                    if (thesis.id, subject) in self._told:
                        continue
                    case = _Case(thesis, subject, manifest, run, done)
                    if subject == ALL:
                        is_settled = not awaited
                    else:
                        is_settled = bool(case._shut) or awaited.isdisjoint(
                            (subject, bases.get(subject), ALL)
                        )
                    if is_settled:
                        self._told.add((thesis.id, subject))
                        yield case.result()


def _subjects(thesis: Thesis, manifest: Manifest, run: RunInfo, rows: Sequence[Result]) -> list[str]:
    own = {row.subject for row in rows if row.claim in thesis.needs}
    scopes = {manifest.scopes.get(claim) for claim in thesis.needs} - {None}
    if own and scopes & {"all", "all_audited"}:
        return [ALL]
    if scopes <= {"each", "base"}:
        tuned = [s for s in run.subjects if s.role == "audited" and s.base]
        skipped = {s.name for s in tuned} if "base" in scopes else set()
        return [s.name for s in run.subjects if s.name in own - skipped]
    by_base = {
        row.subject for row in rows if row.claim in thesis.needs and manifest.scopes.get(row.claim) == "base"
    }
    return [s.name for s in run.subjects if s.role == "audited" and (s.name in own or s.base in by_base)]


class _Finding(NamedTuple):
    standing: Standing
    reason: str


class _Case:
    """One thesis on one subject."""

    def __init__(
        self, thesis: Thesis, subject: str, manifest: Manifest, run: RunInfo, rows: Sequence[Result]
    ) -> None:
        self._thesis, self._subject, self._manifest, self._run, self._all = (
            thesis,
            subject,
            manifest,
            run,
            rows,
        )
        self._names = phrases.short_names(s.name for s in run.subjects)
        self._remarks: list[str] = []
        self._missing: list[str] = []
        self._shut: list[str] = []
        self._rows: list[Result] = []

        on = [s.name for s in run.subjects] if subject == ALL else [subject]
        if subject == ALL:
            own = [row for row in rows if row.claim in thesis.needs]
            on = [name for name in on if any(name in (row.subject, *row.put_to) for row in own)]
        passing = [name for name in on if self._passes(name)]
        if passing or not self._shut:
            self._shut = []
            for claim in thesis.needs:
                self._gather(claim, passing)

    def result(self) -> ThesisResult:
        thesis, (standing, reason) = self._thesis, next(self._findings())
        robustness = self._robustness() if standing == "supported" else None
        stressed = any(row.stress for row in self._all)
        advice = [_STRESS] if standing == "supported" and not (stressed or self._run.published) else []
        return ThesisResult(
            id=thesis.id,
            subject=self._subject,
            standing=standing,
            statement=thesis.statement,
            reason=" ".join([reason, *dict.fromkeys(self._remarks), *advice]),
            claims=list(thesis.needs),
            related=list(thesis.related),
            source=thesis.source,
            robustness=robustness,
        )

    def _of(self, claim: str, subject: str) -> list[Result]:
        """A checkpoint's own rows, or else its base's, or the pooled one."""
        bases = [s.base for s in self._run.subjects if s.name == subject and s.base]
        for name in (subject, *(bases if self._manifest.scopes.get(claim) in ("base", None) else ()), ALL):
            if found := [row for row in self._all if (row.claim, row.subject) == (claim, name)]:
                return found
        return []

    def _passes(self, subject: str) -> bool:
        """A gate that did not run shuts nothing, and is missed."""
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
                self._shut.append(_sentence(f"{why_unmet(gate, row)}{shown}"))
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

    def _findings(self) -> Iterator[_Finding]:
        """The first one counts."""
        if self._shut:
            yield _Finding("untestable", self._shut[0] + ("" if self._run.ungated else f" {_UNGATED}"))
        rows, needs = self._rows, self._thesis.needs
        if self._run.published and 0 < (printed := len({row.claim for row in rows})) < len(needs):
            self._remarks.append(f"The paper prints a figure for {printed} of its {len(needs)} claims.")
        failing = [row for row in rows if row.verdict == "fails"]
        for row in failing:
            if not row.marginal:
                yield _Finding("not supported", f"{self._said(row)} That is a result.")
        open_ = failing + [row for row in rows if row.verdict != "fails" and (row.marginal or row.settled_by)]
        doubts = " ".join(f"{self._said(row)} {self._settling(row)}" for row in open_[:_MOST_NAMED])
        larger = self._run.profile == "quick" and any(data.part for data in self._run.data.values())
        doubts += " --claims-profile=paper uses more of the data." * (larger and "--claims" not in doubts)
        if failing:
            yield _Finding("inconclusive", doubts)
        yield from (_Finding("untestable", reason) for reason in self._absences())
        if open_:
            yield _Finding("inconclusive", doubts)
        others = len({row.claim for row in rows}) - 1
        also = (
            "" if not others else " So does its other claim." if others == 1 else " So do its other claims."
        )
        yield _Finding("supported", self._said(rows[0]) + also)

    def _absences(self) -> Iterator[str]:
        lacks_base = any(
            s.name == self._subject and s.role == "audited" and not s.base for s in self._run.subjects
        )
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
        where = (
            "" if row.subject in (self._subject, ALL) else f" on {self._names.get(row.subject, row.subject)}"
        )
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
        return f"{verdict}: {own}{number} (needs {check.rule})."

    def _settling(self, row: Result) -> str:
        return _sentence(f"{row.settled_by or 'a larger sample'} would settle it")

    def _robustness(self) -> Robustness | None:
        """A variation that shuts a gate undoes the thesis too."""
        for row in self._rows:
            if undone := [*row.flips(), *(name for name, run in row.stress.items() if run.gate_unmet)]:
                self._remarks.append(f"It is fragile: {row.id} does not hold under {undone[0]}.")
                return "fragile"
        stressed = [row for row in self._rows if row.stress]
        return "robust" if stressed and all(row.robustness == "robust" for row in stressed) else None


def _sentence(text: str, capital: bool = True) -> str:
    return (text[:1].upper() if capital else text[:1]) + text[1:].rstrip(".") + "."
