import json
import random
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from safetensors.torch import load_file, save_file

from tests.harness import Outcome
from tests.plugin.helpers import FAULTS, FEW, SHIFT, apart_from_loads, logged, run_claims, start_claims


class Clean(NamedTuple):
    outcome: Outcome
    folder: Path
    entries: list[str]


def start(folder, kit, *arguments, fault="", log="log"):
    env = {"FAULT": fault, "FAULT_LOG": log and str(folder / log)}
    return start_claims(folder, *kit.pair, *FEW, *FAULTS, *arguments, env=env)


def stored(folder):
    return sorted(name for _, name in logged(folder / "log", "stored"))


@pytest.fixture(scope="module")
def clean(tmp_path_factory, kit):
    folder = tmp_path_factory.mktemp("clean")
    outcome = start(folder, kit, f"--claims-save={folder}/baseline.json").wait()
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (0, 2), outcome
    return Clean(outcome, folder, stored(folder))


@pytest.fixture
def warm(tmp_path, clean):
    shutil.copytree(clean.folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("log"))
    return tmp_path


def test_the_report_does_not_depend_on_order_or_on_the_cache(warm, kit, clean):
    backwards = "def pytest_collection_finish(session): session.items.reverse()\n"
    (warm / "backwards.py").write_text(backwards)
    outcome = start(warm, kit, "-o", f"pythonpath={warm}", "-p", "backwards", "-v").wait()
    on_the_base = [line for line in outcome.output.splitlines() if f"[{kit.base}] " in line and "%]" in line]
    assert "framing/" in on_the_base[-1], outcome
    assert (outcome.report["run"]["model_loads"], stored(warm)) == (0, [])
    assert json.dumps(apart_from_loads(outcome)) == json.dumps(apart_from_loads(clean.outcome))


def test_a_row_does_not_depend_on_the_selection(tmp_path, kit, clean):
    assert start(tmp_path, kit, "-k", SHIFT).wait().report["claims"] == [clean.outcome.row(SHIFT)]


