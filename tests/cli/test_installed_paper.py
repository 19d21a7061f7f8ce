"""`examples/copying`, installed with pip beside the built wheel."""

import functools
import shutil

import pytest

from tests.cli.installing import build, install, run_installed
from tests.harness import ROOT

EXAMPLE = ROOT / "examples/copying"
GATE, BEHIND, POOLED = "copying.repeat-helps", "copying.later-half", "copying.every-checkpoint"


@pytest.fixture(scope="module")
def project(models, tmp_path_factory):
    return shutil.copytree(models, tmp_path_factory.mktemp("copying") / "project")


@pytest.fixture(scope="module")
def mechkit(wheel, project):
    environment = install(project.parent / "environment", wheel, build(EXAMPLE, project.parent / "wheel"))
    return functools.partial(run_installed, environment, project, "mechkit")


@pytest.fixture(scope="module")
def stressed(mechkit, project):
    """It fills the cache, so that no later run needs a model."""
    outcome = mechkit("audit", "step-1", "step-2", "-m", "copying", "--stress", "-n", "2")
    assert outcome.report, outcome
    shutil.copytree(project / "reports/latest", project / "stressed")
    return outcome


def test_it_is_short():
    files = [EXAMPLE / "pyproject.toml", *EXAMPLE.glob("copying/*.py")]
    assert sum(len(file.read_bytes().splitlines()) for file in files) < 150


def test_list_shows_its_thesis_and_claims_beside_the_bundled_ones(mechkit):
    lines = mechkit("list").output.splitlines()
    assert {GATE, BEHIND, POOLED, "framing.it-shift-positive"} <= set(lines)
    assert f"  The thesis copying.late needs {BEHIND}. It presupposes a copy." in lines


def test_random_weights_copy_nothing_so_its_gate_is_shut(stressed):
    assert stressed.code == 1
    assert {(row["id"], row["verdict"]) for row in stressed.report["claims"]} == {
        (GATE, "fails"),
        (BEHIND, "n/a"),
        (POOLED, "fails"),
    }
    assert [(t["id"], t["standing"]) for t in stressed.report["theses"]] == [
        ("copying.late", "untestable")
    ] * 2
    gains = [stressed.row(GATE, name)["value"] for name in ("step-1", "step-2")]
    assert stressed.row(POOLED)["value"] == pytest.approx(min(gains))


def test_stress_measures_each_of_its_variations(stressed):
    for row in (stressed.row(GATE, "step-1"), stressed.row(POOLED)):
        assert list(row["stress"]) == ["length=16", "seed=1", "seed=2"]
        assert len({row["value"], *(run["value"] for run in row["stress"].values())} - {None}) == 4


def test_the_page_shows_its_thesis_and_figure(stressed, project):
    page = (project / "stressed/claims.html").read_text("utf-8")
    assert "becomes readable in the later layers" in page
    assert 'aria-label="Where the copy appears: step-1 and step-2"' in page
    assert "gain from the repeat" in (project / "stressed/figures/copy_by_layer.svg").read_text("utf-8")


def test_merged_shards_pool_as_one_run_does_and_take_its_step_from_the_cache(mechkit, stressed):
    for name in ("step-1", "step-2"):
        mechkit("audit", name, "-m", "copying", f"--report=shards/{name}")
    merged = mechkit("merge", "shards/step-1", "shards/step-2")
    assert (merged.code, merged.report["run"]["model_loads"]) == (0, 0), merged
    unstressed = [row | {"stress": {}, "robustness": None} for row in stressed.report["claims"]]
    assert (merged.report["claims"], merged.report["tables"]) == (unstressed, stressed.report["tables"])
