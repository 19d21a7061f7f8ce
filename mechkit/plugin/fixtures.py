"""The fixtures that every project gets."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from mechkit.errors import MechkitError, NotApplicable
from mechkit.models.isolation import leaving_no_hooks
from mechkit.plugin.activation import activate
from mechkit.plugin.claim import CASE_FIXTURE

if TYPE_CHECKING:
    from mechkit.plugin.expect import Expect
    from mechkit.plugin.judging import Trial
    from mechkit.plugin.selection import Target
    from mechkit.studies.subject import Subject


@pytest.fixture(name=CASE_FIXTURE)
def _trial(request: pytest.FixtureRequest) -> Trial:
    if not hasattr(request, "param") or not (session := activate(request.config)):
        raise MechkitError(
            "name mechkit's fixtures as arguments of the test, so that it can be given its subjects"
        )
    return session.judging.begin(request.node)


@pytest.fixture
def _mechkit_subject(_mechkit_case: Trial) -> Iterator[Callable[[Target], Subject]]:
    """One `Subject` for each target, so that all fixtures of a test see the model that it has taken."""
    with leaving_no_hooks():
        yield functools.cache(_mechkit_case.subject)
    # pytest keeps a failed test's frames until the next test's body, and with them a model that it took.
    for name in ("last_exc", "last_value", "last_traceback"):
        vars(sys).pop(name, None)


@pytest.fixture
def subject(_mechkit_case: Trial, _mechkit_subject: Callable[[Target], Subject]) -> Subject:
    """The checkpoint under test. Its model is loaded only when needed."""
    return _mechkit_subject(_mechkit_case.case.targets[0])


@pytest.fixture
def base(_mechkit_case: Trial, _mechkit_subject: Callable[[Target], Subject]) -> Subject:
    """The subject's pretrained counterpart. Without one, the claim is n/a."""
    target = _mechkit_case.case.targets[0]
    if not (found := target if target.role == "base" else target.base):
        raise NotApplicable("there is no base model; name one with --claims-base")
    return _mechkit_subject(found)


@pytest.fixture
def activations(
    _mechkit_case: Trial, _mechkit_subject: Callable[[Target], Subject]
) -> Callable[..., dict[Any, Any]]:
    """`activations(prompts, sites)`: the subject's last-token activations, cached and on the device."""
    return _mechkit_subject(_mechkit_case.case.targets[0]).activations


@pytest.fixture
def expect(_mechkit_case: Trial) -> Expect:
    """`expect(value).at_least(bound)`: records the value, its interval and the rule, then asserts."""
    from mechkit.plugin.expect import Expect

    return Expect(_mechkit_case.evidence)
