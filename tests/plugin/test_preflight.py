import shutil
import socket
import threading

import pytest

from tests.harness import ROOT
from tests.models.mock_hub import TOKEN, MockHub
from tests.plugin.helpers import FAULTS, FEW, SHIFT, logged, run_claims, run_fresh, verdicts, write_triplets
from tests.tiny import END_OF_TURN, save_tiny

GEMMA3 = ("google/gemma-3-4b-pt", "google/gemma-3-4b-it", "google/gemma-3-12b-it")


def run_against(endpoint, folder, *arguments):
    places = f"--claims-cache={folder}/cache", f"--claims-report={folder}/report"
    hub = {"HF_ENDPOINT": endpoint, "HF_HOME": str(folder / "hub"), "HF_TOKEN": TOKEN}
    quiet = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return run_fresh(ROOT, "claims/", *places, *arguments, report=folder / "report", **hub, **quiet)


def test_without_access_the_run_is_red_and_short_and_says_once_what_to_do(tmp_path):
    with MockHub(dict.fromkeys(GEMMA3, (403, "GatedRepo"))) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        outcome = run_against(hub.url, tmp_path, "-m", "gemma3")
        hub.shutdown()
    assert outcome.code == 1
    assert len(outcome.output.splitlines()) < 100
    assert [outcome.output.count(f"{name}: it is gated; accept") for name in GEMMA3] == [1, 1, 1]
    assert set(verdicts(outcome).values()) == {"error"}
    assert TOKEN not in outcome.output + str(outcome.report)


def test_no_network_gives_one_line(tmp_path):
    # The client would wait between its retries.
    (tmp_path / "impatient.py").write_text("import time\ntime.sleep = lambda seconds: None\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Held, so that nothing else can listen there.
        endpoint, plugin = f"http://127.0.0.1:{closed.getsockname()[1]}", ("-p", "impatient")
        outcome = run_against(
            endpoint, tmp_path, "--claims-model=some/model", *FEW, "-o", f"pythonpath={tmp_path}", *plugin
        )
    assert outcome.code == 1
    assert outcome.output.count("the hub cannot be reached") == 1, outcome
    assert "Traceback" not in outcome.output


def assert_stopped_before_loading(outcome, *words):
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (1, 0), outcome
    assert set(verdicts(outcome).values()) == {"error"}
    (line,) = (line for line in outcome.output.replace("\n  ", " ").splitlines() if words[0] in line)
    assert all(word in line for word in words), line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["bad.jsonl", "line 1", "sympathetic"]),
        ("cat " * 3000, ["'t0'", "sympathetic", "context"]),
        (f"Stop.{END_OF_TURN}", ["'t0'", END_OF_TURN]),
    ],
    ids=["empty", "too-long", "control-token"],
)
def test_a_bad_text_stops_both_papers_before_any_model_loads(tmp_path, kit, text, words):
    triplets = write_triplets(tmp_path / "bad.jsonl", first=text)
    outcome = run_claims(tmp_path, *kit.pair, f"--claims-triplets={triplets}", *FEW)
    assert_stopped_before_loading(outcome, *words)


def test_a_base_of_another_shape_stops_the_run_before_any_model_loads(tmp_path, kit):
    other = save_tiny("llama", tmp_path / "other", num_hidden_layers=2)
    outcome = run_claims(tmp_path, *kit.alone, f"--claims-base={other}", *FEW)
    assert_stopped_before_loading(outcome, "is not the base of", "layers: 2 against 4")


def test_the_same_weights_under_two_names_are_named_and_still_measured(project, kit):
    project.write(
        'from mechkit import claim\n@claim("own.deep")\n'
        "def test_deep(subject, base, expect):\n    expect(base.shape.layers).above(1)\n"
    )
    for name, source in {"step-1": kit.base, "step-2": kit.tuned, "step-3": kit.tuned}.items():
        shutil.copytree(source, project.folder / name)
    outcome = project.run("--claims-model=step-*", "--claims-base=step-1")
    said = " ".join(outcome.output.split())
    assert "step-1 (as base) and step-1 have the same weights" in said, outcome
    assert "step-2 and step-3 have the same weights" in said
    assert list(verdicts(outcome).values()) == ["holds"] * 4


def test_a_missing_checkpoint_is_an_error_and_the_others_are_still_judged(tmp_path, kit):
    log = {"FAULT_LOG": str(tmp_path / "log")}
    outcome = run_claims(
        tmp_path, *kit.alone, f"--claims-model={tmp_path}/typo", "-k", SHIFT, *FAULTS, env=log
    )
    assert verdicts(outcome) == {(SHIFT, "tuned-7b"): "fails", (SHIFT, "typo"): "error"}
    assert outcome.output.index("no such folder") < outcome.output.index("FAILURES")
    # Only what the claim needs was computed.
    assert not [
        name for _, name in logged(tmp_path / "log", "stored") if "steering" in name or "probe" in name
    ]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--claims-vary=colour=red", "unknown variation"),
        ("--claims-compare=absent.json", "no such file"),
        ("--claims-report=pyproject.toml/report", "not a writable folder"),
    ],
)
def test_a_bad_option_is_refused_at_once(project, option, message):
    outcome = project.run(option)
    assert (outcome.code, outcome.report) == (pytest.ExitCode.USAGE_ERROR, None)
    assert message in outcome.output
