"""Ranking attention heads, and random sets to compare a chosen set with."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mechkit.arrays import as_indices, as_plain, as_tensor
from mechkit.errors import InputError, NumericalError
from mechkit.methods.checked import whole_number

Head = tuple[int, int]
"""(layer, head)"""


def top_heads(scores: Tensor, count: int, *, first_layer: int = 0) -> list[Head]:
    """The `count` highest of `scores` [layers, heads], highest first. Row 0 is `first_layer`.

    A head with a score of -inf is left out.
    """
    scores, count = as_tensor(scores, "scores"), whole_number(count, "count")
    first_layer = whole_number(first_layer, "first_layer")
    if scores.ndim != 2:
        raise InputError(f"scores is {list(scores.shape)}; expected [layers, heads], so average over prompts")
    if not (scores < math.inf).all():
        raise NumericalError("there is NaN or infinity in scores; give -inf to a head that is not to count")
    count = min(count, int((scores > -math.inf).sum()))
    order = scores.flatten().argsort(descending=True, stable=True)[:count].tolist()
    return [(first_layer + index // scores.shape[1], index % scores.shape[1]) for index in order]


def matched_random_heads(
    chosen: Sequence[Head], layers: int, heads: int | Sequence[int], rng: np.random.Generator
) -> tuple[list[Head], int]:
    """As many other heads in each layer as `chosen` has, and how many had to come from the nearest layers.

    `heads` is the number in every layer, or in each.
    """
    chosen = [(layer, head) for layer, head in (as_indices(pair, "a head") for pair in as_plain(chosen))]
    stated = as_plain(heads)
    layers = whole_number(layers, "layers")
    counts = [
        whole_number(n, "heads") for n in (stated if isinstance(stated, Sequence) else [stated] * layers)
    ]
    if len(counts) != layers:
        raise InputError(f"heads has {len(counts)} numbers for {layers} layers")
    for layer, head in chosen:
        if not (0 <= layer < layers and 0 <= head < counts[layer]):
            raise InputError(f"the model has no head {layer}.{head}")
    if len(set(chosen)) < len(chosen):
        raise InputError("chosen names a head twice")
    if 2 * len(chosen) > sum(counts):
        raise InputError(f"a model of {sum(counts)} heads has too few to match {len(chosen)} of them")
    free = {
        layer: [head for head in rng.permutation(count).tolist() if (layer, head) not in chosen]
        for layer, count in enumerate(counts)
    }
    drawn, short = [], []
    # Every layer takes its own heads before any borrows.
    for layer, count in sorted(Counter(layer for layer, _ in chosen).items()):
        own = min(count, len(free[layer]))
        drawn += [(layer, free[layer].pop()) for _ in range(own)]
        short += [layer] * (count - own)
    for wanted in short:
        _, nearest = min((abs(layer - wanted), layer) for layer in free if free[layer])
        drawn.append((nearest, free[nearest].pop()))
    return sorted(drawn), len(short)
