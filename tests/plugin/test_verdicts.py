import json
import re
from xml.etree import ElementTree

import pytest

from tests.harness import run_in
from tests.plugin.helpers import Project, verdicts

CLAIMS = """
    import numpy as np
    import torch

    @claim("own.holds", source="A paper", published=3.56)
    def test_holds(expect):
        '''It is
        large.

        Not part of the statement.'''
        expect(np.float32(3.5)).at_least(torch.tensor(3))

    @claim("own.fails")
    def test_fails(expect):
        expect(Estimate(np.float64(0.25), (0.125, 0.75), np.int64(20))).above(0.5)

    @claim("own.not-applicable")
    def test_not_applicable():
        raise NotApplicable("there is no such head")

    @claim("own.bug")
    @pytest.mark.xfail
    def test_bug():
        {}["missing"]

    @claim("own.plain-holds")
    def test_plain_holds():
        assert 2 > 1

    @claim("own.plain-fails")
    def test_plain_fails():
        assert torch.arange(900.0).view(30, 30).sum() < 0

    @claim("own.nan")
    def test_nan(expect):
        expect(torch.tensor(float("nan"))).below(1)

    @claim("own.plain-nan")
    def test_plain_nan():
        assert torch.tensor(float("nan")) < 1

    @pytest.fixture
    def fragile():
        yield
        raise OSError("in teardown")

    @claim("own.teardown")
    def test_teardown(fragile):
        pass

    @claim("own.unchecked")
    def test_unchecked(expect):
        expect(1)

    @claim("own.hostile")
    def test_hostile(expect):
        expect.note("\\x1b[2J\\udcff")
        expect(1, "a\\x1b[31m\\nb").below(0)

    @claim("own.head")
    @pytest.mark.parametrize("head", [(9, 6), object()])
    def test_head(head):
        pass

    @claim("own.fixtures", scope="pair")
    def test_fixtures(subject, base, activations, expect):
        ours = activations(["a cat", "a red dog"], ["resid_post.1"])["resid_post.1"]
        theirs = base.activations(["a cat", "a red dog"], ["resid_post.1"])["resid_post.1"]
        assert ours.shape == (2, subject.shape.width)
        expect((ours - theirs).norm()).above(0)

    def test_ordinary():
        pass
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory, kit):
    project = Project(tmp_path_factory.mktemp("own"), kit.tuned)
    project.write(CLAIMS)
    return project


@pytest.fixture(scope="module")
def outcome(own, kit):
    return own.run(f"--claims-base={kit.base}", "--junitxml=junit.xml", "-o", "junit_family=xunit1")


def test_every_claim_gets_its_verdict_and_an_ordinary_test_none(outcome):
    assert {claim.removeprefix("own."): verdict for (claim, _), verdict in verdicts(outcome).items()} == {
        **dict.fromkeys(["holds", "plain-holds", "head[(9, 6)]", "head[head1]", "fixtures"], "holds"),
        **dict.fromkeys(["fails", "plain-fails", "hostile"], "fails"),
        "not-applicable": "n/a",
        **dict.fromkeys(["bug", "nan", "plain-nan", "teardown", "unchecked"], "error"),
    }
    assert outcome.code == 1


def test_a_row_holds_what_the_claim_stated_and_measured(outcome):
    holds, fails = outcome.row("own.holds"), outcome.row("own.fails")
    assert [holds[k] for k in ("value", "rule", "published", "statement", "marginal")] == [
        3.5,
        "≥ 3",
        "3.56",
        "It is large.",
        False,
    ]
    assert [fails[k] for k in ("value", "interval", "n", "marginal")] == [0.25, [0.125, 0.75], 20, True]
    assert outcome.row("own.not-applicable")["reason"] == "there is no such head"


def test_a_failure_prints_its_value_and_rule_and_no_tensor(outcome):
    assert "value is 0.250 [0.125, 0.750]; needs > 0.5" in outcome.output
    assert "tensor(404550.) < 0" in outcome.output
    assert "899." not in outcome.output


def test_an_error_names_its_claim_and_only_a_bug_gets_a_traceback(outcome):
    assert "ERROR in own.nan on tuned-7b: a value or bound is nan" in outcome.output
    assert '>       {}["missing"]' in outcome.output
    assert "NumericalError" not in outcome.output


def test_escape_codes_from_a_claim_do_not_reach_the_terminal(outcome):
    assert "\x1b" not in outcome.output
    assert r"a\x1b[31m\nb is 1" in outcome.output


def test_junit_carries_value_rule_and_verdict(own, outcome):
    cases = {
        c.get("name").partition("[")[0]: c
        for c in ElementTree.parse(own.folder / "junit.xml").iter("testcase")
    }
    properties = {p.get("name"): p.get("value") for p in cases["test_fails"].iter("property")}
    assert [properties[name] for name in ("value", "rule", "verdict")] == ["0.25", "> 0.5", "fails"]
    assert cases["test_fails"].find("failure") is not None
    assert cases["test_not_applicable"].find("skipped") is not None
    assert cases["test_nan"].find("properties/property[@name='verdict']").get("value") == "error"
    assert not list(cases["test_ordinary"].iter("property"))


def test_a_second_run_loads_no_model(own, kit, outcome):
    again = own.run(f"--claims-base={kit.base}", "-k", "own.fixtures")
    assert (outcome.report["run"]["model_loads"], again.report["run"]["model_loads"], again.code) == (2, 0, 0)
    assert again.row("own.fixtures") == outcome.row("own.fixtures")


def test_a_run_that_judges_nothing_is_red(own):
    outcome = own.run("-k", "own.not-applicable or own.fixtures")
    assert (outcome.code, set(verdicts(outcome).values())) == (1, {"n/a"})
    assert "No claim was judged" in outcome.output


def test_a_claim_can_name_its_checkpoint_and_then_needs_no_option(project):
    project.write(f"""
        @claim("own.deep", checkpoint="{project.model}")
        def test_deep(subject, expect):
            expect(subject.shape.layers).equals(4)
    """)
    outcome = run_in(project.folder, "pytest")
    assert (outcome.code, verdicts(outcome)) == (0, {("own.deep", "tuned-7b"): "holds"})
    assert "stand-in" not in outcome.output


def test_options_can_stand_in_pyproject_and_the_command_line_wins(project):
    project.write('@claim("own.a")\ndef test_a(): pass')
    table = f'model = {json.dumps(str(project.model))}\nprofile = "paper"\nsave = "baseline.json"\n'
    (project.folder / "pyproject.toml").write_text(f"[tool.mechkit]\n{table}")
    outcome = run_in(project.folder, "pytest", "--claims-save=other.json")
    assert (outcome.row("own.a")["subject"], outcome.report["run"]["profile"]) == (
        str(project.model),
        "paper",
    )
    assert [file.name for file in project.folder.glob("*.json")] == ["other.json"]


def test_the_table_keeps_its_lines_on_an_ascii_terminal(project):
    project.write('@claim("own.a")\ndef test_a(expect): expect(1).at_least(0)')
    ascii_only = "import sys\nsys.stdout.reconfigure(encoding='ascii')"
    (project.folder / "ascii_only.py").write_text(ascii_only)
    outcome = project.run("-s", "-o", "pythonpath=.", "-p", "ascii_only", "-v")
    assert re.search(r"^own.a holds 1\n +rule: \\u2265 0$", outcome.output, re.MULTILINE), outcome


def test_two_claims_cannot_share_an_id(project):
    project.write('@claim("own.a")\ndef test_a(): pass\n@claim("own.a")\ndef test_b(): pass')
    outcome = project.run()
    assert outcome.code == pytest.ExitCode.USAGE_ERROR
    assert "have one claim id, own.a" in outcome.output


def test_the_report_gives_the_stored_dtype_beside_the_measured_one(project):
    project.write('@claim("own.a")\ndef test_a(subject): subject.logit_gaps(["a cat"], [("a", "b")])')
    for _ in ("cold", "warm"):
        assert "cpu, bfloat16, stored in float32" in project.run("--claims-dtype=bfloat16").output
