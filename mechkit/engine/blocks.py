"""Running the model's own blocks on a flat list of tokens, with attention supplied by the caller.

A block sees one sequence [1, tokens, width] with no padding. Only attention needs to know which token
belongs to which prompt, and transformers lets us register that function; no cache class is involved.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from mechkit.models.architecture import Architecture
from mechkit.models.matmul import accelerable, accelerated, spare_rows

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

    def of_tokens(self, span: slice) -> "AttentionInputs":
        return self._replace(query=self.query[span], key=self.key[span], value=self.value[span])


Attend = Callable[[AttentionInputs], Tensor]
"""Returns [tokens, heads, head size]."""


class Stream(NamedTuple):
    """The residual stream of some tokens, at one block's input."""

    hidden: Tensor
    """[tokens, width]"""
    rotary: tuple[Tensor, Tensor]
    """Cosine and sine, both [tokens, head size]."""
    attend: Attend


class Blocks:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._blocks = list(architecture.blocks)
        self._linear_layers = accelerable(architecture.blocks)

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

    def run(self, layer: int, *parts: Stream) -> list[Tensor]:
        """Each part's [tokens, width] after one block, whose weights are read once for all of them.

        The block sees the parts in order. They attend last first, so a part may read a later one's keys.
        """
        bounds = [0, *itertools.accumulate(len(part.hidden) for part in parts)]
        spans = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        # Padding here spares each of the block's products its own.
        spare = spare_rows(bounds[-1]) if self._linear_layers else 0

        def joined(tensors: list[Tensor]) -> Tensor:
            if spare:
                tensors = [*tensors, tensors[0].new_zeros(spare, *tensors[0].shape[1:])]
            return tensors[0] if len(tensors) == 1 else torch.cat(tensors)

        def attend(inputs: AttentionInputs) -> Tensor:
            backwards = zip(reversed(parts), reversed(spans), strict=True)
            return joined([part.attend(inputs.of_tokens(span)) for part, span in backwards][::-1])

        hidden = joined([part.hidden for part in parts])
        rotary = tuple(joined([part.rotary[n] for part in parts])[None] for n in range(2))
        output = self._blocks[layer](hidden[None], position_embeddings=rotary, mechkit_attend=attend)
        result = (output[0] if isinstance(output, tuple) else output)[0].to(hidden.device)
        return [result[span] for span in spans]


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
