"""The fast path: prefill each batch of prompts once, then run all their variants against it."""

import contextlib
from collections.abc import Iterator, Sequence

from mechkit.engine.blocks import Blocks
from mechkit.engine.branches import Branches
from mechkit.engine.laned import Going, LanedEngine, Needs
from mechkit.engine.lanes import Lanes
from mechkit.engine.prefill import Prefill, Prefix
from mechkit.engine.schedule import Indices, length_buckets
from mechkit.models.architecture import Architecture
from mechkit.models.devices import Budget
from mechkit.models.shape import stated


class SharedPrefixEngine(LanedEngine):
    path = "fast"

    def __init__(
        self,
        architecture: Architecture,
        stop_tokens: frozenset[int] = frozenset(),
        budget: Budget | None = None,
    ) -> None:
        super().__init__(architecture, stop_tokens, budget)
        self.blocks = Blocks(architecture)

    def _buckets(self, lengths: Sequence[int]) -> list[list[int]]:
        return length_buckets(lengths, self._budget.prefill_tokens)

    def _active(self) -> contextlib.AbstractContextManager[None]:
        return self.blocks.active()

    def _start(self, batch: Lanes, needs: Needs, most_lanes: int) -> Iterator[Going]:
        blocks, prompts = self.blocks, batch.prompts
        prefix: Prefix | Prefill
        if needs.keep_prefix:
            # A kept prefix is always filled alone, or results would round by whether the pool had it.
            prefix = self._pool.kept(prompts, lambda: Prefill(blocks, prompts, len(blocks)).finish())
        else:
            prefix = Prefill(blocks, prompts, needs.depth)
        for part in self._parts(batch, self._lane_bytes(batch, needs), most_lanes):
            yield Branches(blocks, prefix, part, needs.depth)
            prefix = prefix.prefix if isinstance(prefix, Prefill) else prefix

    def _lane_bytes(self, batch: Lanes, needs: Needs) -> Indices:
        """[lanes]: at most what a branch and its trunk take: kept keys and values, and one block's work."""
        architecture, steps = self.architecture, needs.steps[batch.job]
        shape, layouts = architecture.shape, architecture.layouts.values()
        heads_width = max(layout.heads_width or shape.width for layout in layouts)
        groups = stated(architecture.config, "num_key_value_heads") or shape.heads
        kept = (
            steps
            * needs.depth
            * 2
            * (heads_width * groups // shape.heads)
            * architecture.model.dtype.itemsize
        )
        attention = 4 * shape.heads * max(map(len, batch.prompts)) + (2 * steps + 6) * heads_width
        mlp = 3 * max(layout.widest for layout in layouts)
        total: Indices = kept + 4 * ((needs.sites + 8) * shape.width + mlp + attention)
        return total
