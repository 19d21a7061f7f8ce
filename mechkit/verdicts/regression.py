"""Comparing a run with a baseline."""

from collections.abc import Callable, Mapping, Sequence

from mechkit.errors import InputError
from mechkit.verdicts.counterparts import Counterparts
from mechkit.verdicts.records import (
    ALL,
    Change,
    Comparison,
    GuardKind,
    Report,
    Result,
    RunInfo,
    StandingChange,
    ThesisResult,
)
from mechkit.verdicts.tolerance import Tolerance


def refuse_incomparable(old: RunInfo, new: RunInfo, name: str) -> None:
    """Values of another profile, protocol or data set answer another question."""
    if old.partial:
        raise InputError(f"{name} is a partial report; finish that run, which resumes from the cache")
    faults = [] if old.profile == new.profile else [f"profile ({old.profile}, not {new.profile})"]
    if not faults and any(new.sizes.get(size, value) != value for size, value in old.sizes.items()):
        faults.append(f"version of the {new.profile} profile's sizes")
    for choice, value in old.protocol.items():
        if new.protocol.get(choice, value) != value:
            faults.append(f"protocol ({choice}={value}, not {new.protocol[choice]})")
    for kind, data in old.data.items():
        if (ours := new.data.get(kind, data)).digest != data.digest:
            detail = (
                f"{data.name}, since changed" if data.name == ours.name else f"{data.name}, not {ours.name}"
            )
            faults.append(f"{kind} data set ({detail})")
    if faults:
        raise InputError(
            f"{name} was made with another {' and '.join(faults)}; use its options, or record a new one"
        )


