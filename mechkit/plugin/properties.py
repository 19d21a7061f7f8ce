"""A claim under hypothesis's `@given`: the same draws in every run, the worst value, the smallest failure."""

import contextlib
import functools
import reprlib
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

from mechkit.plugin.calling import returning_nothing
from mechkit.verdicts.examples import Examples
from mechkit.verdicts.rule import Evidence, RuleNotMet, encodable, why_missed

_SHOWN = reprlib.Repr()
_SHOWN.maxstring = _SHOWN.maxother = 200
_SHOWN.maxlist = _SHOWN.maxtuple = _SHOWN.maxdict = _SHOWN.maxset = 20


def is_property(function: object) -> bool:
    return bool(getattr(function, "is_hypothesis_test", False))


@contextlib.contextmanager
def as_property(
    function: Callable[..., Any], evidence: Evidence, seed: int, fixtures: Collection[str]
) -> Iterator[None]:
    """Around one run of the claim. `fixtures` names the arguments that are not drawn."""
    from hypothesis import HealthCheck, Phase, settings
    from hypothesis.internal.conjecture import providers

    test: Any = getattr(function, "__func__", function)
    inner, examples = returning_nothing(test.hypothesis.inner_test), Examples(evidence)
    failing: list[str] = []

    @functools.wraps(inner)
    def run_example(*arguments: Any, **named: Any) -> None:
        __tracebackhide__ = True
        drawn = ", ".join(f"{name}={_SHOWN.repr(x)}" for name, x in named.items() if name not in fixtures)
        examples.begin()
        try:
            inner(*arguments, **named)
            if missed := [check for check in evidence.checks if not check.holds]:
                raise RuleNotMet(why_missed(missed[0]))
        except BaseException as error:
            # Hypothesis ends by running the smallest failing example again.
            failing[:] = [f"{drawn}: {error}" if isinstance(error, RuleNotMet) else drawn]
            raise
        finally:
            examples.end()

    own, own_seed = test._hypothesis_internal_use_settings, test._hypothesis_internal_use_seed
    changed = {
        "_hypothesis_internal_use_seed": seed if own_seed is None else own_seed,
        # A model's first call is slow, and nothing that an earlier run found may shape this one.
        "_hypothesis_internal_use_settings": settings(
            own,
            database=None,
            derandomize=False,
            deadline=None,
            report_multiple_bugs=False,
            phases=[phase for phase in own.phases if phase != Phase.explain],
            suppress_health_check=list(HealthCheck),
        ),
    }
    with (
        mock.patch.dict(vars(test), changed),
        mock.patch.object(test.hypothesis, "inner_test", run_example),
        # It would also draw the literals of whichever modules happen to be imported by now.
        mock.patch.object(providers, "_get_local_constants", providers.Constants),
        mock.patch.object(providers, "CONSTANTS_CACHE", {}),
    ):
        try:
            yield
        except BaseException:
            evidence.example = encodable(failing[0]) if failing else None
            raise
        finally:
            examples.keep_worst()
