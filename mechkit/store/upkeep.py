"""What the cache holds, and pruning it. Only files that the store wrote are touched."""

import contextlib
import re
import time
from pathlib import Path
from typing import NamedTuple

from mechkit.store.files import PARTIAL_SUFFIX
from mechkit.store.store import ENTRIES, lock_of

DAY = 86_400
_PARTIAL = re.compile(rf"\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}")
_RECORD = re.compile(rb'\{"checksum": "[0-9a-f]{64}", "')
_TENSOR_CHECKSUM = re.compile(rb'"#[0-9a-f]{64}":')
_LONGEST_HEADER = 10**8  # The limit of safetensors.


class Entry(NamedTuple):
    path: Path
    owner: str
    size: int
    idle_days: float


def entries(folder: Path) -> list[Entry]:
    """Every entry, least recently used first, with what killed writes left behind."""
    found = []
    for path in (folder / ENTRIES).glob("*/*/*"):
        with contextlib.suppress(OSError):
            if _is_ours(path):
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


def _is_ours(path: Path) -> bool:
    """By the checksum that each entry begins with, as `--cache` may name a folder that holds other things."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        if path.suffix == ".json":
            return bool(_RECORD.match(file.read(100)))
        if path.suffix == ".safetensors":
            length = int.from_bytes(file.read(8), "little")
            return length <= _LONGEST_HEADER and bool(_TENSOR_CHECKSUM.search(file.read(length)))
    return bool(_PARTIAL.fullmatch(path.name))
