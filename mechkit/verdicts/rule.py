"""`expect(value).at_least(bound)`: record a value, its interval and its rule for the report, then assert."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, SupportsFloat

from mechkit.errors import InputError, NotApplicable, NumericalError
from mechkit.methods.estimate import Estimate, Undefined
from mechkit.verdicts.phrases import with_interval
from mechkit.verdicts.records import Check, Rows
from mechkit.verdicts.sample_size import Doubt, doubt_about


class RuleNotMet(AssertionError):
    pass


@dataclass
class Evidence:
    """What one run of a claim leaves for the report."""

    estimate: Estimate | None = None
    checks: list[Check] = field(default_factory=list)
    doubts: dict[int, Doubt] = field(default_factory=dict)
    """Of the marginal checks, by their number."""
    notes: list[str] = field(default_factory=list)
    tables: list[tuple[str, dict[str, Rows]]] = field(default_factory=list)
    """Each with its subject."""
    withheld: str | None = None
    """Why the verdict is `n/a` although the value is shown."""


class Expect:
    """The `expect` fixture. The first value that it is given is the claim's value in the report."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def __call__(
        self,
        value: SupportsFloat | Estimate | Undefined,
        label: str | None = None,
        *,
        smallest_effect: float | None = None,
    ) -> "Expectation":
        """`value` is one number, of any kind, or an `Estimate` with its interval.

        For a rule that asks whether there is an effect, `smallest_effect` is the least that would matter:
        finding none is then clear, and not marginal, only where the interval lies below it.
        """
        if isinstance(value, Undefined):
            raise NotApplicable(value.reason, settled_by=value.settled_by)
        estimate = _plain(value if isinstance(value, Estimate) else Estimate(_float(value)))
        if estimate.n == 0:
            raise NotApplicable("it was measured on an empty set")
        self._evidence.estimate = self._evidence.estimate or estimate
        smallest = None if smallest_effect is None else _float(smallest_effect)
        return Expectation(self._evidence, estimate, label, smallest)

    def note(self, text: str) -> None:
        """Add a remark to the claim's row."""
        self._evidence.notes.append(encodable(str(text)))


