"""Timing `pytest claims/` as a user starts it."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import ROOT, SMALL, BenchmarkError, Harness
from benchmarks.measure import Timed

_SETTLED = re.compile("(NOT SUPPORTED|SUPPORTED|INCONCLUSIVE|UNTESTABLE) on ")


def selection(harness: Harness, *options: str) -> list[str]:
    """Tiny mode judges printed figures, as any model would cost each run the import of transformers."""
    if harness.tiny:
        return ["--claims-published", "-k", "framing.it-shift-positive"]
    for name in (SMALL, f"{SMALL}-Instruct"):
        harness.model(name)  # So that no download is timed.
    return list(options)


def run(folder: Path, options: Sequence[str], environment: Mapping[str, str], checkout: Path = ROOT) -> Timed:
    """With the cache under `folder`."""
    report, measured = folder / "report/claims.json", folder / "cost.json"
    folder.mkdir(exist_ok=True)
    report.unlink(missing_ok=True)
    own = [f"--claims-cache={folder / 'cache'}", f"--claims-report={report.parent}", "--claims-device=cpu"]
    command = [sys.executable, "-m", "pytest", "claims/", "-p", "no:cacheprovider", *own, *options]
    launcher = [sys.executable, "-P", str(Path(__file__).with_name("process_cost.py")), str(measured)]
    start = time.perf_counter()
    with subprocess.Popen(
        [*launcher, *command], cwd=checkout, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        lines = [
            (time.perf_counter() - start, line.decode(errors="replace")) for line in process.stdout or ()
        ]
    cost, output = json.loads(measured.read_bytes()), "".join(line for _, line in lines)

    found = json.loads(report.read_bytes()) if report.is_file() else {"claims": []}
    results = [[row["id"], row["subject"], row["verdict"], row.get("value")] for row in found["claims"]]
    # A claim that fails has done its work. One that errors has not.
    if cost["status"] not in (0, 1) or not results or any(row[2] == "error" for row in results):
        raise BenchmarkError(f"the run did not judge all its claims:\n{output[-2000:]}")
    details = {"model_loads": found["run"]["model_loads"], "status": cost["status"], "output": output}
    details["first_thesis"] = next((when for when, line in lines if _SETTLED.search(line)), cost["seconds"])
    print(f"pytest claims/ {' '.join(options)}: {cost['seconds']:.1f} s", file=sys.stderr)
    return Timed(cost["seconds"], cost["cpu_seconds"], cost["peak_bytes"], results, details)
