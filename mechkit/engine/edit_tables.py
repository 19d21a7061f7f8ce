"""All variants' edits of a site as lookup tables, so that a few tensor operations apply them to every row."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mechkit.engine.edits import Affine, Edit
from mechkit.engine.lanes import Lanes
from mechkit.engine.schedule import Indices
from mechkit.engine.sites import Site


class _Table(NamedTuple):
    """Entry 0 and offset 0 change nothing."""

    at_prompt: Tensor
    """[2, lanes + 1]: each lane's entry and its row of `offset`. The last is for rows of no lane."""
    afterwards: Tensor
    offset: Tensor
    """[rows, width]: one row for each entry, or one for each of its prompts."""
    keep: Tensor | None
    """[entries, width]"""
    basis: Tensor | None
    """[entries, rank, width]"""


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

    def apply(self, site: Site, x: Tensor, lane: Tensor, at_prompt: bool) -> Tensor:
        """Edit `x` [rows, width]. `lane` [rows] is -1 for a row that belongs to none."""
        for table in self._tables.get(site, ()):
            entry, offset = (table.at_prompt if at_prompt else table.afterwards)[:, lane]
            before = x.to(entry.device, torch.float32)
            kept = before if table.keep is None else before * table.keep.index_select(0, entry)
            after = kept + table.offset.index_select(0, offset)
            if table.basis is not None:
                basis = table.basis.index_select(0, entry)
                after = after - (before[:, None] @ basis.mT @ basis)[:, 0]
            x = after.to(x)
        return x


def _tabulate(edits: dict[int, Edit], lanes: Lanes, rows: Tensor, place: Indices) -> _Table:
    """`rows` are those of per-prompt edits that are needed, and `place` [lanes] is each lane's among them."""
    device, forms = rows.device, [edit.affine() for edit in edits.values()]
    zeros = torch.zeros(forms[0].offset.shape[-1], device=device)
    forms.insert(0, Affine(zeros))
    # Another job may have more prompts than this edit has rows. None of its lanes reads the stand-ins.
    offsets = [
        x[rows.clamp_max(len(x) - 1)] if x.ndim == 2 else x[None]
        for x in (f.offset.to(device) for f in forms)
    ]
    keep = basis = None
    if any(form.keep is not None for form in forms):
        keep = torch.stack([zeros + 1 if form.keep is None else form.keep.to(device) for form in forms])
    if any(form.basis is not None for form in forms):
        bases = [zeros[None] if form.basis is None else form.basis.to(device) for form in forms]
        rank = max(map(len, bases))
        basis = torch.stack([functional.pad(each, (0, 0, 0, rank - len(each))) for each in bases])

    entry_of = np.zeros(len(lanes.variants), dtype=np.int64)
    entry_of[list(edits)] = np.arange(1, len(forms))
    entry, sizes = np.append(entry_of[lanes.variant], 0), np.array([len(x) for x in offsets])
    offset = (sizes.cumsum() - sizes)[entry] + np.append(place, 0) * (sizes[entry] > 1)
    persists = np.array([False, *(edit.persists for edit in edits.values())])[entry]
    lookups = np.array([[entry, offset], [entry * persists, offset * persists]])
    at_prompt, afterwards = torch.as_tensor(lookups, device=device)
    return _Table(at_prompt, afterwards, torch.cat(offsets), keep, basis)
