"""Choosing the path for a loaded model, and checking it against the model's own logits."""

from typing import Any

import torch
from torch import Tensor

from mechkit.engine.cuda import use_plain_cuda_kernels
from mechkit.engine.interface import Engine, overflow
from mechkit.engine.plain import PlainEngine
from mechkit.engine.shared import SharedPrefixEngine
from mechkit.errors import CheckpointError
from mechkit.models.architecture import Architecture
from mechkit.models.tokens import Ids

# Relative error of the logits. Rounding stays far below these, and a wrong position or norm far above.
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.15}


def start_engine(model: Any, name: str, prompt: Ids, end_token: int | None = None) -> Engine:
    """The fastest engine for `model`, which has passed a self-check on `prompt`."""
    architecture = Architecture.of(model)
    if architecture.device.type == "cuda":
        use_plain_cuda_kernels()
    stop_tokens = _stop_tokens(model, end_token)
    plain = PlainEngine(architecture, stop_tokens)
    own, seen = plain.forward(prompt, (), (), 0, [plain.final])
    if not own.isfinite().all():
        raise overflow()

    def check(what: str, residual: Tensor) -> None:
        ours = plain.readout.logits(residual.view(1, -1))[0]
        error = float((ours - own.float()).norm() / own.float().norm().clamp_min(1e-12))
        if not error <= _TOLERANCE[model.dtype]:
            raise CheckpointError(
                f"{name}: self-check failed: {what} differs from the model's own logits by {error:.2g} of "
                "their size, so no number would be trustworthy; use the versions in constraints.txt"
            )

    check("the last layer's lens", seen[plain.final])
    if not architecture.is_fast:
        return plain
    fast = SharedPrefixEngine(architecture, stop_tokens)
    check("the fast path", fast.capture([prompt], [()], [fast.final])[fast.final])
    return fast


def _stop_tokens(model: Any, end_token: int | None) -> frozenset[int]:
    """Chat models name several: the end of text and the end of a turn. Tunes may set only `end_token`."""
    stated = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    tokens = [end_token, *(stated if isinstance(stated, list | tuple) else [stated])]
    return frozenset(token for token in tokens if token is not None)
