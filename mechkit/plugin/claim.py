"""The `@claim` decorator."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import pytest

from mechkit.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
Scope = Literal["audited", "base", "pair", "each", "all", "all_audited"]
MARK = "mechkit_claim"
CASE_FIXTURE = "_mechkit_case"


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
) -> Callable[[F], F]:
    """Make a test a claim, with a verdict and a row in the report. Its docstring is the statement.

    `scope` says what it is judged on: every `audited` checkpoint; their `base`; each `pair`, through the
    fixtures `subject` and `base`; or `each` of the two. (`all` and `all_audited` serve mechkit's own claims.)
    `checkpoint` is the subject where the run names none. `rule` describes the test for readers, and
    defaults to what `expect` was asked. `tolerance` is the least change of value that a guard counts.
    """
    if not isinstance(id, str) or not re.fullmatch(r"[\w.+-]+", id):
        raise InputError(
            f'a claim needs an id of letters, digits, dots and hyphens, as in @claim("a.b"): {id!r}'
        )
    if scope not in get_args(Scope):
        raise InputError(f"claim {id}: the scope {scope!r} is not audited, base, pair or each")
    if not all(isinstance(text, str | None) for text in (source, rule, checkpoint)):
        raise InputError(f"claim {id}: source, rule and checkpoint must be strings")
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"claim {id}: the tolerance must be a number of at least 0, not {tolerance!r}")

    def decorate(test: F) -> F:
        statement = " ".join((inspect.getdoc(test) or "").partition("\n\n")[0].split())
        printed = None if published is None else str(published)
        marked = getattr(pytest.mark, MARK)(
            Claim(id, statement, source, rule, printed, scope, checkpoint, tolerance)
        )
        decorated: F = pytest.mark.usefixtures(CASE_FIXTURE)(marked(test))
        return decorated

    return decorate


def claim_among(marks: Iterable[pytest.Mark]) -> Claim | None:
    return next((mark.args[0] for mark in marks if mark.name == MARK), None)
