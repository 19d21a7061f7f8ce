import json
import re
import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.harness import run_in
from tests.planted import save_planted
from tests.plugin.helpers import SHIFT, UNDRAWN, Project, changes, run_claims, verdicts, write_triplets

CLAIMS = """
    import json, os
    VALUES = {"large": 5, "small": -5, "edge": 0.0005} | json.loads(os.environ.get("VALUES", "{}"))

    @claim("own.large")
    def test_large(expect):
        expect(VALUES["large"]).above(0)

    @claim("own.small")
    def test_small(expect):
        expect(VALUES["small"]).above(0)

    @claim("own.edge")
    def test_edge(expect):
        expect(VALUES["edge"]).above(0)
"""
COMPARE = "--claims-compare=baseline.json"


def values(**moved):
    return {"VALUES": json.dumps(moved)}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, kit):
    project = Project(tmp_path_factory.mktemp("recorded"), kit.tuned)
    project.write(CLAIMS)
    project.write('@claim("own.apart")\ndef test_apart(): pass', "test_apart.py")
    outcome = project.run("--claims-save=baseline.json")
    assert (outcome.code, outcome.row("own.small")["verdict"]) == (0, "fails"), outcome
    return project.folder


@pytest.fixture
def project(project, recorded):
    shutil.copytree(
        recorded, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    return project


def test_a_recorded_failure_and_a_crossing_within_tolerance_are_green(project):
    outcome = project.run(COMPARE, env=values(large=5.01, edge=-0.0005))
    assert (outcome.code, changes(outcome)) == (0, {"own.edge": ("marginal", False)})
    assert "2 xfailed" in outcome.output
    assert "own.edge on tuned-7b: within noise: " in outcome.output


def test_a_moved_value_is_red_for_the_same_weights_and_prints_old_new_and_tolerance(project):
    outcome = project.run(COMPARE, env=values(large=6))
    assert (outcome.code, changes(outcome)) == (1, {"own.large": ("value", True)})
    assert "own.large on tuned-7b: value (red): holds 5 → holds 6 (tolerance 0.050)" in outcome.output


def test_other_weights_are_guarded_by_verdicts_unless_values_are_asked_for(project, kit):
    project.model = kit.larger
    outcome = project.run(COMPARE, env=values(large=6, small=5))
    assert (outcome.code, outcome.report["run"]["comparison"]["guard"]) == (0, "verdicts")
    assert f"differs: weights of {kit.larger}" in outcome.output
    assert project.run(COMPARE, "--claims-guard=values", env=values(large=6)).code == 1


def test_tolerances_come_from_pyproject_and_a_misspelt_one_is_mentioned(project):
    (project.folder / "pyproject.toml").write_text("[tool.mechkit.tolerances]\nown.large = 2\nown.lrage = 1")
    outcome = project.run(COMPARE, env=values(large=6))
    assert (outcome.code, changes(outcome)) == (0, {})
    assert re.findall(r"tolerance for (\S+) .* matches no claim", outcome.output) == ["own.lrage"]


def test_an_error_is_red_where_the_baseline_says_fails(project):
    outcome = project.run(COMPARE, env=values(small=float("nan")))
    assert (outcome.code, outcome.row("own.small")["verdict"]) == (1, "error")
    assert changes(outcome) == {"own.small": ("error", True)}


def test_a_vanished_claim_is_red_even_when_it_was_the_last(project):
    (project.folder / "test_apart.py").unlink()
    outcome = project.run(COMPARE)
    assert (outcome.code, changes(outcome)) == (1, {"own.apart": ("vanished", True)})

    project.write("def test_ordinary(): pass")
    outcome = project.run(COMPARE)
    assert outcome.code == 1
    assert "have vanished: own.apart, own.edge, own.large, own.small" in outcome.output


@pytest.mark.parametrize(
    "narrowing", ["-kown.large", "test_apart.py", "test_own.py::test_large", "--ignore=test_own.py"]
)
def test_narrowing_the_run_is_green(project, narrowing):
    outcome = project.run(COMPARE, narrowing)
    assert (outcome.code, changes(outcome), len(verdicts(outcome))) == (0, {}, 1)


def test_rerunning_the_last_failures_misses_no_claim(project):
    assert project.run(COMPARE, env=values(large=-1)).code == 1
    outcome = project.run(COMPARE, "--lf", "test_own.py", "test_apart.py")
    assert (outcome.code, verdicts(outcome)) == (0, {("own.large", "tuned-7b"): "holds"})


def test_a_failed_run_leaves_the_baseline_and_keeps_the_last_good_report(project):
    baseline, report = project.folder / "baseline.json", project.folder / "reports/latest/claims.json"
    before = baseline.read_bytes(), report.read_bytes()
    outcome = project.run("--claims-save=baseline.json", env=values(large=float("nan")))
    assert (outcome.code, "was not written, because claims ended in error" in outcome.output) == (1, True)

    project.write("import absent", "test_apart.py")
    outcome = project.run("--claims-save=baseline.json", "--continue-on-collection-errors")
    assert (outcome.code, outcome.report["run"]["partial"]) == (1, True)
    assert (baseline.read_bytes(), report.with_name("claims.previous.json").read_bytes()) == before


@pytest.fixture(scope="module")
def papers_baseline(tmp_path_factory, kit):
    folder = tmp_path_factory.mktemp("papers")
    assert run_claims(folder, *kit.alone, "-k", SHIFT, f"--claims-save={folder}/baseline.json").code == 0
    return folder / "baseline.json"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--claims-profile=paper", "another profile (quick, not paper)"),
        ("--claims-vary=question=reversed", "another protocol (question=justified, not reversed)"),
        ("--claims-triplets={}", "another framing data set (triplets.jsonl, since changed)"),
    ],
)
def test_a_baseline_that_answers_another_question_is_refused(tmp_path, kit, papers_baseline, option, message):
    option = option.format(write_triplets(tmp_path / "triplets.jsonl", first="Edited."))
    outcome = run_claims(tmp_path, *kit.alone, "-k", SHIFT, f"--claims-compare={papers_baseline}", option)
    assert (outcome.code, outcome.report) == (pytest.ExitCode.USAGE_ERROR, None)
    assert message in outcome.output


