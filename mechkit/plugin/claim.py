"""The `@claim` decorator."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import pytest

from mechkit.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
Scope = Literal["audited", "base", "pair", "each", "all", "all_audited"]
MARK = "mechkit_claim"
CASE_FIXTURE = "mechkit_trial"


@dataclass(frozen=True)
class Gate:
    """A claim that others presuppose: met where it holds or, if a bound is given, its interval is above."""

    claim: str
    name: str | None = None
    """What it establishes, for readers: "a shift"."""
    interval_above: float | None = None

    def __post_init__(self) -> None:
        check_id(self.claim)
        if not isinstance(self.name, str | None) or not isinstance(self.interval_above, int | float | None):
            raise InputError(f"the gate {self.claim}: name must be a string, and interval_above a number")


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    source: str | None
    rule: str | None
    published: str | None
    scope: Scope
    checkpoint: str | None
    tolerance: float | None
    gates: tuple[Gate, ...] = ()
    revision: int = 1
    module: str = ""

    @property
    def group(self) -> str:
        return self.id.partition(".")[0]

    @property
    def is_pooled(self) -> bool:
        return self.scope.startswith("all")


def claim(
    id: str,
    *,
    source: str | None = None,
    rule: str | None = None,
    published: str | float | None = None,
    scope: Scope = "audited",
    checkpoint: str | None = None,
    tolerance: float | None = None,
    gates: Sequence[Gate | str] = (),
    revision: int = 1,
) -> Callable[[F], F]:
    """Make a test a claim, with a verdict and a row in the report. Its docstring is the statement.

    `scope` says what it is judged on: every `audited` checkpoint; their `base`; each `pair`, through the
    fixtures `subject` and `base`; `each` of the two; or pooled, `all` or `all_audited` together.
    `checkpoint` is the subject where the run names none. `rule` describes the test for readers, and
    defaults to what `expect` was asked. `tolerance` is the least change of value that a guard counts.

    `gates` are the claims that this one presupposes, by id or as a `Gate`. They run first, and where one is
    not met this claim is `n/a` and does not run. Raise `revision` with a change of rule or measurement: a
    baseline of an earlier one then names the row and does not count it.
    """
    check_id(id)
    presupposed = as_gates(gates, f"claim {id}")
    if type(revision) is not int or revision < 1:
        raise InputError(f"claim {id}: the revision must be a whole number of at least 1, not {revision!r}")
    if scope not in get_args(Scope):
        raise InputError(
            f"claim {id}: the scope {scope!r} is not audited, base, pair, each, all or all_audited"
        )
    if not all(isinstance(text, str | None) for text in (source, rule, checkpoint)):
        raise InputError(f"claim {id}: source, rule and checkpoint must be strings")
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"claim {id}: the tolerance must be a number of at least 0, not {tolerance!r}")

    def decorate(test: F) -> F:
        statement = " ".join((inspect.getdoc(test) or "").partition("\n\n")[0].split())
        printed = None if published is None else str(published)
        rest = scope, checkpoint, tolerance, presupposed, revision, test.__module__
        marked = getattr(pytest.mark, MARK)(Claim(id, statement, source, rule, printed, *rest))
        decorated: F = pytest.mark.usefixtures(CASE_FIXTURE)(marked(test))
        return decorated

    return decorate


def claim_among(marks: Iterable[pytest.Mark]) -> Claim | None:
    return next((mark.args[0] for mark in marks if mark.name == MARK), None)


def as_gates(gates: Sequence[Gate | str], owner: str) -> tuple[Gate, ...]:
    if not isinstance(gates, list | tuple) or not all(isinstance(gate, Gate | str) for gate in gates):
        raise InputError(f'{owner}: gates is a list of claim ids or Gates, such as ["a.b"], not {gates!r}')
    return tuple(Gate(gate) if isinstance(gate, str) else gate for gate in gates)


def check_id(id: str) -> None:
    if not isinstance(id, str) or not re.fullmatch(r"[\w.+-]+", id):
        raise InputError(f'an id is letters, digits, dots and hyphens, as in @claim("a.b"), not {id!r}')
