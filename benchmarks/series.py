"""Judging and reporting a long series, with claims that run no model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import BenchmarkError, Harness
from benchmarks.measure import Timed, timed
from benchmarks.standins import save_tiny
from benchmarks.table import Row

_THESES, _CLAIMS_EACH, _TARGET = 4, 5, 10
_CLAIM = """
@claim("p.c{0}-{1}", gates={2})
def test_{0}_{1}(subject, expect):
    expect(Estimate(2, (1, 3), 10)).above(0)
"""


def rows(harness: Harness) -> list[Row]:
    folder, counts = harness.folder / "series", (2, 4) if harness.tiny else (10, 100)
    start = save_tiny(folder / "start")
    (folder / "test_series.py").write_text(_suite())
    few, many = (_audit(harness, start, count) for count in counts)
    work = f"{_THESES * _CLAIMS_EACH} claims under {_THESES} theses on {counts[1]} checkpoints, no model work"
    ratio = many.seconds / few.seconds
    return [
        Row(
            work,
            many,
            f"{counts[0]} checkpoints",
            few,
            f"{ratio:.1f}× the time",
            f"≤ {_TARGET}×",
            ratio <= _TARGET,
        )
    ]


def _suite() -> str:
    text = "from mechkit import Estimate, claim, thesis\n"
    for thesis in range(_THESES):
        gate, *needs = (f"p.c{thesis}-{claim}" for claim in range(_CLAIMS_EACH))
        text += f'thesis("p.t{thesis}", "Thesis {thesis}.", needs={needs}, gates={[gate]})\n'
        text += "".join(_CLAIM.format(thesis, claim, [gate] * (claim > 0)) for claim in range(_CLAIMS_EACH))
    return text


def _audit(harness: Harness, start: Path, count: int) -> Timed:
    """The second of two runs, as the first reads the checkpoints' files."""
    run = start.with_name(f"run-of-{count}")
    for step in range(1, count + 1):
        config = shutil.copytree(start, run / f"checkpoint-{step}") / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 1e-4 * step}))
    program = str(Path(sys.executable).with_name("mechkit"))
    words = [program, "audit", run.name, "--against=./start", "--suite=test_series.py", "--cache=cache"]

    def audit() -> int:
        done = subprocess.run(
            words, cwd=start.parent, env=harness.environment(), capture_output=True, text=True
        )
        if done.returncode:
            raise BenchmarkError(f"the audit exited {done.returncode}: {done.stdout[-500:]}{done.stderr}")
        return len(json.loads((start.parent / "reports/latest/claims.json").read_bytes())["claims"])

    audit()
    return timed(audit)
