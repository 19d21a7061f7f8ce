"""Every (prompt, variant) of a batch, advanced one token at a time on the shared prefix.

All indices reach the device before a step's loop over blocks, which never waits for the host.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mechkit.engine.attention import AttentionInputs
from mechkit.engine.blocks import Blocks, Stream
from mechkit.engine.branch_attention import Grid, PrefixView, attend_to_prefix_and_self
from mechkit.engine.edit_tables import EditTables
from mechkit.engine.hooks import visiting
from mechkit.engine.lanes import Lanes
from mechkit.engine.prefill import Prefill, Prefix
from mechkit.engine.schedule import Indices, Schedule, schedule
from mechkit.engine.sites import Site


class _Past(NamedTuple):
    """One earlier step."""

    start: list[int]
    keys: list[Tensor]
    """Per block, for the rows that were alive there."""
    values: list[Tensor]


class Branches:
    """Lanes under way on the fast path. Only the first `depth` blocks run."""

    def __init__(self, blocks: Blocks, prefix: Prefix | Prefill, lanes: Lanes, depth: int) -> None:
        """A `Prefill` runs beside the first step."""
        self.blocks, self.depth = blocks, depth
        self.prefill = prefix if isinstance(prefix, Prefill) else None
        self.prefix: Prefix = prefix.prefix if isinstance(prefix, Prefill) else prefix
        self.lanes = lanes = lanes.only(np.argsort(lanes.fork, kind="stable"))
        self.edits = EditTables(lanes, self.prefix.paths.device)
        self.edited_as = np.arange(len(lanes))
        """[branches]: each one's number in `edits`."""
        self.past: list[_Past] = []
        self.lengths = np.array([len(prompt) - 1 for prompt in lanes.prompts])
        self.token: Indices = np.array([prompt[-1] for prompt in lanes.prompts])[lanes.prompt]
        self._history = lanes.prompt
        # [earlier steps, branches]: the rows that each branch, and its trunk, had then.
        self.own_rows = self.trunk_rows = np.zeros((0, len(lanes)), dtype=np.int64)

    def step(self, sites: Sequence[Site]) -> dict[Site, Tensor]:
        plan = schedule(self.lanes.prompt, self._history, self.lanes.fork, self.depth)
        current = _Pass(self, plan, sites)
        current.run()
        self.prefill = None
        self.past.append(current.past)
        self.own_rows = np.vstack([self.own_rows, np.arange(plan.trunks, len(plan.source))])
        self.trunk_rows = np.vstack([self.trunk_rows, plan.parent[plan.trunks :]])
        return current.captured

    def feed(self, tokens: Indices, alive: NDArray[np.bool_]) -> None:
        extended = self._history * (tokens.max() + 1) + tokens
        self._history = np.unique(extended[alive], return_inverse=True)[1]
        self.token, self.edited_as = tokens[alive], self.edited_as[alive]
        self.lanes = self.lanes.only(np.flatnonzero(alive))
        self.own_rows, self.trunk_rows = self.own_rows[:, alive], self.trunk_rows[:, alive]


