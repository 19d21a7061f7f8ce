"""Stable digests of the things that cache keys are made of."""

import dataclasses
import functools
import hashlib
import json
from collections import OrderedDict
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

_MOST_REMEMBERED = 64
_remembered: OrderedDict[int, tuple[Any, str]] = OrderedDict()


class NoDigest(TypeError):
    """A value says that its fields do not determine what it does."""


def digest(*parts: Any, in_order: bool = False) -> str:
    """SHA-256 of JSON values, dataclasses, mappings and tensors, nested at will.

    The order of a mapping's keys counts only `in_order`.
    """
    tensors: dict[int, tuple[Any, str]] = {}

    def plain(value: Any) -> Any:
        if getattr(value, "has_no_digest", False):
            raise NoDigest(f"{type(value).__name__} cannot be part of a cache key")
        if dataclasses.is_dataclass(value):
            return [type(value).__name__, [getattr(value, f.name) for f in dataclasses.fields(value)]]
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "untyped_storage"):
            # A sweep names one vector many times. Holding it keeps its id from being reused.
            if id(value) not in tensors:
                tensors[id(value)] = (value, _tensor_digest(value))
            return tensors[id(value)][1]
        raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")

    return hashlib.sha256(json.dumps(parts, default=plain, sort_keys=not in_order).encode()).hexdigest()


def data_digest(value: Any) -> str:
    """`digest` in order, remembered for a value that cannot change."""
    if id(value) in _remembered:
        return _remembered[id(value)][1]
    found = digest(value, in_order=True)
    if _is_frozen(value):
        # Holding it keeps its id from being reused.
        _remembered[id(value)] = value, found
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return found


def _is_frozen(value: Any) -> bool:
    if value is None or isinstance(value, str | int | float):
        return True
    if isinstance(value, tuple):
        return all(map(_is_frozen, value))
    is_record = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    return is_record and all(_is_frozen(getattr(value, f.name)) for f in dataclasses.fields(value))


def _tensor_digest(tensor: Any) -> str:
    import torch

    flat = tensor.detach().cpu().flatten()
    # Not `contiguous`, which leaves any stride on a single number.
    raw = (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(
        torch.uint8
    )
    return f"{tensor.dtype}{tuple(tensor.shape)}{hashlib.sha256(raw.numpy().data).hexdigest()}"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_state(path: Path) -> tuple[int, ...]:
    """Changed by any write: that moves a file's ctime, even if it restores the mtime."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


@functools.cache
def library_versions() -> dict[str, str]:
    names = (
        "pytest-mechkit",
        "torch",
        "transformers",
        "tokenizers",
        "peft",
        "numpy",
        "scipy",
        "scikit-learn",
    )
    return {name: metadata.version(name) for name in names}
