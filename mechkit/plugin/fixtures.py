"""The fixtures that every project gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from mechkit.errors import MechkitError, NotApplicable
from mechkit.plugin.activation import activate
from mechkit.plugin.claim import CASE_FIXTURE

if TYPE_CHECKING:
    from mechkit.plugin.expect import Expect
    from mechkit.plugin.judging import Trial
    from mechkit.studies.subject import Subject


@pytest.fixture(name=CASE_FIXTURE)
def _trial(request: pytest.FixtureRequest) -> Trial:
    if not hasattr(request, "param") or not (session := activate(request.config)):
        raise MechkitError(
            "name mechkit's fixtures as arguments of the test, so that it can be given its subjects"
        )
    return session.judging.begin(request.node)


@pytest.fixture
def subject(_mechkit_case: Trial) -> Subject:
    """The checkpoint under test. Its model is loaded only when needed."""
    return _mechkit_case.subject(_mechkit_case.case.targets[0])


@pytest.fixture
def base(_mechkit_case: Trial) -> Subject:
    """The subject's pretrained counterpart. Without one, the claim is n/a."""
    target = _mechkit_case.case.targets[0]
    if not (found := target if target.role == "base" else target.base):
        raise NotApplicable("there is no base model; name one with --claims-base")
    return _mechkit_case.subject(found)


@pytest.fixture
def activations(_mechkit_case: Trial) -> Callable[..., dict[Any, Any]]:
    """`activations(prompts, sites)`: the subject's last-token activations, cached and on the device."""
    return _mechkit_case.subject(_mechkit_case.case.targets[0]).activations


@pytest.fixture
def expect(_mechkit_case: Trial) -> Expect:
    """`expect(value).at_least(bound)`: records the value, its interval and the rule, then asserts."""
    from mechkit.plugin.expect import Expect

    return Expect(_mechkit_case.evidence)