class _Pass:
    """One token of every branch, through the blocks."""

    def __init__(self, branches: Branches, plan: Schedule, sites: Sequence[Site]) -> None:
        self.captured: dict[Site, Tensor] = {}
        self.past = _Past(plan.start, [], [])
        self._branches, self._plan, self._wanted = branches, plan, set(sites)
        self._alive = slice(0, plan.trunks)
        self._grids: dict[tuple[int, int, int, torch.device], Grid] = {}

        trunks = plan.source[: plan.trunks]
        present, prompt = np.unique(branches.lanes.prompt[plan.source], return_inverse=True)
        lengths = branches.lengths[present]
        per_row = [
            branches.token[plan.source],
            lengths[prompt] + len(branches.past),
            prompt,
            np.concatenate([np.full(plan.trunks, -1), branches.edited_as]),
            plan.parent,
            plan.slot,
            *np.hstack([branches.trunk_rows[:, trunks], branches.own_rows]),
        ]
        device = branches.prefix.paths.device
        on_device = torch.as_tensor(np.stack(per_row), device=device)
        self._token, self._position, self._prompt, self._lane, self._parent, self._slot = on_device[:6]
        self._earlier_rows = on_device[6:]

        behind = lengths[:, None] - np.arange(max(1, lengths.max()))
        self._paths = branches.prefix.paths[torch.as_tensor(present, device=device), : behind.shape[1]]
        self._distance = torch.as_tensor(np.where(behind > 0, behind + len(branches.past), 0), device=device)

    def run(self) -> None:
        blocks, depth, plan = self._branches.blocks, self._branches.depth, self._plan
        prefill = self._branches.prefill
        hidden, extras = blocks.embed(self._token, self._position)
        inner = [s for s in (*self._wanted, *self._branches.edits.sites) if not s.kind.startswith("resid")]
        with visiting(blocks.architecture, inner, self._visit_inside):
            for layer in range(depth + 1):
                forking = slice(self._alive.stop, plan.stop[layer])
                if forking.stop > forking.start:
                    hidden[forking] = hidden[self._parent[forking]]
                self._alive = alive = slice(plan.start[layer], plan.stop[layer])
                # One block's output is the next one's input; a branch forks between the two edits' blocks.
                x = self._visit(Site("resid_post", layer - 1), hidden[alive])
                if layer < depth:
                    x = self._visit(Site("resid_pre", layer), x)
                    own = [extra[alive] for extra in extras[layer]]
                    stream = Stream(x, own, functools.partial(self._attend, layer))
                    (hidden[alive],) = prefill.advance(stream) if prefill else blocks.run(layer, stream)

    def _visit_inside(self, site: Site, x: Tensor) -> Tensor:
        """Inside a block, this step's rows may be followed by a prefill's and by padding."""
        own = self._alive.stop - self._alive.start
        x[:own] = self._visit(site, x[:own])
        return x

    def _visit(self, site: Site, x: Tensor) -> Tensor:
        alive, at_prompt = self._alive, not self._branches.past
        x = self._branches.edits.apply(site, x, self._lane[alive], at_prompt)
        if site in self._wanted:
            here = x.to(self._parent.device)
            forked = here[self._plan.trunks - alive.start :]
            self.captured[site] = torch.cat([forked, here[self._parent[alive.stop :] - alive.start]])
        return x

    def _attend(self, layer: int, inputs: AttentionInputs) -> Tensor:
        alive, prefix, device = self._alive, self._branches.prefix, inputs.query.device
        self.past.keys.append(inputs.key)
        self.past.values.append(inputs.value)
        keys, values = [], []
        for past, earlier in zip(self._branches.past, self._earlier_rows, strict=True):
            rows = (earlier[alive] - past.start[layer]).to(device)
            keys.append(past.keys[layer].index_select(0, rows))
            values.append(past.values[layer].index_select(0, rows))

        paths = self._paths.to(device)
        shared = _by_head(prefix.keys[layer], paths), _by_head(prefix.values[layer], paths)
        return attend_to_prefix_and_self(
            inputs,
            PrefixView(*shared, self._distance.to(device)),
            [*keys, inputs.key],
            [*values, inputs.value],
            self._grid(layer, inputs.key.shape[1], device),
        )

    def _grid(self, layer: int, kv_heads: int, device: torch.device) -> Grid:
        """Made anew only where rows have forked or left."""
        alive, (low, high) = self._alive, self._plan.slots[layer]
        if (key := (alive.start, alive.stop, kv_heads, device)) not in self._grids:
            prompt, slot = self._prompt[alive].to(device), self._slot[alive].to(device) - low
            self._grids = {key: Grid(prompt, slot, len(self._paths), high - low, kv_heads)}
        return self._grids[key]


def _by_head(nodes: Tensor, paths: Tensor) -> Tensor:
    """[nodes, heads, head size] to a contiguous [prompts, heads, positions, head size]."""
    heads = torch.arange(nodes.shape[1], device=nodes.device)
    index = paths[:, None] * len(heads) + heads[:, None]
    return nodes.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
