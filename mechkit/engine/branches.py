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
from mechkit.engine.memo import Memo, Recall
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

    def __init__(
        self,
        blocks: Blocks,
        prefix: Prefix | Prefill,
        lanes: Lanes,
        depth: int,
        memo: Memo | None = None,
        keep: bool = False,
    ) -> None:
        """A `Prefill` runs beside the first step.

        A `memo` gives the trunks that it has, and with `keep` takes the others. With one, the prefix must be
        finished, and only the last block's output may be read.
        """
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
        self._memo, self._keep = memo, keep
        self._node = memo.last_nodes(lanes.prompts)[lanes.prompt] if memo else lanes.prompt
        """[branches]: in the memo, the token before the current one."""

    def step(self, sites: Sequence[Site]) -> dict[Site, Tensor]:
        plan = schedule(self._history, self.lanes.fork, self.depth)
        current = _Pass(self, plan, sites, self._recall(self._memo, plan) if self._memo else None)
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
        self._node = self._node[alive]

    def _recall(self, memo: Memo, plan: Schedule) -> Recall:
        trunks, keep = plan.source[: plan.trunks], self._keep and not memo.is_full
        nodes = memo.children(self._node[trunks], self.token[trunks], keep)
        self._node = nodes[plan.parent[plan.trunks :]]
        return Recall(memo, nodes, plan.last_fork, np.unique(self.lanes.fork), keep)


class _Pass:
    """One token of every branch, through the blocks."""

    def __init__(
        self, branches: Branches, plan: Schedule, sites: Sequence[Site], recall: Recall | None
    ) -> None:
        self.captured: dict[Site, Tensor] = {}
        self.past = _Past(plan.start, [], [])
        self._branches, self._plan, self._wanted = branches, plan, set(sites)
        self._recall, self._alive = recall, slice(0, plan.trunks)
        self._running: slice | Indices = self._alive
        """The rows alive, less the trunks that are recalled."""
        self._computed: list[Tensor] = []
        """Their keys and values in the current block."""
        self._grids: dict[tuple[int, int, int, int, torch.device], Grid] = {}

        trunks = plan.source[: plan.trunks]
        present, prompt = np.unique(branches.lanes.prompt[plan.source], return_inverse=True)
        lengths = branches.lengths[present]
        per_row = [
            branches.token[plan.source],
            lengths[prompt] + len(branches.past),
            prompt,
            np.concatenate([np.full(plan.trunks, -1), branches.edited_as]),
            plan.parent,
            *np.hstack([branches.trunk_rows[:, trunks], branches.own_rows]),
        ]
        device = branches.prefix.paths.device
        on_device = torch.as_tensor(np.stack(per_row), device=device)
        self._token, self._position, self._prompt, self._lane, self._parent = on_device[:5]
        self._earlier_rows = on_device[5:]
        self._prompt_on_host = prompt

        behind = lengths[:, None] - np.arange(max(1, lengths.max()))
        self._paths = branches.prefix.paths[torch.as_tensor(present, device=device), : behind.shape[1]]
        self._distance = torch.as_tensor(np.where(behind > 0, behind + len(branches.past), 0), device=device)

    def run(self) -> None:
        blocks, depth, plan = self._branches.blocks, self._branches.depth, self._plan
        hidden, extras = blocks.embed(self._token, self._position)
        inner = [s for s in (*self._wanted, *self._branches.edits.sites) if not s.kind.startswith("resid")]
        with visiting(blocks.architecture, inner, self._visit_inside):
            for layer in range(depth + 1):
                if self._recall:
                    self._recall.exchange(layer, hidden)
                forking = slice(self._alive.stop, plan.stop[layer])
                if forking.stop > forking.start:
                    hidden[forking] = hidden[self._parent[forking]]
                self._alive = alive = slice(plan.start[layer], plan.stop[layer])
                # One block's output is the next one's input; a branch forks between the two edits' blocks.
                x = self._visit(Site("resid_post", layer - 1), hidden[alive], alive)
                if layer < depth:
                    x = self._visit(Site("resid_pre", layer), x, alive)
                    self._run_block(layer, x, hidden, extras[layer])

    def _run_block(self, layer: int, x: Tensor, hidden: Tensor, extras: Sequence[Tensor]) -> None:
        """From `x` [rows alive, width] into `hidden` [rows, width]."""
        recall, alive = self._recall, self._alive
        self._running = rows = recall.running(layer, alive) if recall else alive
        self._computed = []
        if isinstance(rows, slice):
            hidden[rows] = self._through(layer, x, [extra[rows] for extra in extras])
        elif len(rows):
            index = torch.as_tensor(rows)
            own = [extra.index_select(0, index) for extra in extras]
            hidden.index_copy_(0, index, self._through(layer, x.index_select(0, index - alive.start), own))
        key, value = recall.completed(layer, alive, self._computed) if recall else self._computed
        self.past.keys.append(key)
        self.past.values.append(value)

    def _through(self, layer: int, x: Tensor, extras: Sequence[Tensor]) -> Tensor:
        stream, prefill = Stream(x, extras, functools.partial(self._attend, layer)), self._branches.prefill
        (output,) = prefill.advance(stream) if prefill else self._branches.blocks.run(layer, stream)
        return output

    def _visit_inside(self, site: Site, x: Tensor) -> Tensor:
        """Inside a block, this step's rows may be followed by a prefill's and by padding."""
        own = len(self._lane[self._running])
        x[:own] = self._visit(site, x[:own], self._running)
        return x

    def _visit(self, site: Site, x: Tensor, rows: slice | Indices) -> Tensor:
        alive, at_prompt = self._alive, not self._branches.past
        x = self._branches.edits.apply(site, x, self._lane[rows], at_prompt)
        if site in self._wanted:
            here = x.to(self._parent.device)
            forked = here[self._plan.trunks - alive.start :]
            self.captured[site] = torch.cat([forked, here[self._parent[alive.stop :] - alive.start]])
        return x

    def _attend(self, layer: int, inputs: AttentionInputs) -> Tensor:
        prefix, device = self._branches.prefix, inputs.query.device
        self._computed = [inputs.key, inputs.value]
        keys, values = [], []
        for past, earlier in zip(self._branches.past, self._earlier_rows, strict=True):
            rows = (earlier[self._running] - past.start[layer]).to(device)
            keys.append(past.keys[layer].index_select(0, rows))
            values.append(past.values[layer].index_select(0, rows))

        paths = self._paths.to(device)
        shared = _by_head(prefix.keys[layer], paths), _by_head(prefix.values[layer], paths)
        return attend_to_prefix_and_self(
            inputs,
            PrefixView(*shared, self._distance.to(device)),
            [*keys, inputs.key],
            [*values, inputs.value],
            self._grid(len(inputs.key), inputs.key.shape[1], device),
        )

    def _grid(self, count: int, kv_heads: int, device: torch.device) -> Grid:
        """Made anew only where rows have joined or left."""
        alive, rows = self._alive, self._running
        if (key := (alive.start, alive.stop, count, kv_heads, device)) not in self._grids:
            slots = int(np.bincount(self._prompt_on_host[rows]).max())
            self._grids = {key: Grid(self._prompt[rows].to(device), len(self._paths), slots, kv_heads)}
        return self._grids[key]


def _by_head(nodes: Tensor, paths: Tensor) -> Tensor:
    """[nodes, heads, head size] to a contiguous [prompts, heads, positions, head size]."""
    heads = torch.arange(nodes.shape[1], device=nodes.device)
    index = paths[:, None] * len(heads) + heads[:, None]
    return nodes.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
