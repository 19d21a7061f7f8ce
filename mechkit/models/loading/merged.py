"""Whether a whole model includes the adapter that lies beside it."""

import re
from collections.abc import Callable
from typing import Any

from mechkit import progress
from mechkit.errors import CheckpointError
from mechkit.models.checkpoint.folder import ADAPTER_CONFIG
from mechkit.models.checkpoint.resolve import Checkpoint, base_under
from mechkit.models.loading import wrappers

_MOST_MODULES = 16
# How far the adapter's share may lie from 0 or 1. Rounding and further training move it a little.
_ROOM = 0.25


def is_merged(model: Any, adapter: Checkpoint, load: Callable[[Checkpoint], Any]) -> bool:
    """`model` has the adapter attached. `load` gives the checkpoint that the adapter names as its base."""
    try:
        base = base_under(adapter)
        share = _share(model, load(base))
    except CheckpointError as error:
        raise _ambiguous(adapter, f"its base cannot be read ({error})") from None
    if share is None:
        raise _ambiguous(adapter, f"it cannot be compared with {base.name}")
    if min(abs(share), abs(share - 1)) > _ROOM:
        raise _ambiguous(adapter, f"they differ from those of {base.name} by {share:.2f} times the adapter")
    found = share > _ROOM
    outcome = "include it already" if found else "do not include it, so it is applied to them"
    progress.notice(f"{adapter.name} holds a whole model and an adapter. The weights {outcome}.")
    return found


def _share(model: Any, base: Any) -> float | None:
    """The weights' change from the base, projected on the adapter's: 1 after merging, and else 0."""
    from peft.utils.integrations import dequantize_module_weight

    old = _in_blocks(base)
    layers = [
        (x, old[at]) for at, x in _in_blocks(model).items() if hasattr(x, "get_delta_weight") and at in old
    ]
    along = size = 0.0
    for layer, before in layers[:: max(1, len(layers) // _MOST_MODULES)]:
        weights = map(dequantize_module_weight, (layer.get_base_layer(), before))
        now, then, delta = (x.detach().float().cpu() for x in (*weights, layer.get_delta_weight("default")))
        if not now.shape == then.shape == delta.shape:
            return None
        along, size = along + float(((now - then) * delta).sum()), size + float(delta.square().sum())
    return (along / size if size else 0) if layers else None


def _in_blocks(model: Any) -> dict[str, Any]:
    """The modules, by their paths from the block's number on, which no wrapper changes."""
    paths = (
        (re.search(r"\.\d+\..+", path), x) for path, x in model.named_modules() if not wrappers.is_media(path)
    )
    return {found[0]: module for found, module in paths if found}


def _ambiguous(adapter: Checkpoint, why: str) -> CheckpointError:
    return CheckpointError(
        f"{adapter.name} holds a whole model and an adapter, which its weights may include already: {why}. "
        f"If they do, remove {ADAPTER_CONFIG}; if not, set base_model_name_or_path in it to null"
    )
