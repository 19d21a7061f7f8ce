"""Whether a whole model includes the adapter that lies beside it."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from mechkit import progress
from mechkit.errors import CheckpointError
from mechkit.models.checkpoint.folder import ADAPTER_CONFIG
from mechkit.models.checkpoint.resolve import Checkpoint, base_under

_NUMBERS_OF_A_MATRIX = 2**16
# How far the adapter's share may lie from 0 or 1. Rounding and further training move it a little.
_ROOM = 0.25


def includes_adapter(adapter: Checkpoint, load: Callable[[Checkpoint], Any]) -> bool:
    """By merging it into the base that it names, which serves any method. One model is held at a time."""
    own = _sample(load(adapter.weights))
    try:
        base = base_under(adapter)
        before, after = (_sample(load(each)) for each in (base, replace(adapter, adapts=base)))
    except CheckpointError as error:
        raise _ambiguous(adapter, f"merging it into its base fails ({error})") from None
    along = size = 0.0
    for name in own.keys() & before.keys() & after.keys():
        if own[name].shape == before[name].shape:
            change = after[name] - before[name]
            along += float((own[name] - before[name]) @ change)
            size += float(change @ change)
    if not size:
        raise _ambiguous(adapter, f"it changes no unquantised matrix in the blocks of {base.name}")
    if min(abs(share := along / size), abs(share - 1)) > _ROOM:
        raise _ambiguous(adapter, f"they differ from those of {base.name} by {share:.2f} times the adapter")
    outcome = "include it already" if share > _ROOM else "do not include it, so it is applied to them"
    progress.notice(f"{adapter.name} holds a whole model and an adapter. The weights {outcome}.")
    return share > _ROOM


def _sample(model: Any) -> dict[str, Tensor]:
    """Of each block's matrices, by their names from the block's number on, which no wrapper changes."""
    return {
        name[0]: weight.flatten()[:_NUMBERS_OF_A_MATRIX].float().clone()
        for path, weight in model.named_parameters()
        if weight.ndim > 1 and weight.is_floating_point() and (name := re.search(r"\.\d+\..+", path))
    }


def _ambiguous(adapter: Checkpoint, why: str) -> CheckpointError:
    return CheckpointError(
        f"{adapter.name} holds a whole model and an adapter, which its weights may include already: {why}. "
        f"If they do, remove {ADAPTER_CONFIG}; if not, set base_model_name_or_path in it to null"
    )
