"""Time and peak memory of one piece of work. The peers' environment imports this too."""

import ctypes
import dataclasses
import gc
import platform
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float
    """Well below `seconds` times the threads, it shows that something else had the cores."""
    peak_bytes: int | None
    """Above what was held before the work. None where the system cannot say."""
    numbers: Any
    """What the work gave, as JSON values, to be checked against the other side."""
    details: dict[str, Any] = field(default_factory=dict)

    def extrapolated(self, factor: float) -> "Timed":
        return dataclasses.replace(self, seconds=self.seconds * factor, cpu_seconds=self.cpu_seconds * factor)

    def noting(self, **details: Any) -> "Timed":
        return dataclasses.replace(self, details=self.details | details)


def timed(work: Callable[[], Any], *, repeats: int = 1, device: str = "cpu") -> Timed:
    """The fastest of `repeats` runs, as a shared machine only ever adds time. Load and warm up first."""
    peak = _watch_gpu() if device == "cuda" else _watch_host()
    fastest = min((_once(work, device) for _ in range(repeats)), key=lambda run: run.seconds)
    return dataclasses.replace(fastest, peak_bytes=peak())


def in_turn(works: Sequence[Callable[[], Any]], rounds: int) -> list[Timed]:
    """Each work's median time. Taking turns, they meet the same drift of a shared machine."""
    found = [[_once(work, "cpu") for work in works] for _ in range(rounds)]
    return [sorted(runs, key=lambda run: run.seconds)[rounds // 2] for runs in zip(*found, strict=True)]


def spread(items: Sequence[T], count: int) -> list[T]:
    """The middle item of each of `count` equal stretches."""
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def _once(work: Callable[[], Any], device: str) -> Timed:
    wall, cpu = time.perf_counter(), time.process_time()
    numbers = work()
    if device == "cuda":
        torch.cuda.synchronize()
    return Timed(time.perf_counter() - wall, time.process_time() - cpu, None, numbers)


def _watch_gpu() -> Callable[[], int | None]:
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda: torch.cuda.max_memory_allocated() - before


def _watch_host() -> Callable[[], int | None]:
    if platform.libc_ver()[0] == "glibc":
        # Memory freed after loading or warming up would be reused unseen.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    except OSError:
        return lambda: None
    before = _high_water_mark()
    return lambda: max(0, _high_water_mark() - before)


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
