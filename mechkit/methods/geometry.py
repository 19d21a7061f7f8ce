"""Directions and subspaces in the residual stream."""

import numpy as np
import torch
from torch import Tensor

from mechkit.arrays import as_tensor


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """Along the last axis, with broadcasting, in fp32; 0 where either is 0."""
    a, b = as_tensor(a, "a"), as_tensor(b, "b")
    device = b.device if a.is_cpu else a.device
    return (unit(a.to(device)) * unit(b.to(device))).sum(-1)


def unit(x: Tensor) -> Tensor:
    return torch.nn.functional.normalize(x.float(), dim=-1, eps=1e-30)


def principal_directions(rows: Tensor, rank: int) -> Tensor:
    """[rank, width]: the top right singular vectors of centred `rows` [n, width], each with a fixed sign."""
    rows = as_tensor(rows, "rows")
    directions = torch.linalg.svd(_centred(rows), full_matrices=False).Vh[: min(rank, len(rows) - 1)]
    largest = directions.gather(1, directions.abs().argmax(1, keepdim=True))
    signed: Tensor = (directions * largest.sign()).float().to(rows.device)
    return signed


def orthogonalised(basis: Tensor, direction: Tensor) -> Tensor:
    """Orthonormal rows that span `basis` [rank, width] once `direction` [width] is removed from it."""
    basis, direction = as_tensor(basis, "basis"), as_tensor(direction, "direction")
    # With the direction as the first column, the rest is orthogonal to it even if the basis contained it.
    q: Tensor = torch.linalg.qr(torch.cat([_exact(direction)[None], _exact(basis)]).T).Q
    return q.T[1:].float().to(basis.device)


def random_basis(rank: int, width: int, rng: np.random.Generator) -> Tensor:
    """Orthonormal [rank, width], drawn on the host so that every device gets the same."""
    return torch.from_numpy(np.linalg.qr(rng.standard_normal((width, rank))).Q.T.copy()).float()


def _exact(x: Tensor) -> Tensor:
    """In fp64 on the host: MPS has no fp64, and these matrices are too small to gain from a GPU."""
    return x.cpu().double()


def _centred(rows: Tensor) -> Tensor:
    rows = _exact(rows)
    return rows - rows.mean(0)
