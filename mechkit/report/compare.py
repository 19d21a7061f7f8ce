"""Comparing a run with a baseline."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from mechkit.errors import InputError
from mechkit.report.schema import ALL, JUDGED, Change, Comparison, GuardKind, Report, Result, RunInfo

# (absolute, relative); docs/guarding.md says how they were measured.
FULL_PRECISION_TOLERANCE = (0.002, 0.01)
HALF_PRECISION_TOLERANCE = (0.1, 0.1)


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


def names_claim(pattern: str, claim: str) -> bool:
    """A tolerance is set by a claim's id, with or without its parameters, or by a pattern."""
    return pattern in (claim, claim.partition("[")[0]) or fnmatchcase(claim, pattern)


class Guard:
    def __init__(
        self,
        baseline: Report,
        run: RunInfo,
        name: str,
        kind: GuardKind | None = None,
        tolerances: Mapping[str, float] | None = None,
    ) -> None:
        """`tolerances` are absolute, by claim id or a pattern such as `steering.*`."""
        refuse_incomparable(baseline.run, run, name)
        self._baseline, self._run, self._name = baseline, run, name
        self._tolerances = tolerances or {}
        self._old = {(result.id, result.subject): result for result in baseline.claims}
        self._match = _match_subjects(baseline, run)
        self._same_weights = not self._weight_differences()
        self.kind: GuardKind = kind or ("values" if self._same_weights else "verdicts")

    def earlier(self, result: Result) -> Result | None:
        return self._old.get((result.id, self._match.get(result.subject, result.subject)))

    def judge(self, new: Result) -> Change | None:
        """How `new` differs from the baseline, if it does."""
        old = self.earlier(new)
        change = Change(id=new.id, subject=new.subject, kind="new", red=False)
        change.new_verdict, change.new_value = new.verdict, new.value
        if old is not None:
            change.old_verdict, change.old_value, change.tolerance = (
                old.verdict,
                old.value,
                self._tolerance(old, new),
            )
        if new.verdict == "error":
            change.kind, change.red = "error", True
        elif old is None:
            change.red = new.verdict == "fails"
        elif set() < {self._match.get(name, name) for name in new.pool} < set(old.pool):
            change.kind = "pool"
        elif old.verdict != new.verdict:
            if (self.kind == "values" or self._same_weights) and self._crossed_by_noise(old, new):
                change.kind = "marginal"
            else:
                change.kind, change.red = "verdict", self.kind == "values" or old.verdict == "holds"
        elif self._close(old, new):
            return None
        else:
            change.kind, change.red = "value", self.kind == "values"
        return change

    def compare(
        self, results: list[Result], was_due: Callable[[Result], bool] = lambda _: True
    ) -> Comparison:
        """`was_due` says whether a baseline row's absence counts; one that the user deselected does not."""
        changes = [change for change in map(self.judge, results) if change]
        matched = {id(self.earlier(result)) for result in results}
        renamed = {old: new for new, old in self._match.items()}
        left_out = self._left_out()
        for old in self._baseline.claims:
            as_named_now = old.model_copy(update={"subject": renamed.get(old.subject, old.subject)})
            if id(old) not in matched and old.subject not in left_out and was_due(as_named_now):
                gone = Change(id=old.id, subject=old.subject, kind="vanished", red=True)
                gone.old_verdict, gone.old_value = old.verdict, old.value
                changes.append(gone)
        return Comparison(
            baseline=self._name, guard=self.kind, differences=self._differences(), changes=changes
        )

    def _left_out(self) -> list[str]:
        """The baseline's checkpoints that this run is not about. A base is missed while its twin is here."""
        present, subjects = set(self._match.values()), self._baseline.run.subjects
        if not any(subject.name in present for subject in subjects):
            return []
        present |= {subject.base for subject in subjects if subject.base and subject.name in present}
        return [subject.name for subject in subjects if subject.name not in present]

    def _tolerance(self, old: Result, new: Result) -> float:
        for pattern in sorted(self._tolerances, key=lambda p: (p != new.id, -len(p))):
            if names_claim(pattern, new.id):
                return self._tolerances[pattern]
        exact = {self._baseline.run.dtype, self._run.dtype} <= {"float32", None}
        absolute, relative = FULL_PRECISION_TOLERANCE if exact else HALF_PRECISION_TOLERANCE
        return max(absolute, relative * abs(old.value or 0), new.tolerance or 0)

    def _close(self, old: Result, new: Result) -> bool:
        if old.value is None or new.value is None:
            return old.value is new.value
        return abs(new.value - old.value) <= self._tolerance(old, new)

    def _crossed_by_noise(self, old: Result, new: Result) -> bool:
        if old.verdict not in JUDGED or new.verdict not in JUDGED or not self._close(old, new):
            return False
        tolerance = self._tolerance(old, new)
        for was, now in zip(old.checks, new.checks, strict=False):
            # The check that turned need not be the first: it may be on a p-value, or on a second quantity.
            if was.holds != now.holds:
                moves = [
                    abs(a - b)
                    for a, b in zip([was.value, *was.bounds], [now.value, *now.bounds], strict=False)
                ]
                return max(moves) <= tolerance and (any(moves) or old.interval != new.interval)
        return _sits_on_its_bound(old, new)

    def _weight_differences(self) -> list[str]:
        old = {subject.name: subject.weights for subject in self._baseline.run.subjects}
        pairs = ((s.name, old.get(self._match.get(s.name, s.name)), s.weights) for s in self._run.subjects)
        return [
            f"weights of {name}: {was[:12]} → {now[:12]}"
            for name, was, now in pairs
            if was and now and was != now
        ]

    def _differences(self) -> list[str]:
        old, new = (
            {"dtype": r.dtype, "device": r.device, **r.versions} for r in (self._baseline.run, self._run)
        )
        stack = [f"{name}: {was} → {new[name]}" for name, was in old.items() if new.get(name, was) != was]
        return [*self._weight_differences(), *stack, *(f"not in this run: {n}" for n in self._left_out())]


def _match_subjects(baseline: Report, run: RunInfo) -> dict[str, str]:
    """Each subject's counterpart: its namesake, else the baseline's last subject of the same role."""
    known = {subject.name: subject.role for subject in baseline.run.subjects}
    known |= {
        result.subject: result.role for result in baseline.claims if result.subject not in (ALL, *known)
    }
    last_of_role = {role: name for name, role in known.items()}
    return {
        s.name: s.name if known.get(s.name) == s.role else last_of_role.get(s.role, s.name)
        for s in run.subjects
    }


def _sits_on_its_bound(old: Result, new: Result) -> bool:
    if old.value is None or new.value is None:
        return False
    low, high = sorted((old.value, new.value))
    crossed = low < high and any(low <= bound <= high for check in new.checks[:1] for bound in check.bounds)
    return old.marginal or new.marginal or crossed
