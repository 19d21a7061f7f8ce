"""Attention of blocks of queries to their own copies of the keys, under a mask.

Queries, keys and values are [sequences, heads, positions, size]. `inputs` gives the scale, cap and sinks.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mechkit.engine.attention import AttentionInputs


def gathered(rows: Tensor, table: Tensor) -> Tensor:
    """[rows, heads, size] to [sequences, heads, positions, size], by `table` [sequences, positions]."""
    return rows.index_select(0, table.flatten()).unflatten(0, table.shape).transpose(1, 2)


def visible_from(positions: Tensor, keys: int, window: int | None) -> Tensor:
    """[..., keys]: which keys a query at each of `positions` [...] sees."""
    behind = positions[..., None] - torch.arange(keys, device=positions.device)
    return behind >= 0 if window is None else (behind >= 0) & (behind < window)


def for_each_head(x: Tensor, heads: int) -> Tensor:
    """Keys or values, whose second axis is of key-value heads, with a copy for each head."""
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], dim=1)


def weights_of(inputs: AttentionInputs, query: Tensor, key: Tensor, visible: Tensor) -> Tensor:
    """[sequences, heads, queries, keys], in fp32."""
    # Scores are fp32, as in fused attention: Qwen-2.5's run into the thousands, where bf16 has no decimals.
    scores = (
        query.float() @ for_each_head(key, query.shape[1]).float().mT * (inputs.scale / (inputs.cap or 1))
    )
    scores = (scores if inputs.cap is None else scores.tanh() * inputs.cap).masked_fill(~visible, -torch.inf)
    if inputs.sinks is not None:
        scores = torch.cat([scores, inputs.sinks.to(scores)[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    return scores.softmax(-1)[..., : key.shape[2]]


def mixed(inputs: AttentionInputs, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """[sequences, heads, queries, value size]"""
    key, value = (for_each_head(x, query.shape[1]) for x in (key, value))
    if inputs.cap is None and inputs.sinks is None:
        return functional.scaled_dot_product_attention(query, key, value, visible, scale=inputs.scale)
    return weights_of(inputs, query, key, visible).to(value.dtype) @ value
