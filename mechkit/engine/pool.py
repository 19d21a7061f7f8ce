"""Keeps one list of prompts' prefixes between passes, so that all interventions share one prefill."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from typing import IO, NamedTuple

import torch
from safetensors.torch import load, save

from mechkit.engine.prefill import Prefix
from mechkit.models.tokens import Ids

Batch = tuple[Ids, ...]


class _Spilled(NamedTuple):
    offset: int
    size: int
    devices: list[torch.device]


class PrefixPool:
    """On the device within `budget` bytes, then in a nameless temporary file, which beats recomputing."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._prompts: Batch = ()
        self._held: dict[Batch, Prefix] = {}
        self._spilled: dict[Batch, _Spilled] = {}
        self._file: IO[bytes] | None = None

    def dedicate_to(self, prompts: Sequence[Ids]) -> None:
        if self._prompts != tuple(prompts):
            self.clear()
            self._prompts = tuple(prompts)

    def get(self, batch: Batch) -> Prefix | None:
        if batch not in self._spilled or self._file is None:
            return self._held.get(batch)
        offset, size, devices = self._spilled[batch]
        self._file.seek(offset)
        stored = load(self._file.read(size))
        paths, *rest = (stored[str(i)].to(device) for i, device in enumerate(devices))
        return Prefix(rest[: len(rest) // 2], rest[len(rest) // 2 :], paths)

    def put(self, batch: Batch, prefix: Prefix) -> None:
        if prefix.nbytes + sum(held.nbytes for held in self._held.values()) <= self._budget:
            self._held[batch] = prefix
            return
        tensors = [prefix.paths, *prefix.keys, *prefix.values]
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `clear` closes it.
            offset = self._file.seek(0, 2)
            if offset + prefix.nbytes < shutil.disk_usage(tempfile.gettempdir()).free:  # At most half of it.
                size = self._file.write(save({str(i): tensor.cpu() for i, tensor in enumerate(tensors)}))
                self._file.flush()
                self._spilled[batch] = _Spilled(offset, size, [tensor.device for tensor in tensors])
        except OSError:
            self._drop_file()  # Its prefixes will be computed again.

    def clear(self) -> None:
        self._held.clear()
        self._drop_file()

    def _drop_file(self) -> None:
        self._spilled.clear()
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()
