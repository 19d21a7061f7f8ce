"""Keeps prefixes between passes, so that all interventions on a list of prompts share one prefill."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from typing import IO, NamedTuple

from safetensors.torch import load, save

from mechkit.engine.prefill import Prefix
from mechkit.models.devices import GIB
from mechkit.models.tokens import Ids

Batch = tuple[Ids, ...]

# Beyond this many bytes on disk, only the latest list of prompts is kept.
_EARLIER_LISTS = 2 * GIB


class _Spilled(NamedTuple):
    offset: int
    sizes: list[int]
    """Each tensor's bytes. They are written one at a time, so that the whole is never copied."""


class PrefixPool:
    """On the device within `budget` bytes. Beyond that, a CPU's go to a nameless temporary file."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._latest: frozenset[Ids] = frozenset()
        self._held: dict[Batch, Prefix] = {}
        self._spilled: dict[Batch, _Spilled] = {}
        self._file: IO[bytes] | None = None

    def make_way_for(self, prompts: Sequence[Ids]) -> None:
        latest = frozenset(prompts)
        if latest != self._latest and self._bytes_on_disk() > _EARLIER_LISTS:
            self._drop_file()
        self._latest = latest

    def get(self, batch: Batch) -> Prefix | None:
        if batch not in self._spilled or self._file is None:
            return self._held.get(batch)
        offset, sizes = self._spilled[batch]
        self._file.seek(offset)
        paths, *rest = (load(self._file.read(size))["x"] for size in sizes)
        return Prefix(rest[: len(rest) // 2], rest[len(rest) // 2 :], paths)

    def put(self, batch: Batch, prefix: Prefix) -> None:
        earlier = [held for held in self._held if not self._latest.issuperset(held)]
        while earlier and not self._has_room(prefix):
            oldest = earlier.pop(0)
            evicted = self._held.pop(oldest)
            if self._bytes_on_disk() + evicted.nbytes <= _EARLIER_LISTS:
                self._spill(oldest, evicted)
        if self._has_room(prefix):
            self._held[batch] = prefix
        else:
            self._spill(batch, prefix)

    def clear(self) -> None:
        self._held.clear()
        self._drop_file()

    def _has_room(self, prefix: Prefix) -> bool:
        return prefix.nbytes + sum(held.nbytes for held in self._held.values()) <= self._budget

    def _bytes_on_disk(self) -> int:
        return sum(sum(spilled.sizes) for spilled in self._spilled.values())

    def _spill(self, batch: Batch, prefix: Prefix) -> None:
        if not prefix.paths.is_cpu:
            return  # A GPU computes it again sooner than a disk gives it back.
        tensors = [prefix.paths, *prefix.keys, *prefix.values]
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `clear` closes it.
            offset = self._file.seek(0, 2)
            if offset + prefix.nbytes < shutil.disk_usage(tempfile.gettempdir()).free:  # At most half of it.
                written = [self._file.write(save({"x": x})) for x in tensors]
                self._file.flush()
                self._spilled[batch] = _Spilled(offset, written)
        except OSError:
            self._drop_file()  # Its prefixes will be computed again.

    def _drop_file(self) -> None:
        self._spilled.clear()
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()
