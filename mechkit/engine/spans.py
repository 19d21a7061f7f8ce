"""The fast path at any position: each variant reruns its prompt from its first edited token and block.

A *cell* is one position of one lane. Cells that have met the same tokens and the same edits so far are equal,
and share one row. So at each block a lane computes just a suffix of its cells.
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
from mechkit.engine.edit_tables import EditTables
from mechkit.engine.hooks import visiting
from mechkit.engine.lanes import Lanes
from mechkit.engine.masked_attention import for_each_head, gathered, mixed, visible_from, weights_of
from mechkit.engine.prefill import tree
from mechkit.engine.schedule import Indices
from mechkit.engine.sites import IN_ATTENTION, Site


class _Past(NamedTuple):
    """One block's keys and values so far."""

    keys: Tensor
    values: Tensor
    table: Indices
    """[lanes, positions]: each cell's row in them."""


class Spans:
    """Lanes under way. Only the first `depth` blocks run."""

    def __init__(self, blocks: Blocks, lanes: Lanes, depth: int, reads: Indices | None, steps: int) -> None:
        """`reads` [lanes, k] are the positions that the first step gives; by default, the last."""
        self.blocks, self.lanes, self.depth = blocks, lanes, depth
        self.edits = EditTables(lanes, blocks.architecture.device)
        self.edited_as = np.arange(len(lanes))
        self.past: dict[int, _Past] = {}
        self.keeps_past, self.at_prompt = steps > 1, True
        self.reads = lanes.lengths[:, None] - 1 if reads is None else reads
        tokens, _, paths = tree(lanes.prompts)
        self.length = paths.shape[1]
        # What follows the last position that is read cannot matter.
        self.lane, self.position = np.nonzero(np.arange(self.length) <= self.reads.max(1)[:, None])
        self.node = paths[lanes.prompt[self.lane], self.position]
        self.token: Indices = tokens[self.node]

    def step(self, sites: Sequence[Site]) -> dict[Site, Tensor]:
        return _Pass(self, sites).run()

    def feed(self, tokens: Indices, alive: NDArray[np.bool_]) -> None:
        self.lanes, self.edited_as = self.lanes.only(np.flatnonzero(alive)), self.edited_as[alive]
        self.past = {n: past._replace(table=past.table[alive]) for n, past in self.past.items()}
        self.reads, self.length, self.at_prompt = self.reads[alive] + 1, self.length + 1, False
        self.lane = self.node = np.arange(len(self.lanes))
        self.position, self.token = self.reads[:, 0], tokens[alive]


class _Rows:
    """The distinct rows of a step's cells, in the order of their first cells."""

    def __init__(self, spans: Spans, identity: Indices) -> None:
        """Cells of one `identity` [cells] are equal."""
        _, first, inverse = np.unique(identity, return_index=True, return_inverse=True)
        self.cell, self.of_cell = np.sort(first), np.argsort(np.argsort(first))[inverse]
        self.table = np.zeros((len(spans.lanes), spans.length), dtype=np.int64)
        self.table[spans.lane, spans.position] = self.of_cell

        on_device = functools.partial(torch.as_tensor, device=spans.blocks.architecture.device)
        lane = spans.lane[self.cell]
        self.position = on_device(spans.position[self.cell])
        self.edited_as = on_device(spans.edited_as[lane])
        self.read = on_device(np.take_along_axis(self.table, spans.reads, 1).flatten())
        # Lanes with about as many rows attend together, each repeating its last to fill the block.
        lanes, start, count = np.unique(lane, return_index=True, return_counts=True)
        sizes = np.ceil(np.log2(count))
        self.groups = [
            (
                lanes[own],
                on_device(start[own, None] + np.arange(count[own].max()).clip(max=count[own, None] - 1)),
            )
            for own in (sizes == size for size in np.unique(sizes))
        ]


