"""What `make gpu-check` records. The slow test runs its stages; the others stand in for their processes."""

import json
import time

import psutil
import pytest

from benchmarks import gpu
from benchmarks.harness import Harness
from benchmarks.measure import Timed
from tests import tiny
from tests.gpu import check

ROWS = [{"work": "framing", "ours": {"seconds": 12.5}}]


@pytest.fixture
def record(tmp_path):
    def record(*arguments):
        status = check.main([f"--record={tmp_path}/record.json", *arguments])
        return status, json.loads((tmp_path / "record.json").read_bytes())

    return record


@pytest.fixture
def seen(monkeypatch):
    """What the three processes leave behind, for a test to change."""
    seen = {"skipped": 1, "verdict": "fails", "benchmark": 0}

    def run(self, *arguments):
        counts = f'tests="3" failures="0" errors="0" skipped="{seen["skipped"]}"'
        if "benchmarks" in arguments:
            (self.folder / "benchmark.json").write_text(json.dumps({"rows": ROWS}))
            return {"exit": seen["benchmark"], "output": []}
        if "claims/" in arguments:
            (self.folder / "report").mkdir()
            rows = [{"verdict": seen["verdict"], "reason": "why"}]
            (self.folder / "report/claims.json").write_text(json.dumps({"claims": rows}))
            return {"exit": 1, "output": []}
        (self.folder / "junit.xml").write_text(f"<testsuites><testsuite {counts}/></testsuites>")
        return {"exit": 0, "output": []}

    monkeypatch.setattr(check.Check, "run", run)
    monkeypatch.setattr(check, "real_gpus", lambda: (["a card"], None))
    monkeypatch.setattr(tiny, "save_tiny", lambda _, folder, **__: folder)
    return seen


def test_without_a_gpu_it_says_so_and_runs_nothing(record, monkeypatch, capsys):
    monkeypatch.setattr("mechkit.models.devices.gpu_count", lambda: 0)
    status, found = record()
    assert (status, found["outcome"], found["gpus"], "stages" in found) == (1, "no GPU", [], False)
    assert capsys.readouterr().out.startswith("No GPU, so nothing was run: torch")


def test_only_a_real_gpu_leaves_figures(record, seen):
    status, found = record()
    assert (status, found["outcome"], found["stages"]["benchmark"]["rows"]) == (0, "passed", ROWS)
    status, found = record("--pretend")
    assert (status, found["outcome"], found["gpus"]) == (0, "passed in pretence", [])
    assert "seconds" not in json.dumps(found)


@pytest.mark.parametrize(
    ("change", "stage", "outcome"),
    [
        ({"skipped": 3}, "cuda_tests", "failed"),
        ({"verdict": "error"}, "claims", "failed"),
        ({"benchmark": 1}, "benchmark", "failed"),
        ({"benchmark": None}, "benchmark", "timed out"),
    ],
)
def test_one_bad_stage_fails_the_check(record, seen, change, stage, outcome):
    seen.update(change)
    status, found = record()
    bad = {name: each["outcome"] for name, each in found["stages"].items() if each["outcome"] != "passed"}
    assert (status, found["outcome"], bad) == (1, "failed", {stage: outcome})


def test_the_figures_made_before_the_deadline_are_recorded(record, seen):
    seen["benchmark"] = None
    assert record()[1]["stages"]["benchmark"]["rows"] == ROWS


def test_the_benchmark_gives_each_figure_before_it_measures_the_next(tmp_path, monkeypatch):
    measured = []

    def side(**arguments):
        measured.append(arguments)
        details = {"device": "cpu", "tasks": [], "timed": 1, "generations": 1}
        return Timed(1.0, 1.0, None, [0.0]).noting(**details)

    monkeypatch.setattr(Harness, "side", lambda *_: side)
    monkeypatch.setattr(gpu.standins, "save_outline", lambda _, folder, seed: folder)
    assert [len(measured) for _ in gpu.rows(Harness(tmp_path, 1, tiny=True))] == [2, 3, 4]


def test_the_deadline_stops_a_stage(tmp_path):
    before = set(psutil.Process().children())
    found = check.Check(tmp_path, False, time.monotonic()).run("-c", "import time; time.sleep(60)")
    assert found["exit"] is None
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_all_its_stages_pass_on_the_pretend_gpu(record):
    status, found = record("--pretend")
    assert (status, found["outcome"]) == (0, "passed in pretence"), found
    assert "seconds" not in json.dumps(found)