def test_a_run_killed_again_and_again_resumes_and_redoes_nothing(tmp_path, kit, clean):
    rng = random.Random(0)
    for _ in range(3):
        moment = rng.randrange(2, len(clean.entries) // 3)
        killed = start(tmp_path, kit, fault=f"SIGKILL:{moment}").wait()
        assert (killed.code, killed.report) == (-signal.SIGKILL, None)
    assert apart_from_loads(start(tmp_path, kit).wait()) == apart_from_loads(clean.outcome)
    assert stored(tmp_path) == clean.entries


def test_ctrl_c_leaves_a_partial_report_that_cannot_be_a_baseline(warm, kit, clean):
    shutil.rmtree(warm / "cache")
    fault = f"SIGINT:{len(clean.entries) - 2}"
    outcome = start(warm, kit, f"--claims-save={warm}/baseline.json", fault=fault).wait()
    assert (outcome.code, outcome.report["run"]["partial"]) == (pytest.ExitCode.INTERRUPTED, True)
    assert 0 < len(outcome.report["claims"]) < len(clean.outcome.report["claims"])
    assert all(row in clean.outcome.report["claims"] for row in outcome.report["claims"])
    assert "PARTIAL" in outcome.output
    assert "PARTIAL" in (warm / "report/claims.md").read_text()
    assert (warm / "baseline.json").read_bytes() == (clean.folder / "baseline.json").read_bytes()

    refused = start(warm, kit, f"--claims-compare={warm}/report/claims.json").wait()
    assert (refused.code, "is a partial report" in refused.output) == (pytest.ExitCode.USAGE_ERROR, True)


def test_damaged_entries_are_recomputed_with_a_warning_even_if_warnings_are_errors(warm, kit, clean):
    for number, name in enumerate(clean.entries):
        entry = warm / "cache/entries" / name
        content = bytearray(entry.read_bytes())
        content[-3] ^= 1
        entry.write_bytes([content[: len(content) // 2], b"", content][number % 3])
    outcome = start(warm, kit, "-W", "error::UserWarning", "-W", "ignore::pytest.PytestWarning").wait()
    assert apart_from_loads(outcome) == apart_from_loads(clean.outcome)
    # Outlines serve the estimate alone, which takes a damaged entry for work that is done.
    again, first = ([x for x in names if "/outline/" not in x] for names in (stored(warm), clean.entries))
    assert again == first
    assert "recomputing the damaged cache entry" in outcome.output


def test_a_cache_that_cannot_be_written_costs_no_result(tmp_path, kit, clean):
    (tmp_path / "cache").write_text("a file in the folder's place")
    outcome = start(tmp_path, kit).wait()
    assert apart_from_loads(outcome) == apart_from_loads(clean.outcome)
    assert outcome.output.count("cannot write to the cache") == 1


def test_a_full_disk_is_red_and_leaves_report_and_baseline_whole(warm, kit, clean):
    shutil.rmtree(warm / "cache")
    # The limit binds the captured output too, hence so little of it.
    quiet, save = ("-qq", "--no-summary"), f"--claims-save={warm}/baseline.json"
    outcome = start(warm, kit, *quiet, save, "-k", SHIFT, fault="disk:4000", log="").wait()
    assert outcome.code == 1
    assert "Cannot write the report" in outcome.output
    assert "Cannot write the baseline" in outcome.output
    for name in ("baseline.json", "report/claims.json", "report/claims.md"):
        assert (warm / name).read_bytes() == (clean.folder / name).read_bytes()
    assert not list(warm.rglob("*.partial"))


def test_two_runs_on_one_cache_share_the_work(tmp_path, kit, clean):
    shared = f"--claims-cache={tmp_path}/cache"
    for name in "ab":
        (tmp_path / name).mkdir()
    runs = [start(tmp_path / name, kit, shared, log="../log") for name in "ab"]
    assert [apart_from_loads(run.wait()) for run in runs] == [apart_from_loads(clean.outcome)] * 2
    assert stored(tmp_path) == clean.entries


def test_out_of_memory_in_a_sweep_halves_the_batch_until_nothing_fits(tmp_path, kit, clean):
    claim = "controls.steering-beats-random"
    sweep = "-k", f"{claim} and tuned-7b"
    hopeless = start(tmp_path, kit, *sweep, fault="memory:0").wait()
    assert (hopeless.code, hopeless.row(claim)["verdict"]) == (1, "error")
    assert "out of memory on cpu with one prompt" in hopeless.row(claim)["reason"]

    outcome = start(tmp_path / "roomier", kit, *sweep, fault="memory:20", log="").wait()
    assert "halving the batch" in outcome.output
    assert outcome.row(claim) == clean.outcome.row(claim, kit.tuned) | {"only_as_gate": False}
    assert outcome.report["tables"]["steering.sweep"] == [
        row for row in clean.outcome.report["tables"]["steering.sweep"] if row["subject"] == str(kit.tuned)
    ]


def test_overflow_in_half_precision_is_an_error_and_no_verdict(tmp_path, kit):
    model = shutil.copytree(kit.tuned, tmp_path / "loud")
    weights = load_file(kit.tuned / "model.safetensors")
    for name in ("up_proj", "down_proj"):
        weights[f"model.layers.1.mlp.{name}.weight"] *= 1000
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})
    run = f"--claims-model={model}", *kit.data, "-k", SHIFT
    assert run_claims(tmp_path, *run).row(SHIFT)["verdict"] != "error"
    outcome = run_claims(tmp_path, *run, "--claims-dtype=float16")
    assert (outcome.code, outcome.row(SHIFT)["verdict"], outcome.row(SHIFT)["value"]) == (1, "error", None)
    assert "--claims-dtype=float32" in outcome.output
