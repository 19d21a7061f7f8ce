"""Attention of many rows to their prompt's one prefix, which is never copied, and to their own tokens."""

from typing import NamedTuple

import torch
from torch import Tensor

from mechkit.engine.blocks import AttentionInputs


class PrefixView(NamedTuple):
    key: Tensor
    """[prompts, key-value heads, positions, head size]"""
    value: Tensor
    distance: Tensor
    """[prompts, positions]: how far each lies behind the rows' token; 0 for padding."""


def attend_to_prefix_and_self(
    inputs: AttentionInputs,
    prefix: PrefixView,
    own_keys: Tensor,
    own_values: Tensor,
    place: Tensor,
    slots: int,
) -> Tensor:
    """[rows, heads, head size].

    `own_keys` and `own_values` are [rows, key-value heads, steps, head size], the current token last.
    `place` [rows] puts each row in a grid of `slots` per prompt, so that one product serves a whole prompt.
    """
    prompts, kv_heads, positions, size = prefix.key.shape
    # Scores are fp32, as in fused attention: Qwen-2.5's run into the thousands, where bf16 has no decimals.
    query = (inputs.query.float() * inputs.scale).unflatten(1, (kv_heads, -1))  # [rows, kv, group, size]
    group = query.shape[2]

    def to_grid(x: Tensor) -> Tensor:
        grid = x.new_zeros(prompts * slots, *x.shape[1:]).index_copy_(0, place, x)
        return grid.unflatten(0, (prompts, slots)).transpose(1, 2).flatten(2, 3)

    def to_rows(grid: Tensor) -> Tensor:
        return grid.unflatten(2, (slots, group)).transpose(1, 2).flatten(0, 1).index_select(0, place)

    hidden = prefix.distance == 0
    if inputs.window is not None:
        hidden = hidden | (prefix.distance >= inputs.window)
        own_keys, own_values = own_keys[:, :, -inputs.window :], own_values[:, :, -inputs.window :]

    # Many tiny matrix products are slower than one broadcast sum.
    own_scores = (query[:, :, :, None] * own_keys[:, :, None]).sum(-1)
    own_scores = _capped(own_scores, inputs.cap)
    shared_scores = _capped(to_grid(query) @ prefix.key.float().mT, inputs.cap)
    shared_scores.masked_fill_(hidden[:, None, None], -torch.inf)

    weights = torch.cat([shared_scores, to_grid(own_scores)], dim=-1).softmax(-1).to(own_values.dtype)
    from_prefix = to_rows(weights[..., :positions] @ prefix.value)
    from_self = (to_rows(weights[..., positions:])[..., None] * own_values[:, :, None]).sum(-2)
    return (from_prefix + from_self).view(-1, kv_heads * group, size)


def _capped(scores: Tensor, cap: float | None) -> Tensor:
    return scores if cap is None else torch.tanh(scores / cap) * cap
