"""The keys and values of everything before each prompt's last token, which no edit can change.

Prompts that begin alike share those tokens: the batch is a tree, and each node runs once.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mechkit.engine.blocks import AttentionInputs, Blocks
from mechkit.models.matmul import spare_rows
from mechkit.models.tokens import Ids


@dataclass(frozen=True)
class Prefix:
    keys: list[Tensor]
    """Per layer, [nodes, key-value heads, head size]."""
    values: list[Tensor]
    paths: Tensor
    """[prompts, longest prefix]: the node at each position. Past a prompt's end it is 0."""

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.keys + self.values)


class _KeysSeen(Exception):
    """Nothing reads the last block's output at these positions, so that block stops early."""


def prefill(blocks: Blocks, prompts: Sequence[Ids], depth: int) -> Prefix:
    """For the first `depth` blocks."""
    architecture = blocks.architecture
    tree = _tree(prompts, blocks.rounds_rows)
    tokens, places, paths = (torch.as_tensor(x, device=architecture.device) for x in tree)
    hidden = architecture.embed(tokens)
    rotary = architecture.rotary(hidden, places % paths.shape[1])
    prefix = Prefix([], [], paths)

    def attend(layer: int, inputs: AttentionInputs) -> Tensor:
        prefix.keys.append(inputs.key.contiguous())
        prefix.values.append(inputs.value.contiguous())
        if layer == depth - 1:
            raise _KeysSeen
        device = inputs.query.device
        return _causal_attention(inputs, paths.to(device)).flatten(0, 1).index_select(0, places.to(device))

    with contextlib.suppress(_KeysSeen):
        for layer in range(depth):
            hidden = blocks.run(layer, hidden, rotary[layer], functools.partial(attend, layer))
    return prefix


def _along_paths(nodes: Tensor, paths: Tensor) -> Tensor:
    """[nodes, heads, head size] to [prompts, heads, positions, head size]."""
    return nodes.index_select(0, paths.flatten()).unflatten(0, paths.shape).transpose(1, 2)


def _tree(
    prompts: Sequence[Ids], rounded: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Each node's token, its first place in the flattened paths, and the paths."""
    # A one-token prompt has no prefix; its own token stands in, and is masked out later.
    prefixes = [prompt[:-1] or prompt for prompt in prompts]
    paths = np.zeros((len(prompts), max(map(len, prefixes))), dtype=np.int64)
    nodes: dict[tuple[int, int], int] = {}
    places: list[int] = []
    for row, prefix in enumerate(prefixes):
        node, path = -1, []
        for position, token in enumerate(prefix):
            node = nodes.setdefault((node, token), len(nodes))
            if node == len(places):
                places.append(row * paths.shape[1] + position)
            path.append(node)
        paths[row, : len(path)] = path
    # Copies of the first nodes, which no path names, spare each product its own padding.
    spare = (0, spare_rows(len(nodes)) if rounded else 0)
    return np.pad([token for _, token in nodes], spare, "wrap"), np.pad(places, spare, "wrap"), paths


def _causal_attention(inputs: AttentionInputs, paths: Tensor) -> Tensor:
    """[prompts, positions, heads, head size]. Padding lies to the right, where causality hides it."""
    query, key, value = (_along_paths(x, paths) for x in inputs[:3])
    length = paths.shape[1]
    window = inputs.window if inputs.window is not None and inputs.window < length else None
    if inputs.cap is None and window is None:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=inputs.scale, enable_gqa=True
        )
        return mixed.transpose(1, 2)

    visible = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
    if window is not None:
        visible = visible.triu(1 - window)
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    if inputs.cap is None:
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, scale=inputs.scale)
    else:
        scores = torch.tanh(query @ key.mT * (inputs.scale / inputs.cap)) * inputs.cap
        mixed = scores.masked_fill(~visible, -torch.inf).softmax(-1, torch.float32).to(value.dtype) @ value
    return mixed.transpose(1, 2)
