"""The fast path: prefill each batch of prompts once, then run all their variants against it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mechkit.engine.blocks import Blocks
from mechkit.engine.branches import Branches
from mechkit.engine.edits import Variant
from mechkit.engine.interface import Engine, Reduce, Settled, is_out_of_memory, no_room, overflow
from mechkit.engine.pool import PrefixPool
from mechkit.engine.prefill import Prefix, prefill
from mechkit.engine.schedule import Indices, fork_block, length_buckets
from mechkit.engine.sites import Site
from mechkit.models.architecture import Architecture
from mechkit.models.devices import Budget
from mechkit.models.tokens import Ids
from mechkit.progress import notice, track

Work = Callable[[Branches, Indices, Indices], None]
"""Runs one batch, given the overall numbers of its prompts and of its variants."""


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
        then: Ids = (),
        reduce: Reduce | None = None,
        keep_prefix: bool = False,
    ) -> dict[Site, Tensor]:
        self._check(prompts, variants, sites, len(then))
        results: dict[Site, Tensor] = {}
        finite = torch.ones((), dtype=torch.bool, device=self.device)

        def work(branches: Branches, prompt_numbers: Indices, variant_numbers: Indices) -> None:
            cells = np.stack([prompt_numbers[branches.prompt], variant_numbers[branches.variant]])
            prompt, variant = torch.as_tensor(cells, device=self.device)
            for position in range(1 + len(then)):
                if position:
                    branches.feed(np.full(len(prompt), then[position - 1]), np.ones(len(prompt), dtype=bool))
                for site, x in branches.step(sites).items():
                    finite.logical_and_(x.isfinite().all())  # Before `reduce`, which could hide a NaN.
                    x = reduce(x) if reduce else x
                    if site not in results:
                        results[site] = x.new_empty(len(prompts), len(variants), 1 + len(then), x.shape[-1])
                    results[site][prompt, variant, position] = x

        self._in_batches(prompts, variants, work, 1 + len(then), len(sites), keep_prefix)
        if not finite:
            raise overflow()
        return {site: results[site] for site in sites}

    def generate(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        max_new_tokens: int,
        settled: Settled | None = None,
    ) -> list[list[Ids]]:
        self._check(prompts, variants, (), max_new_tokens - 1)
        outputs: list[list[Ids]] = [[()] * len(variants) for _ in prompts]

        @functools.cache
        def goes_on(prompt: int, output: Ids) -> bool:
            ended = len(output) == max_new_tokens or output[-1] in self.stop_tokens
            return not (ended or (settled and settled(prompt, output)))

        def work(branches: Branches, prompt_numbers: Indices, variant_numbers: Indices) -> None:
            so_far: list[Ids] = [()] * len(branches.prompt)
            while so_far:
                # The one read from the device in each step.
                tokens = self.readout.greedy(branches.step([self.final])[self.final]).tolist()
                if -1 in tokens:
                    raise overflow()
                so_far = [(*output, token) for output, token in zip(so_far, tokens, strict=True)]
                cells = prompt_numbers[branches.prompt].tolist(), variant_numbers[branches.variant].tolist()
                alive = []
                for prompt, variant, output in zip(*cells, so_far, strict=True):
                    outputs[prompt][variant] = output
                    alive.append(goes_on(prompt, output))
                so_far = [output for output, stays in zip(so_far, alive, strict=True) if stays]
                branches.feed(np.array(tokens), np.array(alive))

        self._in_batches(prompts, variants, work, max_new_tokens, 1, keep_prefix=False)
        return outputs

    @torch.no_grad()
    def _in_batches(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        work: Work,
        steps: int,
        sites: int,
        keep_prefix: bool,
    ) -> None:
        if keep_prefix:
            self._pool.dedicate_to(prompts)
        # Variants that fork late are cheap only if they are batched with each other.
        by_fork = np.argsort([fork_block(variant, len(self._blocks)) for variant in variants], kind="stable")

        def run(numbers: Indices, at_once: int) -> None:
            batch = tuple(prompts[number] for number in numbers)
            prefix = self._prefix(batch, keep_prefix)
            rows = self._budget.variant_bytes // self._row_bytes(prefix, steps, sites)
            at_once = max(1, min(at_once, rows // len(batch)))
            for chosen in np.array_split(by_fork, -(-len(variants) // at_once)):
                branches = Branches(
                    self._blocks, prefix, batch, numbers.tolist(), [variants[v] for v in chosen]
                )
                work(branches, numbers, chosen)

        def fits(numbers: Indices, at_once: int) -> bool:
            try:
                run(numbers, at_once)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                return False  # Leaving the handler frees the failed batch's tensors.
            return True

        batches = length_buckets([len(prompt) for prompt in prompts], self._budget.prefill_tokens)
        with self._blocks.active():
            for whole in track(batches, "batches of prompts"):
                # Not recursion: a closure that names itself is a cycle, which would hold the results.
                waiting = [(np.array(whole), len(variants))]
                while waiting:
                    numbers, at_once = waiting.pop()
                    if fits(numbers, at_once):
                        continue
                    self._pool.clear()
                    if len(numbers) > 1:
                        waiting += [(half, at_once) for half in np.array_split(numbers, 2)]
                    elif at_once > 1:
                        waiting.append((numbers, at_once // 2))
                    else:
                        raise no_room(self.device, prompts[numbers[0]])
                    notice("Out of memory: halving the batch.")

    def _prefix(self, batch: tuple[Ids, ...], keep: bool) -> Prefix:
        prefix = self._pool.get(batch)
        if prefix is None:
            prefix = prefill(self._blocks, batch)
            if keep:
                self._pool.put(batch, prefix)
        return prefix

    def _row_bytes(self, prefix: Prefix, steps: int, sites: int) -> int:
        """An upper estimate for one branch and its trunk: kept keys and values, and one block's work."""
        config, heads_width = self.architecture.config, self.architecture.heads_width(0)
        kept = steps * prefix.nbytes // len(prefix.keys[0])
        attention = 4 * config.num_attention_heads * prefix.paths.shape[1] + (2 * steps + 6) * heads_width
        return int(kept + 4 * ((sites + 8) * config.hidden_size + 3 * config.intermediate_size + attention))
