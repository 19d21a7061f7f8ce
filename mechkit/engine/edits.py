"""Changes to one activation at the last prompt token.

A variant is a sequence of edits, applied together in one run; the empty one is the clean run. Each edit
states itself twice: `apply` for the plain path and `affine` for the fast one, so that they check each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mechkit.engine.sites import Site, parse_site
from mechkit.errors import InputError


class Affine(NamedTuple):
    """x * keep + offset - x @ basis.T @ basis"""

    offset: Tensor
    """[width], or [prompts, width]."""
    keep: Tensor | None = None
    """[width]; None keeps everything."""
    basis: Tensor | None = None
    """[rank, width]"""


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    site: Site | str

    @property
    def where(self) -> Site:
        return parse_site(self.site)

    @property
    def persists(self) -> bool:
        """Whether generated tokens are edited too."""
        return False

    @abstractmethod
    def apply(self, x: Tensor, prompt: int) -> Tensor:
        """The edited [tokens, width] of prompt number `prompt`, in fp32."""

    @abstractmethod
    def affine(self) -> Affine: ...


Variant = Sequence[Edit]


@dataclass(frozen=True, eq=False)
class Replace(Edit):
    """Overwrite the activation with `value`: [width], or [prompts, width] for one per prompt."""

    value: Tensor

    def apply(self, x: Tensor, prompt: int) -> Tensor:
        return _row(self.value, prompt).to(x).expand_as(x)

    def affine(self) -> Affine:
        return Affine(self.value.float(), keep=self.value.new_zeros(self.value.shape[-1]).float())


@dataclass(frozen=True, eq=False)
class Add(Edit):
    """Add `scale * vector`, where `vector` is [width] or [prompts, width]."""

    vector: Tensor
    scale: float = 1.0
    every_step: bool = True
    """Add it at each generated token too."""

    @property
    def persists(self) -> bool:
        return self.every_step

    def apply(self, x: Tensor, prompt: int) -> Tensor:
        return x + self.scale * _row(self.vector, prompt).to(x)

    def affine(self) -> Affine:
        return Affine(self.scale * self.vector.float())


@dataclass(frozen=True, eq=False)
class ProjectOut(Edit):
    """Set the coordinates along the orthonormal rows of `basis` [rank, width] to 0, or to `center`'s."""

    basis: Tensor
    center: Tensor | None = None
    """[width]"""

    def apply(self, x: Tensor, prompt: int) -> Tensor:
        target = torch.zeros_like(x[0]) if self.center is None else self.center.to(x)
        for direction in self.basis.to(x):
            x = x - ((x - target) @ direction)[:, None] * direction
        return x

    def affine(self) -> Affine:
        basis = self.basis.float()
        center = basis.new_zeros(basis.shape[1]) if self.center is None else self.center.to(basis)
        return Affine(center @ basis.T @ basis, basis=basis)


@dataclass(frozen=True, eq=False)
class AblateHeads(Edit):
    """At a `heads` site, replace the outputs of `heads` with theirs in `mean` [all heads, head size]."""

    heads: Sequence[int]
    mean: Tensor

    def __post_init__(self) -> None:
        if self.where.kind != "heads" or self.mean.ndim != 2:
            raise InputError("AblateHeads takes a site of the kind `heads` and a mean [heads, head size]")
        if any(not 0 <= head < len(self.mean) for head in self.heads):
            raise InputError(f"heads {list(self.heads)} are not all among 0 to {len(self.mean) - 1}")

    def apply(self, x: Tensor, prompt: int) -> Tensor:
        by_head = x.unflatten(-1, self.mean.shape).clone()
        for head in self.heads:
            by_head[:, head] = self.mean[head].to(x)
        return by_head.flatten(-2)

    def affine(self) -> Affine:
        keep = torch.ones_like(self.mean, dtype=torch.float32)
        keep[list(self.heads)] = 0
        return Affine((self.mean * (1 - keep)).flatten(), keep=keep.flatten())


def check_edit(edit: Edit, prompts: int, width: int) -> None:
    shape = tuple(edit.affine().offset.shape)
    if shape not in ((width,), (prompts, width)):
        raise InputError(
            f"{type(edit).__name__} at {edit.site} has the shape {list(shape)}; "
            f"expected [{width}] or [{prompts}, {width}]"
        )


def _row(values: Tensor, prompt: int) -> Tensor:
    return values if values.ndim == 1 else values[prompt]
