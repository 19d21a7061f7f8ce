"""All variants' edits of a site as lookup tables, so that a few tensor operations apply them to every row."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mechkit.engine.edits import Affine, Apply, Edit
from mechkit.engine.lanes import Lanes
from mechkit.engine.positions import EVERY, position_in
from mechkit.engine.schedule import Indices, first_block
from mechkit.engine.sites import Site


class _Table(NamedTuple):
    """Entry 0 and offset 0 change nothing."""

    at_prompt: Tensor
    """[2, lanes + 1]: each lane's entry and its row of `offset`. The last is for rows of no lane."""
    afterwards: Tensor
    places: Tensor
    """[2, lanes + 1]: the position that each lane edits, and 1 where `offset` has a row for each token."""
    offset: Tensor
    """[rows, width]: one row for each entry, or for each of its prompts, or for each of their tokens."""
    keep: Tensor | None
    """[entries, width]"""
    basis: Tensor | None
    """[entries, rank, width]"""
    functions: dict[int, Apply]
    """By entry."""
    marks: Indices
    """[4, lanes], on the host: the position edited, and what else tells one lane's edit from another's."""


class EditTables:
    def __init__(self, lanes: Lanes, device: torch.device) -> None:
        # A variant's second edit of one site goes into a second table, so that order is kept.
        grouped: dict[tuple[Site, int], dict[int, Edit]] = defaultdict(dict)
        for number in np.unique(lanes.variant).tolist():
            earlier: Counter[Site] = Counter()
            for edit in lanes.variants[number]:
                site = edit.where
                grouped[site, earlier[site]][number] = edit
                earlier[site] += 1
        rows, place = np.unique(lanes.row, return_inverse=True)
        chosen = torch.as_tensor(rows, device=device)
        self._tables: dict[Site, list[_Table]] = defaultdict(list)
        for site, rank in sorted(grouped):
            self._tables[site].append(_tabulate(grouped[site, rank], lanes, chosen, place))

    @property
    def sites(self) -> list[Site]:
        return list(self._tables)

    def marks(self, block: int) -> Iterator[tuple[Indices, Indices]]:
        """For each table that first changes `block`, [lanes]: the position from which it does, and a label.

        Lanes that it treats alike have one label.
        """
        for site in (site for site in self._tables if first_block(site) == block):
            for table in self._tables[site]:
                yield table.marks[0], np.unique(table.marks, axis=1, return_inverse=True)[1].flatten()

    def apply(self, site: Site, x: Tensor, lane: Tensor, at_prompt: bool, at: Tensor | None = None) -> Tensor:
        """Edit `x` [rows, ...]. `lane` [rows] is -1 for a row that belongs to none.

        `at` [rows] are the positions of a prompt's rows, unless all rows and edits are at its last.
        """
        for table in self._tables.get(site, ()):
            entry, offset = (table.at_prompt if at_prompt else table.afterwards)[:, lane]
            if at is not None and at_prompt:
                position, by_token = table.places[:, lane]
                is_edited = (position == at) | (position == EVERY)
                entry, offset = entry * is_edited, (offset + by_token * at) * is_edited
            before = x.to(entry.device, torch.float32).flatten(1)
            kept = before if table.keep is None else before * table.keep.index_select(0, entry)
            after = kept + table.offset.index_select(0, offset)
            if table.basis is not None:
                basis = table.basis.index_select(0, entry)
                after = after - (before[:, None] @ basis.mT @ basis)[:, 0]
            after = after.reshape(x.shape)
            for number, edit in table.functions.items():
                if len(rows := (entry == number).nonzero()[:, 0]):
                    after[rows] = edit.apply(after[rows], 0)
            x = after.to(x)
        return x


def _positions(edits: dict[int, Edit], lanes: Lanes) -> Indices:
    """[lanes]: where each is edited; past its prompt if it has none of `edits`, which are by variant."""
    found = lanes.lengths - np.isin(lanes.variant, list(edits))
    elsewhere = [number for number, edit in edits.items() if edit.at != -1]
    for n in np.flatnonzero(np.isin(lanes.variant, elsewhere)).tolist():
        found[n] = position_in(edits[lanes.variant[n]].at, lanes.row[n], found[n] + 1)
    return found


def _tabulate(edits: dict[int, Edit], lanes: Lanes, rows: Tensor, place: Indices) -> _Table:
    """`rows` are those of per-prompt edits that are needed, and `place` [lanes] is each lane's among them."""
    distinct = {id(edit): edit for edit in edits.values()}  # Variants may share one, whose values are large.
    device, forms = rows.device, [edit.affine() for edit in distinct.values()]
    zeros = torch.zeros(max(form.offset.shape[-1] for form in forms), device=device)
    forms.insert(0, Affine(zeros))
    # Another job may have more prompts than this edit has rows. None of its lanes reads the stand-ins.
    offsets = [
        x[rows.clamp_max(len(x) - 1)].flatten(0, -2) if x.ndim > 1 else x.expand(1, len(zeros))
        for x in (f.offset.to(device) for f in forms)
    ]
    keep = basis = None
    if any(form.keep is not None for form in forms):
        keep = torch.stack([zeros + 1 if form.keep is None else form.keep.to(device) for form in forms])
    if any(form.basis is not None for form in forms):
        bases = [zeros[None] if form.basis is None else form.basis.to(device) for form in forms]
        rank = max(map(len, bases))
        basis = torch.stack([functional.pad(each, (0, 0, 0, rank - len(each))) for each in bases])

    number = {key: n for n, key in enumerate(distinct, 1)}
    entry_of = np.zeros(len(lanes.variants), dtype=np.int64)
    entry_of[list(edits)] = [number[id(edit)] for edit in edits.values()]
    entry, sizes = np.append(entry_of[lanes.variant], 0), np.array([len(x) for x in offsets])
    axes = np.array([form.offset.ndim for form in forms])[entry]
    offset = (sizes.cumsum() - sizes)[entry] + np.append(place, 0) * (axes > 1) * (sizes[entry] // len(rows))
    at = _positions(edits, lanes)
    reaches_last = np.append((at == EVERY) | (at == lanes.lengths - 1), False)
    persists = np.array([False, *(edit.persists for edit in distinct.values())])[entry] & reaches_last
    lookups = np.array([[entry, offset], [entry * persists, offset * persists], [np.append(at, 0), axes > 2]])
    at_prompt, afterwards, places = torch.as_tensor(lookups, device=device)
    functions = {number[key]: edit for key, edit in distinct.items() if isinstance(edit, Apply)}
    # A function may draw noise, so equal prompts do not share its result.
    marks = np.stack([at, entry[:-1], offset[:-1], place * np.isin(entry[:-1], list(functions))])
    return _Table(at_prompt, afterwards, places, torch.cat(offsets), keep, basis, functions, marks)
