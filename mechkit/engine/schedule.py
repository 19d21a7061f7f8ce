"""Which rows each block must compute in one decoding step. Host arithmetic only.

Below its first edit a variant equals the clean run of the same tokens. So rows with one prompt and one
token history share a *trunk*, and each *branch* forks from it at its first edited block. Trunks come
first, by the block at which their last branch leaves; branches follow, by the block at which they fork.
The rows alive at any block are then one contiguous slice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechkit.engine.edits import Variant
from mechkit.engine.sites import Site

Indices = NDArray[np.int64]
_SHORT = 128


def first_block(site: Site) -> int:
    """That an edit of `site` changes."""
    return site.layer + (site.kind == "resid_post")


def fork_block(variant: Variant, blocks: int) -> int:
    """The first block whose work differs from the clean run's; `blocks` if there is none."""
    return min((first_block(edit.where) for edit in variant), default=blocks)


class Schedule(NamedTuple):
    trunks: int
    source: Indices
    """[trunks + branches]: for each row, a branch with its prompt and history."""
    parent: Indices
    """[trunks + branches]: each row's trunk."""
    slot: Indices
    """[trunks + branches]: each row's rank among the rows of its prompt."""
    start: list[int]
    """Per block, and once more for the final output: the first row alive."""
    stop: list[int]
    """The same, one past the last."""
    slots: list[tuple[int, int]]
    """Per block: the range of `slot` among the rows alive."""


def schedule(prompt: Indices, history: Indices, fork: Indices, blocks: int) -> Schedule:
    """All arguments are [branches], in ascending order of `fork`. Equal `history` implies equal `prompt`."""
    _, member, trunk_of = np.unique(history, return_index=True, return_inverse=True)
    last_fork = np.zeros(len(member), dtype=np.int64)
    np.maximum.at(last_fork, trunk_of, fork)
    order = np.argsort(last_fork, kind="stable")
    source = np.concatenate([member[order], np.arange(len(fork))])
    parent = np.argsort(order)[trunk_of][source]

    by_prompt = np.argsort(prompt[source], kind="stable")
    sorted_prompts = prompt[source][by_prompt]
    slot = np.empty_like(source)
    slot[by_prompt] = np.arange(len(source)) - np.searchsorted(sorted_prompts, sorted_prompts)

    levels = np.arange(blocks + 1)
    start = np.searchsorted(last_fork[order], levels, side="right").tolist()
    stop = (len(member) + np.searchsorted(fork, levels, side="right")).tolist()
    slots = [(int(slot[a:b].min()), int(slot[a:b].max()) + 1) for a, b in zip(start, stop, strict=True)]
    return Schedule(len(member), source, parent, slot, start, stop, slots)


def length_buckets(lengths: Sequence[int], padded_tokens: int, factor: int = 1) -> list[list[int]]:
    """Prompt numbers in batches of similar length, each within `padded_tokens` unless it is one prompt.

    If all prompts are short, a batch may be `factor` times as large.
    """
    padded_tokens *= factor if max(lengths) <= _SHORT else 1
    batches: list[list[int]] = [[]]
    for number in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        if batches[-1] and (len(batches[-1]) + 1) * lengths[batches[-1][0]] > padded_tokens:
            batches.append([])
        batches[-1].append(number)
    return batches
