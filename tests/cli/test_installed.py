"""A user's jobs, from a built wheel in a fresh environment outside the checkout."""

import functools
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.cli.installing import install, run_installed
from tests.harness import ROOT
from tests.models.test_adapters import save_adapter
from tests.plugin.test_foreign_project import check_the_papers_words_work_in

HOSTILE = {
    "pytest.ini": "[pytest]\naddopts = --no-such-option\npython_functions = check_*\npythonpath = .\n",
    "pyproject.toml": '[tool.pytest.ini_options]\nrequired_plugins = ["absent"]\n',
    "conftest.py": "raise SystemExit('the conftest.py of the user was loaded')\n",
    "fixtures/__init__.py": "raise SystemExit('the fixtures of the user were loaded')\n",
    "claims/__init__.py": "raise SystemExit('the claims of the user were loaded')\n",
    "other_plugin.py": "raise SystemExit('a plugin of the user was loaded')\n",
    "other_plugin-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: other-plugin\nVersion: 1\n",
    "other_plugin-1.dist-info/entry_points.txt": "[pytest11]\nother = other_plugin\n",
}

OWN_CLAIMS = '''
import mechkit
from mechkit import claim

@claim("mine.width", checkpoint="step-1")
def test_width(activations, expect):
    """The residual stream is wide."""
    expect.note(mechkit.__file__)
    expect(activations(["a b"], ["resid_post.1"])["resid_post.1"].shape[-1]).at_least(16)

@claim("mine.depth", checkpoint="step-1")
def test_depth(subject, expect):
    expect(subject.shape.layers).at_least(100)
'''


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("environment"), wheel)


@pytest.fixture
def project(models, tmp_path):
    folder = shutil.copytree(models, tmp_path / "project")
    shutil.copy(ROOT / "tests/plugin/undrawn.py", folder)
    return folder


@pytest.fixture
def run(environment, project):
    return functools.partial(run_installed, environment, project)


def test_the_wheel_holds_the_suite_its_data_and_the_templates_and_no_litter(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}

    def files(*patterns):
        paths = [
            path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()
        ]
        return {path.as_posix() for path in paths if "__pycache__" not in path.parts}

    suite = files("conftest.py", "claims/**/*", "fixtures/**/*", "reports/baselines/*.json")
    assert held == files("mechkit/**/*") | {f"mechkit/_suite/{name}" for name in suite}
    assert "mechkit/_suite/fixtures/steering/data/pairs.csv" in held


@pytest.mark.parametrize("workers", ["0", "2"])
def test_audit_ignores_the_users_pytest_and_leaves_site_packages_alone(run, project, environment, workers):
    for name, text in HOSTILE.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    hostile = {"PYTEST_ADDOPTS": "--no-such-option", "PYTEST_PLUGINS": "absent", "PYTHONPATH": str(project)}
    before = set(environment.rglob("*"))

    words = ["--published", "-m", "gemma3", "-k", "it-shift-positive", "--junitxml", "claims/out.xml"]
    outcome = run("mechkit", "audit", *words, "-n", workers, "-p", "undrawn", env=hostile)

    assert outcome.code == 0, outcome
    assert outcome.row("framing.it-shift-positive", "google/gemma-3-4b-it")["verdict"] == "holds"
    assert str(environment) in outcome.output.partition("rootdir: ")[2].splitlines()[0]
    assert ElementTree.parse(project / "claims/out.xml").find(".//property[@value='holds']") is not None
    assert set(environment.rglob("*")) == before


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_a_series_and_an_adapter_whose_base_is_in_its_config(run, project):
    save_adapter(project / "base", project / "lora")
    words = [
        "--triplets",
        "triplets.csv",
        "-k",
        "it-shift-positive or pt-shift-null",
        "--save",
        "baseline.json",
    ]
    outcome = run("mechkit", "audit", "step-1", "step-2", "lora", *words)

    assert outcome.code == 0, outcome
    shifts = [
        outcome.row("framing.it-shift-positive", name)["value"] for name in ("step-1", "step-2", "lora")
    ]
    base = outcome.row("framing.pt-shift-null", project / "base")
    assert len({*shifts, base["value"]} - {None}) == 4
    assert outcome.row("framing.pt-shift-null", "step-1")["verdict"] == "n/a"
    assert all(f" on {name}. " in outcome.output for name in ("step-1", "step-2", "lora"))
    assert "framing.it-shift-positive" in (project / "reports/latest/claims.html").read_text("utf-8")

    assert run("mechkit", "compare", "baseline.json", "reports/latest").code == 0
    assert "lora" in run("mechkit", "cache").output


def test_the_example_behaviour_on_a_checkpoint_and_its_base(run, project):
    shutil.copytree(ROOT / "examples/reviews", project / "reviews")
    words = ["--behaviour", "reviews/reviews.toml", "-k", "it-shift-positive or pt-shift-null"]
    outcome = run(
        "mechkit", "audit", "step-1", "--base", "base", *words, "-p", "undrawn", env={"PYTHONPATH": "."}
    )

    assert outcome.row("framing.it-shift-positive")["verdict"] == "fails", outcome  # The weights are random.
    assert outcome.code == 1
    assert outcome.row("framing.pt-shift-null", "base")["n"] == 20
    assert "kettle" in {row["id"] for row in outcome.report["tables"]["framing.scores"]}


def test_a_users_own_claims_need_no_set_up(run, project, environment):
    (project / "test_mine.py").write_text(OWN_CLAIMS)
    outcome = run("pytest")

    assert outcome.code == 1, outcome
    assert [(row["verdict"], row["value"]) for row in outcome.report["claims"]] == [
        ("holds", 32),
        ("fails", 4),
    ]
    assert Path(outcome.row("mine.width")["notes"][0]).is_relative_to(environment)
    assert list((project / "cache/entries/step-1").rglob("*.safetensors"))


def test_the_papers_options_and_families_serve_a_project_with_fixtures_of_its_own(run, project):
    check_the_papers_words_work_in(project, functools.partial(run, "pytest"))


def test_list_finds_the_wheels_claims(run):
    assert run("mechkit", "list", "--markdown").output == (ROOT / "docs/claims.md").read_text("utf-8")