class Expectation:
    """Each method raises `AssertionError` if its rule is not met, and otherwise allows another."""

    def __init__(
        self, evidence: Evidence, estimate: Estimate, label: str | None, smallest: float | None
    ) -> None:
        self._evidence, self._estimate, self._smallest = evidence, estimate, smallest
        self._label = None if label is None else encodable(str(label))

    def at_least(self, bound: float) -> Self:
        return self._compare("≥", operator.ge, bound)

    def at_most(self, bound: float) -> Self:
        return self._compare("≤", operator.le, bound)

    def above(self, bound: float) -> Self:
        return self._compare(">", operator.gt, bound)

    def below(self, bound: float) -> Self:
        return self._compare("<", operator.lt, bound)

    def equals(self, bound: float) -> Self:
        return self._compare("=", operator.eq, bound)

    def between(self, low: float, high: float) -> Self:
        """Both ends included."""
        low, high = _bound(low), _bound(high)
        return self._of_value(
            f"in {low:g} to {high:g}", lambda x: _rounded(low) <= x <= _rounded(high), low, high
        )

    def interval_above(self, bound: float) -> Self:
        bound = _bound(bound)
        holds = self._interval[0] > bound
        doubt = self._doubt(holds, bound, doubt_about(self._estimate, bound))
        return self._record(f"95% interval above {bound:g}", holds, [bound], doubt)

    def interval_contains(self, point: float) -> Self:
        point = _bound(point)
        low, high = self._interval
        holds = low <= point <= high
        if holds and self._smallest is not None:
            doubt = doubt_about(self._estimate, point - self._smallest, point + self._smallest)
        else:
            doubt = doubt_about(self._estimate, point)
        return self._record(f"95% interval contains {point:g}", holds, [point], doubt)

    def p_below(self, level: float) -> Self:
        return self._of_p("<", operator.lt, level)

    def p_above(self, level: float) -> Self:
        return self._of_p(">", operator.gt, level)

    def meets(self, rule: str, test: Callable[[Estimate], bool]) -> Self:
        """For a rule that the other methods cannot state."""
        return self._record(rule, test(self._estimate), [], None)

    @property
    def _interval(self) -> tuple[float, float]:
        if self._estimate.interval is None:
            raise InputError(
                "this rule needs an interval; pass `expect` an Estimate, such as bootstrap_mean's"
            )
        return self._estimate.interval

    def _of_p(self, symbol: str, test: Callable[[float, float], bool], level: float) -> Self:
        if self._estimate.p is None:
            raise InputError("this rule needs a p-value; pass `expect` an Estimate that has one")
        level = _bound(level)
        holds = test(_rounded(self._estimate.p), _rounded(level))
        doubt = self._doubt(holds, 0, None, level) if test is operator.lt else None
        of_p = Expectation(self._evidence, Estimate(self._estimate.p), "p", None)
        of_p._record(f"{symbol} {level:g}", holds, [level], doubt, is_p=True)
        return self

    def _compare(self, symbol: str, test: Callable[[float, float], bool], bound: float) -> Self:
        bound = _bound(bound)
        return self._of_value(f"{symbol} {bound:g}", lambda x: test(x, _rounded(bound)), bound)

    def _of_value(self, rule: str, test: Callable[[float], bool], *bounds: float) -> Self:
        holds, ends = test(_rounded(self._estimate.value)), self._estimate.interval or ()
        # A count's interval may end on the bound, and so reach the other verdict without crossing it.
        reaches = any(test(_rounded(end)) != holds for end in ends)
        doubt = doubt_about(self._estimate, *bounds, touching=reaches)
        return self._record(rule, holds, bounds, self._doubt(holds, bounds[0], doubt))

    def _doubt(self, holds: bool, none: float, otherwise: Doubt | None, level: float = 0.05) -> Doubt | None:
        """An effect that was not found is ruled out only below the smallest that matters."""
        if holds or self._smallest is None or self._estimate.interval is None:
            return otherwise
        if self._estimate.value < none + self._smallest:
            return doubt_about(self._estimate, none + self._smallest)
        return Doubt.of(self._estimate, none, level)

    def _record(
        self, rule: str, holds: bool, bounds: Sequence[float], doubt: Doubt | None, *, is_p: bool = False
    ) -> Self:
        value, interval, checks = self._estimate.value, self._estimate.interval, self._evidence.checks
        if doubt:
            self._evidence.doubts[len(checks)] = doubt
        checks.append(
            Check(
                label=self._label,
                value=value,
                rule=rule,
                holds=bool(holds),
                bounds=[float(bound) for bound in bounds if math.isfinite(bound)],
                interval=interval,
                marginal=doubt is not None,
                is_p=is_p,
            )
        )
        if not holds:
            raise RuleNotMet(f"{self._label or 'value'} is {with_interval(value, interval)}; needs {rule}")
        return self


def encodable(text: str) -> str:
    """A file name that is not UTF-8 holds characters that JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def _bound(bound: Any) -> float:
    """Every comparison with NaN is false, which would read as `fails`."""
    return float(bound) if isinstance(bound, float) and math.isinf(bound) else _float(bound)


def _rounded(value: float) -> float:
    """0.4 - 0.1 must count as 0.3."""
    return float(f"{float(value):.12g}")


def _plain(estimate: Estimate) -> Estimate:
    """With built-in, finite numbers only: those alone can travel between workers and into JSON."""
    interval = (
        None if estimate.interval is None else (_float(estimate.interval[0]), _float(estimate.interval[1]))
    )
    n, p = None if estimate.n is None else int(estimate.n), None if estimate.p is None else _float(estimate.p)
    return Estimate(_float(estimate.value), interval, n, p, estimate.unit and encodable(str(estimate.unit)))


def _float(value: Any) -> float:
    try:
        result = float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
        raise InputError(
            f"`expect` takes one number, and got a {type(value).__name__}{shape}; reduce it first"
        ) from None
    if not math.isfinite(result):
        raise NumericalError(f"a value or bound is {result}, so there is no verdict")
    return result
