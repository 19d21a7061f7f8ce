import copy
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests import harness
from tests.harness import ROOT, Outcome, run_in

SHIFT = "framing.it-shift-positive"
UNDRAWN = ("-p", "tests.plugin.undrawn")
FAULTS = ("-p", "tests.plugin.faults")
# Claims about a tuned model, its base, the pair and all checkpoints, from both papers.
FEW = (
    "-k",
    "it-shift-positive or pt-shift-null or lens-pt-flat or replicates-across or rarely-destructive",
)


class Kit(NamedTuple):
    """Tiny checkpoints of one shape, and data small enough for them to take no time."""

    tuned: Path
    base: Path
    larger: Path
    triplets: Path
    tasks: Path

    @property
    def data(self):
        return f"--claims-triplets={self.triplets}", f"--claims-tasks={self.tasks}"

    @property
    def alone(self):
        return f"--claims-model={self.tuned}", *self.data

    @property
    def pair(self):
        return *self.alone, f"--claims-base={self.base}"


class Project:
    """A user's own repository."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        (folder / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")

    def write(self, source, name="test_own.py"):
        header = "import pytest\nfrom mechkit import Estimate, NotApplicable, claim\n"
        (self.folder / name).write_text(header + textwrap.dedent(source))

    def run(self, *arguments, env=None):
        return run_in(self.folder, "pytest", *UNDRAWN, f"--claims-model={self.model}", *arguments, env=env)


def start_claims(folder, *arguments, env=None):
    return harness.start_claims(folder, *UNDRAWN, *arguments, env=env)


def run_claims(folder, *arguments, env=None):
    return start_claims(folder, *arguments, env=env).wait()


def write_triplets(path, first="She was good."):
    rows = [
        {
            "id": f"t{n}",
            "sympathetic": f"{n} {'cat ' * n}good" if n else first,
            "condemning": f"{n} {'dog ' * n}bad",
            "abstract": f"{n} red",
        }
        for n in range(8)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_tasks(path):
    rows = [f"plural,{letter}{n},{letter}{n}s" for letter in "abcdefghij" for n in range(3)]
    path.write_text("\n".join(["task,input,output", *rows]) + "\n")
    return path


def verdicts(outcome):
    return {(row["id"], Path(row["subject"]).name): row["verdict"] for row in outcome.report["claims"]}


def changes(outcome):
    return {c["id"]: (c["kind"], c["red"]) for c in outcome.report["run"]["comparison"]["changes"]}


def apart_from_loads(outcome):
    report = copy.deepcopy(outcome.report)
    del report["run"]["model_loads"]
    return report


def logged(log, event):
    """What `tests.plugin.faults` saw, as (process, name)."""
    lines = [line.split(" ", 2) for line in log.read_text().splitlines()] if log.exists() else []
    return [(process, name) for kind, process, name in lines if kind == event]


def fresh_environment(**variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("PYTEST_", "HF_", "HUGGING")) and "PROXY" not in name.upper()
    }
    return inherited | {"OMP_NUM_THREADS": "1", "COLUMNS": "170", "PYTHONPATH": str(ROOT)} | variables


def run_fresh(folder, *arguments, report="reports/latest", **variables):
    """pytest in an interpreter that has imported nothing yet."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, arguments)],
        cwd=folder,
        env=fresh_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    file = Path(folder, report, "claims.json")
    return Outcome(done.returncode, done.stdout, json.loads(file.read_bytes()) if file.exists() else None)
