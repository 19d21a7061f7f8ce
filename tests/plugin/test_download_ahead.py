import contextlib
import json
import threading

import pytest

from tests.models.mock_hub import MockHub
from tests.plugin.helpers import UNDRAWN, run_fresh

WEIGHTS = "model.safetensors"
# The first checkpoint's claim goes on only once the second one's weights are arriving.
CLAIMS = """
import os, pathlib, time
from mechkit import claim

@claim("own.overlap")
def test_overlap(subject):
    subject.activations(["a cat"], ["resid_post.0"])
    if awaited := subject.name == "lab/first" and os.environ.get("AWAITED"):
        deadline = time.monotonic() + 60
        while not list(pathlib.Path("hub").glob(awaited)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert not os.environ.get("FAIL")
"""


class WatchedHub(MockHub):
    def __init__(self, repos):
        super().__init__(repos)
        self.weights_sent, self.may_send_second = [], threading.Event()

    def send_file(self, repo, name, stream, content):
        if name == WEIGHTS:
            self.weights_sent.append(repo)
        if (repo, name) == ("lab/second", WEIGHTS):
            self.may_send_second.wait()
        with contextlib.suppress(ConnectionError):
            stream.write(content)


@pytest.fixture
def hub(kit):
    folders = {"lab/first": kit.tuned, "lab/second": kit.larger}
    repos = {name: {path.name: path.read_bytes() for path in at.iterdir()} for name, at in folders.items()}
    with WatchedHub(repos) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_send_second.set()
        server.shutdown()


@pytest.fixture
def run(hub, project):
    project.write(CLAIMS)
    settings = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(project.folder / "home"),
        "HF_HUB_CACHE": str(project.folder / "hub"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DOWNLOAD_TIMEOUT": "600",
        "MECHKIT_CACHE": str(project.folder / "cache"),
    }
    models = "--claims-model=lab/first", "--claims-model=lab/second"
    return lambda *arguments, **more: run_fresh(
        project.folder, *UNDRAWN, *models, *arguments, **settings, **more
    )


def test_the_next_weights_arrive_during_the_work_once_and_only_if_their_results_are_not_cached(
    run, hub, project
):
    hub.may_send_second.set()
    outcome = run(AWAITED=f"*second/snapshots/*/{WEIGHTS}")
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (0, 2), outcome
    assert hub.weights_sent == ["lab/first", "lab/second"]

    (link,) = project.folder.glob(f"hub/*second/snapshots/*/{WEIGHTS}")
    link.resolve().unlink()
    link.unlink()
    for entry in project.folder.glob("cache/entries/lab--first/activations/*"):
        entry.unlink()
    outcome = run()
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (0, 1), outcome
    assert hub.weights_sent == ["lab/first", "lab/second"]


def test_a_run_that_stops_early_ends_the_download_and_leaves_no_part_of_it(run, hub, project):
    part = "*second/blobs/*.incomplete"
    outcome = run("-x", AWAITED=part, FAIL="1")
    assert (outcome.code, "assert not '1'" in outcome.output) == (1, True), outcome
    assert not list(project.folder.glob(f"hub/{part}"))


def test_a_plan_gives_the_size_of_the_weights_that_are_still_to_come(run, hub, project):
    def downloads():
        assert run("--claims-plan").code == 0
        plan = json.loads((project.folder / "reports/latest/plan.json").read_bytes())
        return [each["download_bytes"] for each in plan["checkpoints"]]

    assert downloads() == [len(hub.repos[name][WEIGHTS]) for name in ("lab/first", "lab/second")]
    assert hub.weights_sent == []
    hub.may_send_second.set()
    assert run().code == 0
    assert downloads() == [0, 0]
