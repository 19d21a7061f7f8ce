"""`pytest claims/ -m gemma3` as on a runner: a pretend GPU, empty caches, and servers on the loopback."""

import dataclasses
import functools
import json
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from transformers import AutoModelForCausalLM

from fixtures.checkpoints import FRAMING
from fixtures.framing import release
from tests.fixtures import material
from tests.harness import ROOT, run_in
from tests.models.mock_hub import MockHub, client_environment
from tests.tiny import save_tiny

REPOS = [entry.name for entry in FRAMING if entry.family == "gemma3"]
UNWANTED = ["README.md", "preprocessor_config.json", "processor_config.json", "tokenizer.model"]

# The hub's client reads its settings on import, hence a process. Any address but the loopback is refused.
_RUN = """
import sys, pytest
def audit(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host != "127.0.0.1":
            print("LEFT THE LOOPBACK:", host, file=sys.__stderr__)
            raise ConnectionRefusedError(host)
sys.addaudithook(audit)
sys.exit(pytest.main(["--capture=sys", *sys.argv[1:]]))
"""


def checkpoint(name, folder):
    """Its files as on the hub: multimodal, in bf16 shards, and with a chat template only if it is tuned."""
    save_tiny("gemma3", folder, seed=REPOS.index(name), chat=name.endswith("-it"), num_attention_heads=8)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    if (template := folder / "chat_template.jinja").exists():
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        (folder / "tokenizer_config.json").write_text(
            json.dumps(settings | {"chat_template": template.read_text()})
        )
        template.unlink()
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert b'"language_model.model.layers.0.' in files["model.safetensors.index.json"]
    return files | dict.fromkeys(UNWANTED, b"{}")


def write_release(folder):
    """Made-up texts under the authors' ids and file names."""
    made = zip(sorted(release._IDS), material.triplets(100), strict=True)
    rows = [dataclasses.asdict(triplet) | {"id": name} for name, triplet in made]
    parts = rows[:40], rows[40:50], rows[50:], rows[:10], rows[:40]
    names = *release._TESTBED, release._STYLE, release._ANONYMISED
    files = {name: "\n".join(map(json.dumps, part)) for name, part in zip(names, parts, strict=True)}
    labels = [{"id": row["id"], "category": "AB"[n % 2]} for n, row in enumerate(rows)]
    files[release._LABELS] = json.dumps(labels)
    for name, text in files.items():
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "data" / name).write_text(text)
    return {f"/data/{name}" for name in files}


class _Mirror(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.paths.append(self.path)


@pytest.fixture
def serve():
    servers = []

    def serve(server):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def test_the_gemma3_family_runs_to_its_report_and_asks_for_nothing_else(tmp_path, serve):
    hub = serve(MockHub({name: checkpoint(name, tmp_path / name) for name in REPOS}))
    released = write_release(tmp_path / "release")
    mirror = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Mirror, directory=tmp_path / "release"))
    mirror.paths = []
    environment = client_environment(tmp_path / "home", hub.url) | {
        release.URL_VARIABLE: f"http://127.0.0.1:{serve(mirror).server_port}",
        "MECHKIT_CACHE": str(tmp_path / "cache"),
    }
    del environment["HF_HUB_DISABLE_TELEMETRY"], environment["HF_HUB_DISABLE_XET"]  # As a user has them.
    options = ["-p", "tests.gpu.pretend", "-p", "no:cacheprovider", f"--claims-report={tmp_path}/report"]
    command = [sys.executable, "-c", _RUN, "claims/", "-m", "gemma3", *options]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert "LEFT THE LOOPBACK" not in done.stderr
    assert done.returncode in (0, 1), done.stdout[-3000:] + done.stderr[-3000:]
    report = json.loads((tmp_path / "report/claims.json").read_bytes())
    run, rows = report["run"], report["claims"]
    assert (run["device"], run["dtype"], run["profile"]) == ("cuda", "bfloat16", "paper")
    assert (run["data"]["framing"]["name"], run["model_loads"]) == ("authors", len(REPOS))
    assert [row["reason"] for row in rows if row["verdict"] == "error"] == []
    assert {row["subject"] for row in rows if row["n"] == 100} == set(REPOS)
    assert (tmp_path / "report/claims.html").is_file()

    assert sorted(mirror.paths) == sorted(released)
    assert {"/".join(path.removeprefix("/api/models").split("/")[1:3]) for path in hub.paths} == set(REPOS)
    assert not [path for path in hub.paths if path.endswith(tuple(UNWANTED))]


def test_the_terminal_says_why_a_gpu_is_not_used(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import torch\n"
        "from mechkit.models import devices\n"
        "devices._is_cpu_build = torch.cuda.is_available = lambda: False\n"
        "torch.cuda.device_count = lambda: 1\n"
    )
    (tmp_path / "test_mine.py").write_text(
        "from mechkit import claim\n"
        "@claim('mine.one', rule='above 0')\n"
        "def test_one(subject, expect):\n"
        "    expect(subject.shape.layers).above(0)\n"
    )
    outcome = run_in(tmp_path, "pytest", "-q", f"--claims-model={save_tiny('llama', tmp_path / 'model')}")
    assert (outcome.code, outcome.report["run"]["device"]) == (0, "cpu")
    assert outcome.output.count("Running on the CPU, as torch") == 1
