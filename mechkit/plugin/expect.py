"""`expect(value).at_least(bound)`: record a value, its interval and its rule for the report, then assert."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, SupportsFloat

from mechkit.errors import InputError, NotApplicable, NumericalError
from mechkit.methods.estimate import Estimate, Undefined
from mechkit.report.schema import Check, Rows
from mechkit.report.wording import number


class RuleNotMet(AssertionError):
    pass


@dataclass
class Evidence:
    """What one run of a claim leaves for the report."""

    estimate: Estimate | None = None
    checks: list[Check] = field(default_factory=list)
    marginal: bool = False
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
        """`value` is one number, of any kind, or an `Estimate` with its interval."""
        if isinstance(value, Undefined):
            raise NotApplicable(value.reason, settled_by=value.settled_by)
        estimate = _plain(value if isinstance(value, Estimate) else Estimate(_float(value)))
        if estimate.n == 0:
            raise NotApplicable("it was measured on an empty set")
        self._evidence.estimate = self._evidence.estimate or estimate
        return Expectation(self._evidence, estimate, label)

    def note(self, text: str) -> None:
        """Add a remark to the claim's row."""
        self._evidence.notes.append(encodable(str(text)))


class Expectation:
    """Each method raises `AssertionError` if its rule is not met, and otherwise allows another."""

    def __init__(self, evidence: Evidence, estimate: Estimate, label: str | None) -> None:
        self._evidence, self._estimate = evidence, estimate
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
        holds = _rounded(low) <= _rounded(self._estimate.value) <= _rounded(high)
        return self._record(f"in {low:g} to {high:g}", holds, low, high)

    def interval_above(self, bound: float) -> Self:
        bound = _bound(bound)
        return self._record(f"95% interval above {bound:g}", self._interval[0] > bound, bound)

    def interval_contains(self, point: float) -> Self:
        point = _bound(point)
        return self._record(
            f"95% interval contains {point:g}", self._interval[0] <= point <= self._interval[1], point
        )

    def p_below(self, level: float) -> Self:
        self._p().below(level)
        return self

    def p_above(self, level: float) -> Self:
        self._p().above(level)
        return self

    def meets(self, rule: str, test: Callable[[Estimate], bool]) -> Self:
        """For a rule that the other methods cannot state."""
        return self._record(rule, test(self._estimate))

    @property
    def _interval(self) -> tuple[float, float]:
        if self._estimate.interval is None:
            raise InputError(
                "this rule needs an interval; pass `expect` an Estimate, such as bootstrap_mean's"
            )
        return self._estimate.interval

    def _p(self) -> "Expectation":
        if self._estimate.p is None:
            raise InputError("this rule needs a p-value; pass `expect` an Estimate that has one")
        return Expectation(self._evidence, Estimate(self._estimate.p), "p")

    def _compare(self, symbol: str, holds: Callable[[float, float], bool], bound: float) -> Self:
        bound = _bound(bound)
        return self._record(
            f"{symbol} {bound:g}", holds(_rounded(self._estimate.value), _rounded(bound)), bound
        )

    def _record(self, rule: str, holds: bool, *bounds: float) -> Self:
        value, finite = self._estimate.value, [float(b) for b in bounds if math.isfinite(b)]
        self._evidence.checks.append(
            Check(label=self._label, value=value, rule=rule, holds=bool(holds), bounds=finite)
        )
        if ends := self._estimate.interval:
            self._evidence.marginal |= any(ends[0] < bound < ends[1] for bound in finite)
        if not holds:
            interval = (
                f" [{', '.join(map(number, self._estimate.interval))}]" if self._estimate.interval else ""
            )
            raise RuleNotMet(f"{self._label or 'value'} is {number(value)}{interval}; needs {rule}")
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
    return Estimate(_float(estimate.value), interval, n, p, estimate.unit)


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
