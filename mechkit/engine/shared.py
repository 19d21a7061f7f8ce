"""The fast path: prefill each batch of prompts once, then run all their variants against it."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mechkit.engine.blocks import Blocks
from mechkit.engine.branches import Branches
from mechkit.engine.edits import Variant
from mechkit.engine.interface import Engine, Forced, Generation, Reduce, forced_tokens, no_room, overflow
from mechkit.engine.lanes import Lanes
from mechkit.engine.pool import PrefixPool
from mechkit.engine.prefill import Prefill, Prefix
from mechkit.engine.schedule import Indices, length_buckets
from mechkit.engine.sites import Site
from mechkit.errors import is_out_of_memory
from mechkit.models.architecture import Architecture
from mechkit.models.devices import Budget
from mechkit.models.tokens import Ids
from mechkit.progress import notice, track


class SharedPrefixEngine(Engine):
    def __init__(
        self,
        architecture: Architecture,
        stop_tokens: frozenset[int] = frozenset(),
        budget: Budget | None = None,
    ) -> None:
        super().__init__(architecture, stop_tokens)
        self._blocks = Blocks(architecture)
        self._budget = budget or Budget.of(self.device)
        self._pool = PrefixPool(self._budget.prefix_bytes)

    def capture(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        sites: Sequence[Site],
        *,
        then: Forced = (),
        reduce: Reduce | None = None,
        keep_prefix: bool = False,
    ) -> dict[Site, Tensor]:
        forced = forced_tokens(then, len(prompts))
        positions = 1 + forced.shape[1]
        self.check(prompts, variants, sites, positions - 1)
        depth = 1 + max((site.layer for site in sites), default=0)
        lanes = Lanes.of([(prompts, variants)], depth)
        results: dict[Site, Tensor] = {}
        finite = torch.ones((), dtype=torch.bool, device=self.device)

        def work(branches: Branches) -> None:
            number = torch.as_tensor(branches.lanes.number, device=self.device)
            for position in range(positions):
                if position:
                    branches.feed(forced[branches.lanes.row, position - 1], np.ones(len(number), dtype=bool))
                for site, x in branches.step(sites).items():
                    finite.logical_and_(x.isfinite().all())  # Before `reduce`, which could hide a NaN.
                    x = reduce(x) if reduce else x
                    if site not in results:
                        results[site] = x.new_empty(len(lanes), positions, x.shape[-1])
                    results[site][number, position] = x

        self._in_batches(lanes, work, depth, np.array([positions]), len(sites), keep_prefix)
        if not finite:
            raise overflow()
        return {site: results[site].unflatten(0, (len(prompts), len(variants))) for site in sites}

    def generate_all(self, jobs: Sequence[Generation], *, keep_prefix: bool = False) -> list[list[list[Ids]]]:
        for job in jobs:
            self.check(job.prompts, job.variants, (), job.max_new_tokens - 1)
        lanes = Lanes.of([(job.prompts, job.variants) for job in jobs], len(self._blocks))
        outputs: list[Ids] = [()] * len(lanes)

        @functools.cache
        def goes_on(job: int, prompt: int, output: Ids) -> bool:
            _, _, limit, settled = jobs[job]
            ended = len(output) == limit or output[-1] in self.stop_tokens
            return not (ended or (settled and settled(prompt, output)))

        def work(branches: Branches) -> None:
            so_far: list[Ids] = [()] * len(branches.lanes)
            while so_far:
                # The one read from the device in each step.
                tokens = self.readout.greedy(branches.step([self.final])[self.final]).tolist()
                if -1 in tokens:
                    raise overflow()
                so_far = [(*output, token) for output, token in zip(so_far, tokens, strict=True)]
                for number, output in zip(branches.lanes.number.tolist(), so_far, strict=True):
                    outputs[number] = output
                alive = list(map(goes_on, branches.lanes.job.tolist(), branches.lanes.row.tolist(), so_far))
                so_far = list(itertools.compress(so_far, alive))
                branches.feed(np.array(tokens), np.array(alive))

        steps = np.array([job.max_new_tokens for job in jobs])
        self._in_batches(lanes, work, len(self._blocks), steps, 1, keep_prefix)
        flat = iter(outputs)
        return [[list(itertools.islice(flat, len(job.variants))) for _ in job.prompts] for job in jobs]

    @torch.no_grad()
    def _in_batches(
        self,
        lanes: Lanes,
        work: Callable[[Branches], None],
        depth: int,
        steps: Indices,
        sites: int,
        keep_prefix: bool,
    ) -> None:
        """Only the first `depth` blocks run. `steps` [jobs] and `sites` say how much memory a lane takes."""
        if keep_prefix:
            self._pool.make_way_for(lanes.prompts)

        def run(batch: Lanes, most_lanes: int) -> None:
            costs = self._lane_bytes(max(map(len, batch.prompts)), depth, steps[batch.job], sites)
            # A kept prefix is always filled alone, or results would round by whether the pool had it.
            prefix = self._kept(batch.prompts) if keep_prefix else Prefill(self._blocks, batch.prompts, depth)
            for part in batch.split(costs, min(self._budget.variant_bytes, most_lanes * int(costs.max()))):
                branches = Branches(self._blocks, prefix, part, depth)
                prefix = branches.prefix
                work(branches)

        def fits(batch: Lanes, most_lanes: int) -> bool:
            try:
                run(batch, most_lanes)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                return False  # Leaving the handler frees the failed batch's tensors.
            return True

        buckets = length_buckets([len(prompt) for prompt in lanes.prompts], self._budget.prefill_tokens)
        with self._blocks.active():
            for bucket in track(buckets, "batches of prompts"):
                # Not recursion: a closure that names itself is a cycle, which would hold the results.
                waiting = [(bucket, len(lanes))]
                while waiting:
                    numbers, most_lanes = waiting.pop()
                    if fits(batch := lanes.of_prompts(numbers), most_lanes):
                        continue
                    self._pool.clear()
                    if half := len(numbers) // 2:
                        waiting += [(numbers[:half], most_lanes), (numbers[half:], most_lanes)]
                    elif fewer := min(most_lanes, len(batch)) // 2:
                        waiting.append((numbers, fewer))
                    else:
                        raise no_room(self.device, batch.prompts[0])
                    notice("Out of memory: halving the batch.")

    def _kept(self, batch: tuple[Ids, ...]) -> Prefix:
        prefix = self._pool.get(batch)
        if prefix is None:
            prefix = Prefill(self._blocks, batch, len(self._blocks)).finish()
            self._pool.put(batch, prefix)
        return prefix

    def _lane_bytes(self, longest_prompt: int, depth: int, steps: Indices, sites: int) -> Indices:
        """[lanes]: at most what a branch and its trunk take: kept keys and values, and one block's work."""
        config, heads_width = self.architecture.config, self.architecture.heads_width(0)
        keys_width = heads_width * config.num_key_value_heads // config.num_attention_heads
        kept = steps * depth * 2 * keys_width * self.architecture.model.dtype.itemsize
        attention = 4 * config.num_attention_heads * longest_prompt + (2 * steps + 6) * heads_width
        total: Indices = kept + 4 * (
            (sites + 8) * config.hidden_size + 3 * config.intermediate_size + attention
        )
        return total
