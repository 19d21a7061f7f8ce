"""What is no measurement gives no verdict, and a property gives the same one in every run."""

import pytest

from tests.plugin.helpers import Project, changes, run_fresh

BODIES = {
    "return -5 > 0": "error",
    "return True": "error",
    "return expect(1).above(0)": "holds",
    "expect(1).above(0); expect(-5, 'the control')": "error",
    "torch.nn.MultiheadAttention(5, 2)": "error",
    "assert 1 > 2": "fails",
    "helper()": "fails",
    "torch.testing.assert_close(torch.ones(1), torch.zeros(1))": "fails",
    "np.testing.assert_allclose(1, 2)": "fails",
    "pytest.fail('no')": "fails",
    "with pytest.raises(KeyError): pass": "fails",
    "with contextlib.suppress(AssertionError): expect(-1).above(0)": "fails",
    "with subtests.test(): expect(-1).above(0)": "fails",
    "with subtests.test(): assert -1 > 0": "fails",
    "with subtests.test(): 1 / 0": "error",
    "with subtests.test(): raise NotApplicable('no such layer')": "n/a",
    "with subtests.test(): expect(1).above(0)": "holds",
    "expect(bootstrap_mean([1.0])).interval_above(0)": "n/a",
    "expect(bootstrap_mean([1.0])).above(0)": "n/a",
}
HEADER = """
import contextlib, numpy as np, torch
from mechkit import bootstrap_mean

def helper():
    assert False

@claim("own.async")
async def test_async(): pass
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, kit):
    project = Project(tmp_path_factory.mktemp("bodies"), kit.tuned)
    claims = (
        f'@claim("own.{n}")\ndef test_{n}(expect, subtests):\n    {body}\n' for n, body in enumerate(BODIES)
    )
    project.write(HEADER + "".join(claims))
    return project.run()


@pytest.mark.parametrize(("number", "body"), list(enumerate(BODIES)))
def test_the_verdict_of(outcome, number, body):
    assert outcome.row(f"own.{number}")["verdict"] == BODIES[body]


def test_an_async_claim_is_an_error(outcome):
    assert (outcome.row("own.async")["verdict"], "async def" in outcome.row("own.async")["reason"]) == (
        "error",
        True,
    )


PROPERTIES = """
    import pathlib
    from hypothesis import given, strategies as st

    @claim("own.holds")
    @given(x=st.floats(1, 2), word=st.text("abc", min_size=1))
    def test_holds(subject, expect, x, word):
        subject.logit_gaps([word[:1]], [("a", "b")])
        with pathlib.Path("drawn").open("a") as file:
            print(repr(2 + (x * 977) % 1), word, file=file)
        expect(2 + (x * 977) % 1).below(3)

    @given(n=st.integers(0, 1000))
    @claim("own.fails")
    def test_fails(subject, expect, n):
        if n == 1:
            raise NotApplicable("one is too few")
        expect(n).below(50)

    @claim("own.absent")
    @given(n=st.integers(0, 9))
    def test_absent(n):
        raise NotApplicable("there is no such head")

    @claim("own.band")
    @given(n=st.integers(0, 1000))
    def test_band(expect, n):
        expect(9 if n < 900 else 0).between(3, 4)
"""


def test_a_property_draws_alike_cold_and_warm_and_gives_its_worst_value_and_smallest_failure(project):
    project.write(PROPERTIES)
    file, model = project.folder / "drawn", f"--claims-model={project.model}"

    def run(*words):
        file.write_text("")
        return run_fresh(project.folder, model, "--claims-cache=cache", *words), file.read_text()

    (first, drawn), (second, again) = run("--claims-save=b.json"), run("--claims-compare=b.json")
    assert (first.code, second.code, changes(second), again) == (0, 0, {}, drawn), (first, second)
    assert first.row("own.holds")["value"] == max(float(line.split()[0]) for line in drawn.splitlines())
    fails = first.row("own.fails")
    assert (fails["verdict"], fails["value"] > 50, "n=50" in fails["reason"]) == ("fails", True, True)
    assert (first.row("own.absent")["verdict"], first.row("own.band")["value"]) == ("n/a", 0)
    assert "n=50" in (project.folder / "reports/latest/claims.md").read_text()
    assert run("--claims-vary=seed=1")[1] != drawn