def test_damaging_a_checkpoint_in_place_turns_the_guard_red_and_names_what_moved(tmp_path):
    planted, baseline = save_planted(tmp_path), tmp_path / "baseline.json"
    planted.triplets.write_text("".join(planted.triplets.read_text().splitlines(keepends=True)[:14]))
    run = f"--claims-model={planted.tuned}", f"--claims-triplets={planted.triplets}"
    run += "-k", f"{SHIFT} or it-mostly-positive"
    assert run_claims(tmp_path, *run, f"--claims-save={baseline}").code == 0
    assert run_claims(tmp_path, *run, f"--claims-compare={baseline}").code == 0

    weights = load_file(planted.tuned / "model.safetensors")
    for name in weights:
        if re.search(r"layers\.2[34]\.self_attn\.o_proj", name):
            weights[name] = weights[name].clone()
            weights[name][2] = 0  # The writers' output along the judgment.
    save_file(weights, planted.tuned / "model.safetensors", metadata={"format": "pt"})
    outcome = run_claims(tmp_path, *run, f"--claims-compare={baseline}")
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (1, 1)
    for claim in (SHIFT, "framing.it-mostly-positive"):
        assert re.search(rf"{claim} on tuned: verdict \(red\): holds \S+ → fails", outcome.output), outcome


SAVE = "--claims-save=baseline.json"


def stored(project):
    return {
        row["id"]: row["value"]
        for row in json.loads((project.folder / "baseline.json").read_bytes())["claims"]
    }


@pytest.mark.parametrize("narrowing", ["-kown.large", "test_own.py::test_large", "--lf"])
def test_saving_a_narrowed_run_keeps_the_other_rows(project, narrowing):
    if narrowing == "--lf":
        project.run(COMPARE, env=values(large=6))
    outcome = project.run(SAVE, narrowing, env=values(large=6))
    assert (outcome.code, "keeps 3 rows" in outcome.output) == (0, True), outcome
    assert stored(project) == {"own.apart": None, "own.large": 6, "own.small": -5, "own.edge": 0.0005}


def test_rows_of_other_weights_are_neither_lost_nor_mixed_in(project, kit):
    before, project.model = stored(project), kit.larger
    outcome = project.run(SAVE, "-kown.large", env=values(large=6))
    assert (outcome.code, "would lose 3 rows" in outcome.output, stored(project)) == (1, True, before)


def test_saving_a_whole_run_drops_a_deleted_claim(project):
    (project.folder / "test_apart.py").unlink()
    assert (project.run(SAVE).code, sorted(stored(project))) == (0, ["own.edge", "own.large", "own.small"])


@pytest.mark.parametrize(
    ("in_project", "given", "code", "saved"),
    [("save", [COMPARE], 1, 5), ("report", [COMPARE, SAVE], 1, 5), ("compare", [SAVE], 0, 6)],
)
def test_a_red_is_overwritten_only_on_request(project, in_project, given, code, saved):
    value = "reports/latest" if in_project == "report" else "baseline.json"
    (project.folder / "pyproject.toml").write_text(f'[tool.mechkit]\n{in_project} = "{value}"')
    assert (project.run(*given, env=values(large=6)).code, stored(project)["own.large"]) == (code, saved)


def test_deleting_a_checkpoints_only_claim_is_red(tmp_path, kit):
    project = Project(tmp_path, None)
    for name, model in (("one", kit.tuned), ("two", kit.larger)):
        project.write(f'@claim("own.{name}", checkpoint="{model}")\ndef test_it(): pass', f"test_{name}.py")
    assert run_in(tmp_path, "pytest", *UNDRAWN, SAVE).code == 0
    (tmp_path / "pyproject.toml").write_text('[tool.mechkit]\ncompare = "baseline.json"')

    (tmp_path / "test_two.py").unlink()
    outcome = run_in(tmp_path, "pytest", *UNDRAWN)
    assert (outcome.code, changes(outcome)) == (1, {"own.two": ("vanished", True)})

    project.write("def test_ordinary(): pass", "test_one.py")
    outcome = run_in(tmp_path, "pytest", *UNDRAWN)
    assert (outcome.code, "have vanished: own.one, own.two" in outcome.output) == (1, True)


def test_an_unrelated_file_leaves_the_weights_the_same_and_an_unknown_digest_means_others(project):
    project.model = shutil.copytree(project.model, project.folder / "model")
    (project.model / "eval_results.json").write_text("{}")
    assert changes(project.run(COMPARE, env=values(large=6))) == {"own.large": ("value", True)}

    file = project.folder / "baseline.json"
    file.write_text(re.sub(r'"[0-9a-f]{64}"', '"unknown"', file.read_text()))
    assert [project.run(COMPARE, env=values(large=x)).code for x in (6, 3)] == [0, 1]
