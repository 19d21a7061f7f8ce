"""Running the model's own blocks on a flat list of tokens, with attention supplied by the caller.

A block sees one sequence [1, tokens, width] with no padding. Only attention needs to know which token
belongs to which prompt, and transformers lets us register that function; no cache class is involved.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import AttentionInterface

from mechkit.models.architecture import Architecture
from mechkit.models.matmul import accelerable, accelerated

_IMPLEMENTATION = "mechkit_shared_prefix"


class AttentionInputs(NamedTuple):
    query: Tensor
    """[tokens, heads, head size], rotated."""
    key: Tensor
    """[tokens, key-value heads, head size], rotated."""
    value: Tensor
    """[tokens, key-value heads, head size]"""
    scale: float
    window: int | None
    """A token sees itself and the `window - 1` before it."""
    cap: float | None
    """Soft-cap of the attention scores."""


Attend = Callable[[AttentionInputs], Tensor]
"""Returns [tokens, heads, head size]."""


class Blocks:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._blocks = list(architecture.blocks)
        self._linear_layers = accelerable(architecture.blocks)
        self.rounds_rows = bool(self._linear_layers)
        """Whether each product pads its rows by `spare_rows`."""

    def __len__(self) -> int:
        return len(self._blocks)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """`run` works inside this; outside, the model is as transformers made it."""
        config = self.architecture.config
        own = config._attn_implementation
        config._attn_implementation = _IMPLEMENTATION
        try:
            with accelerated(self._linear_layers):
                yield
        finally:
            config._attn_implementation = own

    def run(self, layer: int, hidden: Tensor, rotary: tuple[Tensor, Tensor], attend: Attend) -> Tensor:
        """[tokens, width] through one block."""
        output = self._blocks[layer](hidden[None], position_embeddings=rotary, mechkit_attend=attend)
        result: Tensor = output[0] if isinstance(output, tuple) else output
        return result[0].to(hidden.device)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    mechkit_attend: Attend,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    return mechkit_attend(AttentionInputs(query, key, value, scaling, sliding_window, softcap))[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)
