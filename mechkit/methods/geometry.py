"""Directions and subspaces in the residual stream."""

import numpy as np
import torch
from torch import Tensor

from mechkit.errors import InputError
from mechkit.methods.checked import finite_tensor, whole_number

_EPSILON = torch.finfo(torch.float32).eps


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """Along the last axis, with broadcasting, in fp32; 0 where either is 0."""
    a, b = finite_tensor(a, "a"), finite_tensor(b, "b")
    if a.shape[-1] != b.shape[-1] or any(
        1 != m != n != 1 for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)
    ):
        raise InputError(f"a is {list(a.shape)} and b is {list(b.shape)}; a cosine needs matching shapes")
    device = b.device if a.is_cpu else a.device
    return (_unit(a.to(device)) * _unit(b.to(device))).sum(-1)


def unit(x: Tensor) -> Tensor:
    """Of length 1 along the last axis, in fp32; 0 stays 0."""
    return _unit(finite_tensor(x, "the vectors"))


def principal_directions(rows: Tensor, rank: int) -> Tensor:
    """[rank, width]: the top right singular vectors of centred `rows` [n, width], each with a fixed sign.

    There are fewer where the rows vary in fewer directions.
    """
    rows, rank = finite_tensor(rows, "rows", "n", "width"), whole_number(rank, "rank")
    _, sizes, directions = torch.linalg.svd(_centred(rows), full_matrices=False)
    directions = directions[: min(rank, int((sizes > _EPSILON * _exact(rows).norm()).sum()))]
    largest = directions.gather(1, directions.abs().argmax(1, keepdim=True))
    signed: Tensor = (directions * largest.sign()).float().to(rows.device)
    return signed


def orthogonalised(basis: Tensor, direction: Tensor) -> Tensor:
    """Orthonormal rows that span `basis` [rank, width] once `direction` [width] is removed from it.

    There is one fewer where the basis holds the direction.
    """
    basis, direction = finite_tensor(basis, "basis", "rank", "width"), finite_tensor(direction, "direction")
    if direction.shape != basis.shape[1:]:
        raise InputError(f"basis is {list(basis.shape)}, so direction cannot be {list(direction.shape)}")
    rounding = [torch.finfo(x.dtype).eps for x in (basis, direction) if x.is_floating_point()]
    least = max([100 * _EPSILON, *rounding])
    rows = torch.nn.functional.normalize(torch.cat([_exact(direction)[None], _exact(basis)]), eps=1e-300)
    kept: list[int] = []
    for n in range(len(rows)):
        # Of a row that those before it span, only rounding is left, which points anywhere.
        if torch.linalg.matrix_rank(rows[[*kept, n]].detach(), atol=least) > len(kept):
            kept.append(n)
    q: Tensor = torch.linalg.qr(rows[kept].T).Q
    return q.T[int(0 in kept) :].float().to(basis.device)


def random_basis(rank: int, width: int, rng: np.random.Generator) -> Tensor:
    """Orthonormal [rank, width], drawn on the host so that every device gets the same."""
    rank, width = whole_number(rank, "rank"), whole_number(width, "width", 1)
    if rank > width:
        raise InputError(f"a width of {width} has no {rank} orthogonal directions")
    return torch.from_numpy(np.linalg.qr(rng.standard_normal((width, rank))).Q.T.copy()).float()


def _unit(x: Tensor) -> Tensor:
    x = x if x.dtype == torch.float64 else x.float()
    # Dividing by a power of two rounds nothing, and keeps the squares within fp32's range.
    largest = x.detach().abs().amax(-1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)
    return torch.nn.functional.normalize((x / (largest.log2().floor() - 1).exp2()).float(), dim=-1, eps=1e-30)


def _exact(x: Tensor) -> Tensor:
    """In fp64 on the host: MPS has no fp64, and these matrices are too small to gain from a GPU."""
    return x.cpu().double()


def _centred(rows: Tensor) -> Tensor:
    rows = _exact(rows)
    return rows - rows.mean(0)