class Guard:
    def __init__(
        self,
        baseline: Report,
        run: RunInfo,
        name: str,
        kind: GuardKind | None = None,
        tolerances: Mapping[str, float] | None = None,
    ) -> None:
        """`tolerances` are absolute, by claim id or a pattern such as `paper.*`."""
        refuse_incomparable(baseline.run, run, name)
        self._baseline, self._run, self._name = baseline, run, name
        self._chosen, self._tolerances = kind, tolerances or {}
        self._counterparts = Counterparts(baseline, run)
        self._other_weights = {
            subject.name: weights
            for subject in run.subjects
            if (weights := self._counterparts.earlier_weights(subject.name))
        }
        audited = [subject.name for subject in run.subjects if subject.role == "audited" and subject.weights]
        all_new = self._other_weights and set(audited) <= set(self._other_weights)
        self.kind: GuardKind = kind or ("verdicts" if all_new else "values")
        """That of the run as a whole. Unless the user has chosen, each row's own weights decide for it."""

    def judge(self, new: Result) -> Change | None:
        """How `new` differs from the baseline, if it does."""
        old = self._counterparts.of_row(new)
        change = Change(id=new.id, subject=new.subject, kind="new", red=False)
        change.new_verdict, change.new_value = new.verdict, new.value
        if old is not None:
            change.old_verdict, change.old_value = old.verdict, old.value
        if new.verdict == "error":
            change.kind, change.red = "error", True
        elif self._is_revised(old, new):
            change.kind = "revised"
        elif old is None:
            change.red = new.verdict == "fails" and not new.only_as_gate
        elif self._differs_in_gating(old, new):
            change.kind = "ungated"
        elif self.lacks_checkpoints(old, new):
            change.kind = "pool"
        else:
            return self._moved(old, new, change)
        return change

    def compare(
        self,
        results: list[Result],
        was_due: Callable[[Result], bool] = lambda _: True,
        theses: Sequence[ThesisResult] = (),
        is_gone: Callable[[Result], bool] = lambda _: False,
    ) -> Comparison:
        """`was_due` says whether a baseline row's absence counts; one that the user deselected does not.

        A claim that `is_gone` from the project counts whichever checkpoints were named.
        """
        changes = [change for change in map(self.judge, results) if change]
        left_out = self._counterparts.left_out()
        for old in self.unmatched(results):
            due = old.subject not in left_out and was_due(self._counterparts.as_named_now(old))
            if due or is_gone(old):
                gone = Change(id=old.id, subject=old.subject, kind="vanished", red=True)
                gone.old_verdict, gone.old_value = old.verdict, old.value
                changes.append(gone)
        mixed = self.kind == "values" and not self._chosen
        return Comparison(
            baseline=self._name,
            guard=self.kind,
            differences=self._differences(),
            changes=changes,
            by_verdicts=list(self._other_weights) if mixed else [],
            standings=self._changed_standings(theses, results),
        )

    def unmatched(self, results: list[Result]) -> list[Result]:
        """The baseline's rows that none of `results` is compared with."""
        matched = {id(self._counterparts.of_row(result)) for result in results}
        return [old for old in self._baseline.claims if id(old) not in matched]

    def lacks_checkpoints(self, old: Result, new: Result) -> bool:
        """Whether a claim across checkpoints was put to only some of the baseline's."""
        return set() < set(map(self._counterparts.of_subject, new.put_to)) < set(old.put_to)

    def _moved(self, old: Result, new: Result, change: Change) -> Change | None:
        exact = {self._baseline.run.dtype, self._run.dtype} <= {"float32", None}
        tolerance = Tolerance(old, new, half_precision=not exact, given=self._tolerances)
        same_weights = self._has_same_weights(old, new)
        by_values = self._chosen == "values" or (same_weights and not self._chosen)
        change.tolerance = tolerance.of_value.tolerance
        if old.verdict != new.verdict:
            if (by_values or same_weights) and tolerance.explains_flip():
                change.kind = "marginal"
            else:
                change.kind, change.red = "verdict", by_values or old.verdict == "holds"
        elif move := tolerance.first_move():
            change.kind, change.red = "value", by_values
            change.quantity, change.old_value, change.new_value, change.tolerance = move
        else:
            return None
        return change

    def _is_revised(self, old: Result | None, new: Result) -> bool:
        """A gate that the baseline did not know revises only the rows that it shuts."""
        if old is None:
            return new.revision > self._baseline.run.revision
        shut = not self._run.ungated and any(unmet.gate not in old.gates for unmet in new.unmet)
        return new.revision != old.revision or (shut and old.verdict != "n/a")

    def _differs_in_gating(self, old: Result, new: Result) -> bool:
        """Whether the row lies behind an unmet gate that just one of the two runs respected."""
        was_shut = bool(old.unmet) or (old.verdict == "n/a" and self._run.ungated)
        return self._run.ungated != self._baseline.run.ungated and bool(new.unmet) and was_shut

    def _has_same_weights(self, old: Result, new: Result) -> bool:
        if new.subject == ALL:
            names = new.put_to or [subject.name for subject in self._run.subjects]
            if old.put_to and len(names) > len(old.put_to):
                return False
        else:
            bases = [s.base for s in self._run.subjects if s.name == new.subject and s.base]
            names = [new.subject, *(bases if new.reads_base is not False else [])]
            if old.subject != self._counterparts.of_subject(new.subject):
                return False
        return not any(name in self._other_weights for name in names)

    def _changed_standings(
        self, theses: Sequence[ThesisResult], results: list[Result]
    ) -> list[StandingChange]:
        """Apart from theses that only lack claims which the baseline had."""
        old = {(thesis.id, thesis.subject): thesis.standing for thesis in self._baseline.theses}
        not_run = {row.claim for row in self._baseline.claims} - {row.claim for row in results}
        pairs = ((new, old.get((new.id, self._counterparts.of_subject(new.subject)))) for new in theses)
        return [
            StandingChange(id=new.id, subject=new.subject, old=was, new=new.standing)
            for new, was in pairs
            if was and was != new.standing and not not_run.intersection(new.claims)
        ]

    def _differences(self) -> list[str]:
        weights = {subject.name: subject.weights or "" for subject in self._run.subjects}
        old, new = (
            {"dtype": r.dtype, "device": r.device, **r.versions} for r in (self._baseline.run, self._run)
        )
        return [
            *(f"weights of {n}: {was[:12]} → {weights[n][:12]}" for n, was in self._other_weights.items()),
            *(f"{name}: {was} → {new[name]}" for name, was in old.items() if new.get(name, was) != was),
            *(f"not in this run: {name}" for name in self._counterparts.left_out()),
        ]
