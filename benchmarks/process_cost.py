"""`python process_cost.py FILE COMMAND...` writes the command's cost to FILE as JSON.

Linux starts a child's peak memory at its parent's, so the parent must be this small process.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path


def main(result: str, *command: str) -> None:
    start = time.perf_counter()
    status = subprocess.call(command)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = {
        "status": status,
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }
    Path(result).write_text(json.dumps(cost))


if __name__ == "__main__":
    main(*sys.argv[1:])