class _Pass:
    """The prompts, or one more token of every lane, through the blocks."""

    def __init__(self, spans: Spans, sites: Sequence[Site]) -> None:
        self._spans, self._wanted, self._captured = spans, set(sites), dict[Site, Tensor]()
        # A pattern is as wide as the prompt, so no edit of one reaches later tokens.
        self._visited = {s for s in (*sites, *spans.edits.sites) if spans.at_prompt or s.kind != "pattern"}
        self._rows = self._parted(0, spans.node) or _Rows(spans, spans.node)

    def run(self) -> dict[Site, Tensor]:
        spans, first = self._spans, self._rows
        blocks = spans.blocks
        on_device = functools.partial(torch.as_tensor, device=blocks.architecture.device)
        hooked = [s for s in self._visited if s.kind not in (*IN_ATTENTION, "resid_pre", "resid_post")]
        with visiting(blocks.architecture, hooked, self._visit_inside):
            hidden, extras = blocks.embed(on_device(spans.token[first.cell]), first.position)
            origin: Tensor | slice = slice(None)
            for layer in range(spans.depth + 1):
                if layer and (parted := self._parted(layer, self._rows.of_cell)):
                    before, self._rows = self._rows, parted
                    hidden = hidden.index_select(0, on_device(before.of_cell[self._rows.cell]))
                    origin = on_device(first.of_cell[self._rows.cell])
                hidden = self._visit(Site("resid_post", layer - 1), hidden)
                if layer < spans.depth:
                    hidden = self._visit(Site("resid_pre", layer), hidden)
                    own = [extra[origin] for extra in extras[layer]]
                    (hidden,) = blocks.run(layer, Stream(hidden, own, functools.partial(self._attend, layer)))
        return self._captured

    def _parted(self, layer: int, identity: Indices) -> _Rows | None:
        """The rows once the edits of this block have told cells apart. None if it has no edits."""
        spans = self._spans
        marks = list(spans.edits.marks(layer)) if spans.at_prompt else []
        for start, label in marks:
            met = (spans.position >= start[spans.lane]) * (1 + label[spans.lane])
            identity = np.unique(identity * (1 + met.max()) + met, return_inverse=True)[1]
        return _Rows(spans, identity) if marks else None

    def _visit_inside(self, site: Site, x: Tensor) -> Tensor:
        """Inside a block, the rows may be followed by padding."""
        own = len(self._rows.cell)
        x[:own] = self._visit(site, x[:own])
        return x

    def _visit(self, site: Site, x: Tensor) -> Tensor:
        spans, rows = self._spans, self._rows
        x = spans.edits.apply(site, x, rows.edited_as, spans.at_prompt, rows.position)
        if site in self._wanted:
            self._captured[site] = x.to(rows.read.device).index_select(0, rows.read)
        return x

    def _attend(self, layer: int, inputs: AttentionInputs) -> Tensor:
        spans, heads, given = self._spans, inputs.query.shape[1], []
        for kind, x in zip(IN_ATTENTION[:3], inputs[:3], strict=True):
            if (site := Site(kind, layer)) in self._visited:
                x = self._visit(site, for_each_head(x, heads).flatten(1)).unflatten(1, (heads, -1))
            given.append(x)
        query, (keys, values, table) = given[0], self._with_past(layer, *given[1:])
        position, groups = self._rows.position.to(query.device), []
        for lanes, rows in self._rows.groups:
            own, cells = rows.to(query.device), torch.as_tensor(table[lanes], device=query.device)
            groups.append((own, cells, visible_from(position[own], spans.length, inputs.window)[:, None]))

        pattern = None
        if (site := Site("pattern", layer)) in self._visited:
            pattern = query.new_empty(len(query), heads, spans.length)
            for rows, cells, visible in groups:
                weights = weights_of(inputs, gathered(query, rows), gathered(keys, cells), visible)
                pattern[rows] = weights.transpose(1, 2).to(pattern.dtype)
            pattern = self._visit(site, pattern) * visible_from(position, spans.length, None)[:, None]

        output = values.new_empty(len(query), heads, values.shape[-1])
        for rows, cells, visible in groups:
            value = gathered(values, cells)
            if pattern is None:
                found = mixed(inputs, gathered(query, rows), gathered(keys, cells), value, visible)
            else:
                found = gathered(pattern, rows).to(value.dtype) @ for_each_head(value, heads)
            output[rows] = found.transpose(1, 2)
        return output

    def _with_past(self, layer: int, keys: Tensor, values: Tensor) -> _Past:
        spans, now = self._spans, _Past(keys, values, self._rows.table)
        if past := spans.past.get(layer):
            table = np.pad(past.table, ((0, 0), (0, 1)))
            table[spans.lane, spans.position] = len(past.keys) + self._rows.of_cell
            now = _Past(torch.cat([past.keys, keys]), torch.cat([past.values, values]), table)
        if spans.keeps_past:
            spans.past[layer] = now
        return now
