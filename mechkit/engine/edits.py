"""Changes to one activation at the last prompt token.

A variant is a sequence of edits, applied together; the empty one is the clean run. Each edit
states itself twice: `apply` for the plain path and `affine` for the fast one, so that they check each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mechkit.arrays import as_indices, as_number, as_tensor
from mechkit.engine.sites import Site, parse_site
from mechkit.errors import InputError

# Unit rows that were normalised and stored in bf16 are off by up to 0.016.
_ORTHONORMAL_WITHIN = 0.02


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

    def _set(self, **fields: Any) -> None:
        """Equal edits get equal fields, and so one cache key, whatever held their numbers."""
        vars(self).update(fields, site=self.where if isinstance(self.site, Site) else self.site)

    def _array(self, field: str, *ndims: int) -> Tensor:
        what = f"the {field} of {type(self).__name__} at {self.site}"
        values = as_tensor(getattr(self, field), what)
        if values.ndim not in ndims:
            axes = " or ".join(map(str, ndims))
            raise InputError(f"{what} has the shape {list(values.shape)}; its number of axes must be {axes}")
        return values


Variant = Sequence[Edit]


@dataclass(frozen=True, eq=False)
class Replace(Edit):
    """Overwrite the activation with `value`: [width], or [prompts, width] for one per prompt."""

    value: Tensor

    def __post_init__(self) -> None:
        self._set(value=self._array("value", 1, 2))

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

    def __post_init__(self) -> None:
        scale = as_number(self.scale, f"the scale of Add at {self.site}")
        self._set(vector=self._array("vector", 1, 2), scale=scale, every_step=bool(self.every_step))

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

    def __post_init__(self) -> None:
        basis = self._array("basis", 1, 2)
        basis = basis if basis.ndim == 2 else basis[None]
        center = None if self.center is None else self._array("center", 1)
        if center is not None and len(center) != basis.shape[1]:
            raise InputError(
                f"ProjectOut at {self.site} has a basis {list(basis.shape)} and a center [{len(center)}]; "
                "expected [rank, width] and [width]"
            )
        if fault := _not_orthonormal(basis):
            raise InputError(f"the basis of ProjectOut at {self.site} is not orthonormal: {fault}")
        self._set(basis=basis, center=center)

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
        what = f"AblateHeads at {self.site}"
        self._set(heads=as_indices(self.heads, what), mean=as_tensor(self.mean, f"the mean of {what}"))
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
        return Affine((self.mean.float() * (1 - keep)).flatten(), keep=keep.flatten())


def check_edit(edit: Edit, prompts: int, width: int) -> None:
    shape = tuple(edit.affine().offset.shape)
    if shape not in ((width,), (prompts, width)):
        raise InputError(
            f"{type(edit).__name__} at {edit.site} has the shape {list(shape)}; "
            f"expected [{width}] or [{prompts}, {width}]"
        )


def _not_orthonormal(basis: Tensor) -> str | None:
    """The cause and its cure."""
    rows = basis.detach().cpu().double()
    if len(rows) > rows.shape[1]:
        return f"its shape is {list(rows.shape)}; transpose it to [rank, width]"
    for number, square in enumerate(rows.square().sum(1).tolist()):
        if not abs(square - 1) <= _ORTHONORMAL_WITHIN:
            return f"row {number} has the norm {square**0.5:.3g}; divide each row by its norm"
    # Eigenvalues, as many small overlaps add up.
    if ((torch.linalg.eigvalsh(rows @ rows.T) - 1).abs() > _ORTHONORMAL_WITHIN).any():
        return "its rows overlap; pass torch.linalg.qr(basis.T).Q.T, which spans the same"
    return None


def _row(values: Tensor, prompt: int) -> Tensor:
    return values if values.ndim == 1 else values[prompt]
