"""All variants' edits of a site as lookup tables, so that a few tensor operations apply them to every row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mechkit.engine.edits import Affine, Edit, Variant
from mechkit.engine.sites import Site


class _Table(NamedTuple):
    """Entry 0 changes nothing."""

    entry_at_prompt: Tensor
    """[variants + 1]: each variant's entry. The last is for rows that belong to no variant."""
    entry_afterwards: Tensor
    offset: Tensor
    """[entries, prompts or 1, width]"""
    keep: Tensor | None
    """[entries, width]"""
    basis: Tensor | None
    """[entries, rank, width]"""


class EditTables:
    def __init__(self, variants: Sequence[Variant], prompts: Sequence[int], device: torch.device) -> None:
        """`prompts` are the numbers of the batch's prompts, which choose rows of per-prompt edits."""
        # A variant's second edit of one site goes into a second table, so that order is kept.
        grouped: dict[tuple[Site, int], dict[int, Edit]] = defaultdict(dict)
        for number, variant in enumerate(variants):
            earlier: Counter[Site] = Counter()
            for edit in variant:
                grouped[edit.where, earlier[edit.where]][number] = edit
                earlier[edit.where] += 1
        chosen = torch.as_tensor(prompts, device=device)
        self._tables: dict[Site, list[_Table]] = defaultdict(list)
        for site, rank in sorted(grouped):
            self._tables[site].append(_tabulate(grouped[site, rank], len(variants), chosen))

    @property
    def sites(self) -> list[Site]:
        return list(self._tables)

    def apply(self, site: Site, x: Tensor, variant: Tensor, prompt: Tensor, at_prompt: bool) -> Tensor:
        """Edit `x` [rows, width]; `variant` (-1 for none) and `prompt` are [rows]."""
        for table in self._tables.get(site, ()):
            entry = (table.entry_at_prompt if at_prompt else table.entry_afterwards)[variant]
            before = x.to(entry.device, torch.float32)
            offset = table.offset[entry, 0] if table.offset.shape[1] == 1 else table.offset[entry, prompt]
            after = (before if table.keep is None else before * table.keep[entry]) + offset
            if table.basis is not None:
                basis = table.basis[entry]
                after = after - (before[:, None] @ basis.mT @ basis)[:, 0]
            x = after.to(x)
        return x


def _tabulate(edits: dict[int, Edit], variants: int, prompts: Tensor) -> _Table:
    device = prompts.device
    entries = np.zeros((2, variants + 1), dtype=np.int64)
    for entry, (variant, edit) in enumerate(edits.items(), start=1):
        entries[:, variant] = entry, entry * edit.persists

    forms = [edit.affine() for edit in edits.values()]
    zeros = torch.zeros(forms[0].offset.shape[-1], device=device)
    forms.insert(0, Affine(zeros))
    offsets = [
        f.offset.to(device)[prompts] if f.offset.ndim == 2 else f.offset.to(device)[None] for f in forms
    ]
    keep = basis = None
    if any(form.keep is not None for form in forms):
        keep = torch.stack([zeros + 1 if form.keep is None else form.keep.to(device) for form in forms])
    if any(form.basis is not None for form in forms):
        bases = [zeros[None] if form.basis is None else form.basis.to(device) for form in forms]
        rank = max(map(len, bases))
        basis = torch.stack([functional.pad(rows, (0, 0, 0, rank - len(rows))) for rows in bases])
    at_prompt, afterwards = torch.as_tensor(entries, device=device)
    return _Table(at_prompt, afterwards, torch.stack(torch.broadcast_tensors(*offsets)), keep, basis)
