import json
import re

import pytest

from tests.plugin.helpers import FAULTS, SHIFT, logged, run_claims, verdicts

GATE = """
    import json, os
    from pathlib import Path

    @claim("own.effect")
    def test_effect(subject, expect):
        size = json.loads(os.environ["EFFECT"])[Path(subject.name).name]
        expect(Estimate(size, (size - 1, size + 1))).at_least(5)
"""
BEHIND = """
    from pathlib import Path
    from mechkit import Gate, thesis

    thesis("own.thesis", "It is real and round.", gates=["own.effect"], needs=["own.shape"])

    @claim("own.shape", gates=["own.effect"])
    def test_shape(subject, expect):
        Path("computed").touch()
        expect(1).above(0)

    @claim("own.sign", gates=[Gate("own.effect", "an effect", interval_above=0)])
    def test_sign(): pass

    @claim("own.detail", gates=["own.shape"])
    def test_detail(): pass
"""


def effects(small, large=0):
    return {"EFFECT": json.dumps({"tuned-7b": small, "tuned-12b": large})}


def by_claim(outcome):
    return {claim: verdict for (claim, _), verdict in verdicts(outcome).items()}


@pytest.fixture
def project(project):
    # In this order of files, pytest alone would run the gate last.
    project.write(BEHIND, "test_behind.py")
    project.write(GATE, "test_gate.py")
    return project


def test_what_lies_behind_an_unmet_gate_is_not_run_and_names_it(project):
    outcome = project.run(env=effects(3))
    assert by_claim(outcome) == {
        "own.effect": "fails",
        "own.shape": "n/a",
        "own.detail": "n/a",
        "own.sign": "holds",
    }
    assert outcome.row("own.shape")["reason"] == "the gate own.effect fails"
    assert not (project.folder / "computed").exists()


def test_ungated_judges_it_all_the_same_says_so_and_supports_no_thesis(project):
    outcome = project.run("--claims-ungated", env=effects(0))
    assert [outcome.row(f"own.{name}")["verdict"] for name in ("shape", "sign")] == ["holds"] * 2
    assert "UNGATED" in outcome.output
    assert [thesis["standing"] for thesis in outcome.report["theses"]] == ["untestable"]


@pytest.mark.parametrize("narrowing", ["-kown.detail", "test_behind.py::test_detail"])
def test_gates_run_first_though_they_were_not_selected(project, narrowing):
    outcome = project.run(narrowing, "-v", env=effects(9))
    assert (outcome.code, set(by_claim(outcome).items())) == (
        0,
        {("own.effect", "holds"), ("own.shape", "holds"), ("own.detail", "holds")},
    )
    places = [outcome.output.index(f"::test_{name}") for name in ("effect", "shape", "detail")]
    assert places == sorted(places)


def test_a_gate_that_only_serves_others_fails_no_run_unless_nothing_else_was_judged(project):
    assert project.run("-kown.sign", env=effects(3)).code == 0
    outcome = project.run("-kown.sign", env=effects(0))
    assert (outcome.code, "No claim was judged" in outcome.output) == (1, True)


def test_the_last_failure_brings_its_gate(project):
    project.write('@claim("own.bad", gates=["own.effect"])\ndef test_bad(): assert False', "test_bad.py")
    project.run(env=effects(9))
    assert by_claim(project.run("--lf", env=effects(9))) == {"own.bad": "fails", "own.effect": "holds"}


def test_gates_are_per_checkpoint_and_a_pool_takes_those_that_pass_also_among_workers(project, kit):
    project.write('@claim("own.pooled", scope="all", gates=["own.effect"])\ndef test_pooled(): pass')
    serial, spread = (
        project.run(f"--claims-model={kit.larger}", *n, env=effects(0, 9)) for n in ([], ["-n2"])
    )
    assert [serial.row("own.shape", each)["verdict"] for each in (kit.tuned, kit.larger)] == ["n/a", "holds"]
    assert serial.row("own.pooled")["pool"] == [str(kit.larger)]
    assert all(serial.report[part] == spread.report[part] for part in ("claims", "theses"))
    assert "standing changes at" in (project.folder / "reports/latest/claims.md").read_text()
    assert re.search(r"UNTESTABLE on tuned-7b\..*SUPPORTED on tuned-12b\.", serial.output, re.DOTALL)


def test_a_gate_in_error_misspelt_or_in_a_circle_is_an_error(project):
    project.write("""
        @claim("own.typo", gates=["own.efect"])
        def test_typo(): pass

        @claim("own.hen", gates=["own.egg"])
        def test_hen(): pass

        @claim("own.egg", gates=["own.hen"])
        def test_egg(): pass
    """)
    outcome = project.run(env=effects(float("nan")))
    assert set(by_claim(outcome).values()) == {"error"}
    for claim, cause in (("shape", "nan"), ("typo", "own.efect names no claim"), ("hen", "circle")):
        assert cause in outcome.row(f"own.{claim}")["reason"]


def test_a_comparison_lists_changed_standings_first(project):
    assert project.run("--claims-save=baseline.json", env=effects(9)).code == 0
    outcome = project.run("--claims-compare=baseline.json", env=effects(0))
    (change,) = outcome.report["run"]["comparison"]["standings"]
    assert (outcome.code, change["old"], change["new"]) == (1, "supported", "untestable")
    comparison = outcome.output.partition("Against the baseline")[2]
    assert comparison.index("own.thesis") < comparison.index("own.shape")


def test_the_papers_gates_spare_both_models_the_work_behind_them(tmp_path, kit):
    log = tmp_path / "log"
    selection = "-m", "framing", "-k", "pt-not-causal or alignment-ratio or pt-shift-null"
    texts = [(f"{n // 2} good", f"{n // 2} bad")[:: (-1) ** n] for n in range(8)]  # The shifts cancel.
    rows = [f"t{n},{first},{second},red\n" for n, (first, second) in enumerate(texts)]
    (tmp_path / "even.csv").write_text("".join(["id,sympathetic,condemning,abstract\n", *rows]))
    selection += (f"--claims-triplets={tmp_path}/even.csv",)
    outcome = run_claims(tmp_path, *FAULTS, *kit.pair, *selection, env={"FAULT_LOG": str(log)})
    assert outcome.row(SHIFT)["only_as_gate"]
    assert outcome.row("controls.alignment-beats-permutation")["verdict"] == "fails"
    assert SHIFT in outcome.row("framing.pt-not-causal")["reason"]
    assert not [name for _, name in logged(log, "stored") if "subspace" in name or "logit_gaps" in name]
    assert len(logged(log, "loaded")) == 2
