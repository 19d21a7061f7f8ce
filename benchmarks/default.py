"""The default run as a user starts it: on an empty cache, then again."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, SMALL, BenchmarkError, Harness
from benchmarks.measure import Timed
from benchmarks.table import Row

_COLD_SECONDS, _COLD_BYTES, _WARM_SECONDS = 8 * 60, 6e9, 10


def rows(harness: Harness) -> list[Row]:
    # Even a tiny model would cost each run the import of transformers, so tiny mode judges printed figures.
    options = ["--claims-published", "-k", "framing.it-shift-positive"] if harness.tiny else []
    if not harness.tiny:
        for name in (SMALL, f"{SMALL}-Instruct"):
            harness.model(name)  # So that no download is timed.
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (_run(harness, Path(folder), options) for _ in range(2))
    if warm.numbers != cold.numbers or warm.details["model_loads"]:
        raise BenchmarkError("the warm run loaded a model, or its results differ from the cold run's")

    note = (
        f"Default run: {len(cold.numbers)} results, equal cold and warm; exit status "
        f"{cold.details['status']}. Its time and memory are the whole process's, loading included."
    )
    fits = cold.seconds <= _COLD_SECONDS and (cold.peak_bytes or 0) <= _COLD_BYTES
    return [
        Row("The default run, cold", cold, target="≤ 8 min on two cores, ≤ 6 GB", met=fits, notes=[note]),
        Row("The default run, warm", warm, target=f"≤ {_WARM_SECONDS} s", met=warm.seconds <= _WARM_SECONDS),
    ]


def _run(harness: Harness, folder: Path, options: list[str]) -> Timed:
    report, log, measured = folder / "report/claims.json", folder / "log", folder / "cost.json"
    report.unlink(missing_ok=True)
    own = [f"--claims-cache={folder / 'cache'}", f"--claims-report={report.parent}", "--claims-device=cpu"]
    command = [sys.executable, "-m", "pytest", "claims/", "-p", "no:cacheprovider", *own, *options]
    launcher = [sys.executable, "-m", "benchmarks.process_cost", str(measured)]
    with log.open("w") as output:
        subprocess.check_call(
            [*launcher, *command], cwd=ROOT, env=harness.environment(), stdout=output, stderr=output
        )
    cost = json.loads(measured.read_bytes())

    found = json.loads(report.read_bytes()) if report.is_file() else {"claims": []}
    results = [[row["id"], row["subject"], row["verdict"], row.get("value")] for row in found["claims"]]
    # A claim that fails has done its work. One that errors has not.
    if cost["status"] not in (0, 1) or not results or any(row[2] == "error" for row in results):
        raise BenchmarkError(f"the run did not judge all its claims:\n{log.read_text()[-2000:]}")
    details = {"model_loads": found["run"]["model_loads"], "status": cost["status"]}
    return Timed(cost["seconds"], cost["cpu_seconds"], cost["peak_bytes"], results, details)
