"""What the cache holds, and pruning it. Only files under its own `entries` folder are touched."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from mechkit.store.files import PARTIAL_SUFFIX
from mechkit.store.store import ENTRIES, lock_of

DAY = 86_400


class Entry(NamedTuple):
    path: Path
    owner: str
    size: int
    idle_days: float


def entries(folder: Path) -> list[Entry]:
    """Every entry, least recently used first, with what killed writes left behind."""
    found = []
    for path in (folder / ENTRIES).glob("*/*/*"):
        if path.suffix in (".json", ".safetensors", PARTIAL_SUFFIX):
            with contextlib.suppress(FileNotFoundError):
                stat = path.stat()
                found.append(Entry(path, path.parts[-3], stat.st_size, (time.time() - stat.st_mtime) / DAY))
    return sorted(found, key=lambda entry: -entry.idle_days)


def prune(folder: Path, *, idle_days: float | None = None, max_bytes: float | None = None) -> list[Entry]:
    """Remove entries unused for `idle_days`, then the least recently used until `max_bytes` remain."""
    held = entries(folder)
    total = sum(entry.size for entry in held)
    removed = []
    for entry in held:
        stale = idle_days is not None and entry.idle_days >= idle_days
        if stale or (max_bytes is not None and total > max_bytes):
            entry.path.unlink(missing_ok=True)
            lock_of(entry.path).unlink(missing_ok=True)
            total -= entry.size
            removed.append(entry)
    return removed
