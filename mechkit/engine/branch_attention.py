"""Attention of many rows to their prompt's one prefix, which is never copied, and to their own tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mechkit.engine.attention import AttentionInputs


class PrefixView(NamedTuple):
    key: Tensor
    """[prompts, key-value heads, positions, head size]"""
    value: Tensor
    distance: Tensor
    """[prompts, positions]: how far each lies behind the rows' token; 0 for padding."""


class Grid:
    """The rows arranged by prompt, so that one product serves all the rows of a prompt."""

    def __init__(self, prompt: Tensor, prompts: int, slots: int, kv_heads: int) -> None:
        """`prompt` is [rows], and no prompt has more than `slots` rows."""
        ordered, order = prompt.sort(stable=True)
        rank = torch.arange(len(prompt), device=prompt.device) - torch.searchsorted(ordered, ordered)
        slot = torch.empty_like(rank).index_copy_(0, order, rank)
        heads = torch.arange(kv_heads, device=prompt.device)
        self._shape = prompts, kv_heads, -1
        self._cell = ((prompt[:, None] * kv_heads + heads) * slots + slot[:, None]).flatten()
        # An empty cell repeats row 0, and its result is never read.
        rows = torch.arange(len(self._cell), device=prompt.device)
        self._row = rows.new_zeros(prompts * kv_heads * slots).index_copy_(0, self._cell, rows)

    def arranged(self, x: Tensor) -> Tensor:
        """[rows, key-value heads, group, n] to [prompts, key-value heads, slots * group, n]."""
        return x.flatten(0, 1).index_select(0, self._row).view(*self._shape, x.shape[-1])

    def as_rows(self, x: Tensor) -> Tensor:
        """The inverse of `arranged`."""
        cells = x.view(len(self._row), -1, x.shape[-1])
        return cells.index_select(0, self._cell).unflatten(0, (-1, x.shape[1]))


def attend_to_prefix_and_self(
    inputs: AttentionInputs,
    prefix: PrefixView,
    own_keys: Sequence[Tensor],
    own_values: Sequence[Tensor],
    grid: Grid,
) -> Tensor:
    """[rows, heads, head size].

    `own_keys` and `own_values` hold each step's [rows, key-value heads, head size], the current token last.
    """
    _, kv_heads, positions, _ = prefix.key.shape
    # Scores are fp32, as in fused attention: Qwen-2.5's run into the thousands, where bf16 has no decimals.
    query = (inputs.query.float() * inputs.scale).unflatten(1, (kv_heads, -1))  # [rows, kv, group, size]

    hidden = prefix.distance == 0
    if inputs.window is not None:
        hidden = hidden | (prefix.distance >= inputs.window)
        own_keys, own_values = own_keys[-inputs.window :], own_values[-inputs.window :]

    shared_scores = _capped(grid.arranged(query) @ prefix.key.float().mT, inputs.cap)
    # Adding is vectorised on a CPU, and filling through a mask is not.
    shared_scores += torch.where(hidden, -torch.inf, 0.0)[:, None, None]
    # Many tiny matrix products are slower than a broadcast sum.
    own_scores = _capped(torch.stack([(query * key[:, :, None]).sum(-1) for key in own_keys], -1), inputs.cap)
    if inputs.sinks is not None:
        sinks = inputs.sinks.float().view(kv_heads, -1, 1).expand(len(query), -1, -1, -1)
        own_scores = torch.cat([own_scores, sinks], dim=-1)
    weights = torch.cat([shared_scores, grid.arranged(own_scores)], dim=-1).softmax(-1)

    mixed = grid.as_rows(weights[..., :positions].to(prefix.value.dtype) @ prefix.value).float()
    on_own = grid.as_rows(weights[..., positions : positions + len(own_values)].contiguous())
    for weight, value in zip(on_own.split(1, dim=-1), own_values, strict=True):
        mixed.addcmul_(weight, value[:, :, None])
    return mixed.flatten(1, 2).to(inputs.value.dtype)


def _capped(scores: Tensor, cap: float | None) -> Tensor:
    return scores if cap is None else torch.tanh(scores / cap) * cap
