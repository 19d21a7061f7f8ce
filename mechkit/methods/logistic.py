"""L2 logistic regression on many folds at once, in fp64.

The folds differ by a few rows, so the fit to all rows starts and preconditions them all. They are solved a
few at a time, so that no tensor has rows times folds numbers.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from mechkit.errors import NumericalError

NUMBERS_AT_ONCE = 2**17
_TOLERANCE = 1e-11
_MAX_ITERATIONS = 500
_SPARSE_RANK = 32
_DIVERGED = "the linear probe did not converge; check the activations for extreme values"

Preconditioner = Callable[[Tensor], Tensor]


class Design(Protocol):
    """A batch of feature matrices, each with a last column of ones for the intercept."""

    shape: tuple[int, ...]
    """[batch, rows, features]"""

    def logits(self, weights: Tensor) -> Tensor:
        """[batch, features, folds] to [batch, rows, folds]."""

    def gradient(self, errors: Tensor) -> Tensor:
        """[batch, rows, folds] to [batch, features, folds]."""

    def preconditioner(self, curvature: Tensor, penalty: Tensor) -> Preconditioner:
        """About the inverse Hessian, given `curvature` [batch, rows, 1] and `penalty` [features, 1]."""


class Dense:
    def __init__(self, x: Tensor) -> None:
        """`x` is [batch, rows, width]. With fewer rows than that, the optimum lies in the rows' span."""
        if x.shape[-1] > x.shape[-2]:
            gram = x @ x.mT
            # Centred rows are linearly dependent; a ridge at rounding level lets Cholesky through.
            diagonal = gram.diagonal(dim1=-2, dim2=-1)
            diagonal += 1e-12 * diagonal.sum(-1, keepdim=True) + 1e-30
            x = _cholesky(gram)
        self._x = torch.nn.functional.pad(x, (0, 1), value=1.0)
        self.shape = tuple(self._x.shape)

    def logits(self, weights: Tensor) -> Tensor:
        return self._x @ weights

    def gradient(self, errors: Tensor) -> Tensor:
        return self._x.mT @ errors

    def preconditioner(self, curvature: Tensor, penalty: Tensor) -> Preconditioner:
        hessian = self._x.mT @ (curvature * self._x) + torch.diag(penalty[:, 0] + 1e-12)
        return torch.cholesky_inverse(_cholesky(hessian)).matmul


class Sparse:
    def __init__(self, x: Any) -> None:
        """`x` is one scipy matrix [rows, width], whose rows have about unit length."""
        from scipy import sparse

        self._x = sparse.csr_array(sparse.hstack([x, np.ones((x.shape[0], 1))]))
        self._transposed = self._x.T.tocsr()
        self.shape = (1, *self._x.shape)

    def logits(self, weights: Tensor) -> Tensor:
        return torch.from_numpy(self._x @ weights[0].numpy())[None]

    def gradient(self, errors: Tensor) -> Tensor:
        return torch.from_numpy(self._transposed @ errors[0].numpy())[None]

    def preconditioner(self, curvature: Tensor, penalty: Tensor) -> Preconditioner:
        """Beyond a few strong directions, the penalty is most of the Hessian."""
        from sklearn.utils.extmath import randomized_svd

        weighted, ridge = self._x.multiply(curvature[0].sqrt().numpy()).tocsr(), penalty[0]
        _, sizes, axes = map(torch.tensor, randomized_svd(weighted, _SPARSE_RANK, random_state=0))
        shrink = (sizes**2 / (sizes**2 + ridge))[:, None]
        return lambda gradient: (gradient - axes.T @ (shrink * (axes @ gradient))) / ridge


def held_out_logits(x: Design, y: Tensor, fold: Tensor, c: float) -> Tensor:
    """[batch, rows]: each row's logit under the fit without its `fold` [rows], which counts from 0."""
    folds, penalty = int(fold.max()) + 1, _penalty(x, y, c)
    start = _fit(x, y, torch.full_like(y, 1 - 1 / folds)[:, None], penalty)
    precondition = x.preconditioner(_curvature(x.logits(start)), penalty)
    found = y.new_zeros(x.shape[:2])
    for some in torch.arange(folds, device=y.device).split(max(1, NUMBERS_AT_ONCE // max(x.shape[1:]))):
        train = (fold[:, None] != some).double()
        weights = _descend(x, y, train, penalty, start.expand(-1, -1, len(some)), precondition)
        found += (x.logits(weights) * (1 - train)).sum(-1)
    return found


def fitted_logits(x: Design, y: Tensor, train: Tensor, c: float) -> Tensor:
    """[batch, rows]: each matrix of the batch is fitted to the rows where its `train` [batch, rows] is 1."""
    return x.logits(_fit(x, y, train[..., None], _penalty(x, y, c)))[..., 0]


def _cholesky(x: Tensor) -> Tensor:
    try:
        lower: Tensor = torch.linalg.cholesky(x)
    except torch.linalg.LinAlgError:
        raise NumericalError(_DIVERGED) from None
    return lower


def _penalty(x: Design, y: Tensor, c: float) -> Tensor:
    penalty = y.new_full((x.shape[-1], 1), 1 / c)
    penalty[-1] = 0  # The intercept is free.
    return penalty


def _curvature(logits: Tensor) -> Tensor:
    return torch.sigmoid(logits) * torch.sigmoid(-logits)


def _fit(x: Design, y: Tensor, train: Tensor, penalty: Tensor) -> Tensor:
    zeros = y.new_zeros(x.shape[0], x.shape[-1], 1)
    return _descend(x, y, train, penalty, zeros, x.preconditioner(_curvature(x.logits(zeros)), penalty))


def _descend(
    x: Design, y: Tensor, train: Tensor, penalty: Tensor, weights: Tensor, precondition: Preconditioner
) -> Tensor:
    """Conjugate gradients on `weights` [batch, features, folds], with masks `train` [..., rows, folds]."""
    y, logits = y[:, None], x.logits(weights)
    direction = previous = torch.zeros_like(weights)
    last_decrement = torch.ones_like(weights[:, :1])

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1, keepdim=True)

    for _ in range(_MAX_ITERATIONS):
        probability = torch.sigmoid(logits)
        gradient = x.gradient(train * (probability - y)) + penalty * weights
        newton = precondition(gradient)
        decrement = dot(gradient, newton)
        if decrement.max() < _TOLERANCE:
            return weights
        momentum = ((decrement - dot(gradient, previous)) / last_decrement.clamp_min(1e-300)).clamp_min(0)
        direction, previous, last_decrement = momentum * direction - newton, newton, decrement

        change = x.logits(direction)
        curvature = dot(train * probability * (1 - probability), change**2) + dot(penalty, direction**2)
        length = -dot(gradient, direction) / curvature.clamp_min(1e-300)
        # The damped Newton step, which cannot overshoot where the logistic curvature changes fast.
        reach = ((train * change).abs().amax(1, keepdim=True) * length.abs()).clamp_min(1e-12)
        length = length * torch.log1p(reach) / reach
        weights, logits = weights + length * direction, logits + length * change
    raise NumericalError(_DIVERGED)
