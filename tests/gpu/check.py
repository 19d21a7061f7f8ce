"""`make gpu-check`: the CUDA tests, every claim on a tiny Gemma-3, and the GPU benchmark, with no network."""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import psutil

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 465  # Eight minutes, less the time to start and to stop.
_PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider")
_PRETEND = ("-p", "tests.gpu.pretend")


class Check:
    def __init__(self, folder, pretend, deadline):
        self.folder, self.pretend, self.deadline = folder, pretend, deadline
        self._pytest = *_PYTEST, *(_PRETEND if pretend else ())

    def cuda_tests(self):
        results = self.folder / "junit.xml"
        found = self.run(*self._pytest, "tests/engine/test_cuda.py", f"--junitxml={results}")
        if results.is_file():
            counts = ElementTree.parse(results).find("testsuite").attrib
            failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
            found |= {"passed": int(counts["tests"]) - failed - skipped, "failed": failed, "skipped": skipped}
        return _judged(found, found["exit"] == 0 and found.get("passed", 0) > 0)

    def claims(self):
        """On random weights, so a claim that fails is no fault, but an error is."""
        from tests.tiny import save_tiny

        options = {"num_attention_heads": 8}  # Enough for the head ablation.
        tuned = save_tiny("gemma3", self.folder / "tuned", **options)
        base = save_tiny("gemma3", self.folder / "base", seed=1, chat=False, **options)
        settings = {
            "model": tuned,
            "base": base,
            "device": "cuda",
            "dtype": "bfloat16",
            "profile": "quick",
            "triplets": "bundled",
            "cache": self.folder / "cache",
            "report": self.folder / "report",
        }
        words = [f"--claims-{name}={value}" for name, value in settings.items()]
        found = self.run(*self._pytest, "claims/", *words, "--claims-ungated")
        if (report := self.folder / "report/claims.json").is_file():
            rows = json.loads(report.read_bytes())["claims"]
            found["verdicts"] = Counter(row["verdict"] for row in rows)
            found["errors"] = sorted({row["reason"] for row in rows if row["verdict"] == "error"})
        return _judged(found, found["exit"] in (0, 1) and bool(found.get("verdicts")) and not found["errors"])

    def benchmark(self):
        """A missed target is a result, which the rows show."""
        results = self.folder / "benchmark.json"
        found = self.run(
            "-m", "benchmarks", "gpu", f"--json={results}", *(["--tiny"] if self.pretend else [])
        )
        if results.is_file() and not self.pretend:
            found["rows"] = json.loads(results.read_bytes())["rows"]
        return _judged(found, found["exit"] == 0)

    def run(self, *arguments):
        """Python's exit status, or None if the deadline stopped it."""
        # Without pytest's variables, through which a pretend device could enter a real check.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment = inherited | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.folder / "hub")}
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            command = [sys.executable, *arguments]
            process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
            try:
                status = int(process.wait(None if self.deadline is None else max(0, self.deadline - start)))
            except psutil.TimeoutExpired:
                status = None
                for each in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()
            log.seek(0)
            found = {"exit": status, "output": log.read().splitlines()[-40:]}
        return found if self.pretend else found | {"seconds": round(time.monotonic() - start)}


def _judged(found, passed):
    if passed:
        return {"outcome": "passed"} | {key: value for key, value in found.items() if key != "output"}
    return {"outcome": "timed out" if found["exit"] is None else "failed"} | found


def real_gpus():
    """A description of each, or why there is none."""
    import torch

    from mechkit.models.devices import cuda_fault, gpu_count

    fault = cuda_fault()
    found = [torch.cuda.get_device_properties(number) for number in range(gpu_count())]
    gpus = [f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}" for gpu in found]
    return gpus, fault or f"torch {torch.__version__} sees none"


def observe(pretend):
    deadline = None if pretend else time.monotonic() + LIMIT_SECONDS
    gpus, reason = ([], None) if pretend else real_gpus()
    if not gpus and not pretend:
        return {"outcome": "no GPU", "summary": f"No GPU, so nothing was run: {reason}.", "gpus": []}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        check = Check(Path(folder), pretend, deadline)
        # These two are not timed, so they share the GPU. The benchmark has it alone.
        tests = pool.submit(check.cuda_tests)
        claims = check.claims()
        stages = {"cuda_tests": tests.result(), "claims": claims, "benchmark": check.benchmark()}
    outcome = "passed" if all(stage["outcome"] == "passed" for stage in stages.values()) else "failed"
    if pretend:
        summary = f"No GPU was used. The check's own code {outcome} on a pretend one, and kept no figure."
        return {"outcome": f"{outcome} in pretence", "summary": summary, "gpus": [], "stages": stages}
    return {
        "outcome": outcome,
        "summary": f"The check {outcome} on {gpus[0]}.",
        "gpus": gpus,
        "stages": stages,
    }


def main(arguments=None):
    from benchmarks import table

    parser = argparse.ArgumentParser("make gpu-check ARGS=", description=__doc__)
    parser.add_argument("--pretend", action="store_true", help="try this check's code on a pretend GPU")
    parser.add_argument("--record", type=Path, default=ROOT / "reports/gpu-check.json", metavar="FILE")
    options = parser.parse_args(arguments)
    if options.record.is_dir() or not options.record.parent.is_dir():
        parser.error("--record must name a file in a folder that exists")

    record = observe(options.pretend)
    record |= {"date": datetime.now(UTC).isoformat(timespec="seconds"), "host": table.machine(table.cores())}
    options.record.write_text(json.dumps(record, indent=1) + "\n")
    for name, stage in record.get("stages", {}).items():
        print(*stage.get("output", []), f"{name}: {stage['outcome']}", sep="\n")
    print(record["summary"], f"Record: {options.record}", sep="\n")
    return 0 if record["outcome"].startswith("passed") else 1


if __name__ == "__main__":
    sys.exit(main())
