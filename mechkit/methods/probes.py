"""Leave-one-group-out logistic probes, with all folds solved together.

With fewer rows than features, the optimum lies in the span of the rows, so each layer is rotated into that
span once. The folds differ by a few rows, so the Hessian of the fit to all rows preconditions them all.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mechkit.errors import InputError, NumericalError

_NUMBERS_AT_ONCE = 2**19
_TOLERANCE = 1e-11
_MAX_ITERATIONS = 500


def probe_accuracy(
    features: Tensor,
    labels: Sequence[int] | Tensor,
    groups: Sequence[int] | Tensor,
    *,
    c: float = 0.01,
    scale: str = "all_rows",
) -> Tensor:
    """[layers]: the held-out accuracy of L2 logistic regression on `features` [rows, layers, width].

    `labels` [rows] are 0 or 1. Rows with one value of `groups` [rows] are held out together. `c` is as in
    scikit-learn. Features are standardised over `all_rows`, `in_fold` over the training rows, or `none`.
    """
    margins = held_out_margins(features, labels, groups, c=c, scale=scale)
    return ((margins > 0) == torch.as_tensor(labels, device=margins.device).bool()).double().mean(1)


def held_out_margins(
    features: Tensor,
    labels: Sequence[int] | Tensor,
    groups: Sequence[int] | Tensor,
    *,
    c: float,
    scale: str,
) -> Tensor:
    """[layers, rows]: each row's logit under the probe that did not see its group."""
    if features.device.type == "mps":
        features = features.cpu()  # It has no fp64.
    y = torch.as_tensor(labels, device=features.device).double()
    fold = torch.as_tensor(groups, device=features.device).unique(return_inverse=True)[1]
    if features.ndim != 3 or not len(features) == len(y) == len(fold) or y.unique().tolist() != [0, 1]:
        raise InputError(
            "a probe takes features [rows, layers, width], and a 0 or 1 and a group for each row"
        )
    if scale not in ("all_rows", "in_fold", "none") or int(fold.max()) == 0:
        raise InputError("a probe needs two groups, and scale must be all_rows, in_fold or none")
    train = (fold[:, None] != torch.arange(int(fold.max()) + 1, device=fold.device)).double()
    rows = torch.arange(len(y), device=y.device)

    def shared_scaling(x: Tensor) -> Tensor:
        x = x.double() if scale == "none" else _standardised(x.double(), torch.ones_like(y))
        return _fit_folds(_in_row_space(x), y, train, c)[:, rows, fold]

    def own_scaling(layer: Tensor) -> Tensor:
        parts = []
        for weights in train.T.split(max(1, 16 * _NUMBERS_AT_ONCE // layer.numel())):
            x = _standardised(layer.double(), weights)
            parts.append(_fit_folds(_in_row_space(x), y, weights[..., None], c)[..., 0])
        return torch.cat(parts)[fold, rows]

    layers = features.transpose(0, 1)
    if scale == "in_fold":
        return torch.stack([own_scaling(layer) for layer in layers])
    return torch.cat(
        [shared_scaling(x) for x in layers.split(max(1, _NUMBERS_AT_ONCE // 4 // train.numel()))]
    )


def _standardised(x: Tensor, weights: Tensor) -> Tensor:
    """`x` [..., rows, width], by the rows whose `weights` [..., rows] are 1."""
    weights = (weights / weights.sum(-1, keepdim=True)).unsqueeze(-2)
    mean = weights @ x
    centred = x - mean
    spread = (weights @ centred.square()).sqrt()
    return centred.mul_(torch.where(spread > 1e-12 * mean.abs(), 1 / spread, 1.0))


def _in_row_space(x: Tensor) -> Tensor:
    """[batch, rows, min(rows, width) + 1], with the same inner products and a last column of ones."""
    if x.shape[-1] > x.shape[-2]:
        gram = x @ x.mT
        # Centred rows are linearly dependent; a ridge at rounding level lets Cholesky through.
        diagonal = gram.diagonal(dim1=-2, dim2=-1)
        diagonal += 1e-12 * diagonal.sum(-1, keepdim=True) + 1e-30
        x = torch.linalg.cholesky(gram)
    return torch.nn.functional.pad(x, (0, 1), value=1.0)


def _fit_folds(x: Tensor, y: Tensor, train: Tensor, c: float) -> Tensor:
    """Logits [batch, rows, folds] for `x` [batch, rows, features] and masks `train` [..., rows, folds]."""
    penalty = x.new_full((x.shape[-1], 1), 1 / c)
    penalty[-1] = 0  # The intercept is free.

    def inverse_hessian(logits: Tensor) -> Tensor:
        curvature = torch.sigmoid(logits) * torch.sigmoid(-logits)
        hessian = x.mT @ (curvature * x) + torch.diag(penalty[:, 0] + 1e-12)
        return torch.cholesky_inverse(torch.linalg.cholesky(hessian))

    mean_train = train.mean(-1, keepdim=True)
    weights = x.new_zeros(len(x), x.shape[-1], 1)
    weights = _descend(x, y, mean_train, penalty, weights, inverse_hessian(x @ weights))
    if train.shape[-1] == 1:
        return x @ weights
    inverse = inverse_hessian(x @ weights)
    return torch.cat(
        [
            x @ _descend(x, y, some, penalty, weights.expand(-1, -1, some.shape[-1]), inverse)
            for some in train.split(max(1, _NUMBERS_AT_ONCE // 4 // len(y)), dim=-1)
        ],
        dim=-1,
    )


def _descend(
    x: Tensor, y: Tensor, train: Tensor, penalty: Tensor, weights: Tensor, inverse: Tensor
) -> Tensor:
    """Preconditioned conjugate gradients on `weights` [batch, features, folds]."""
    y, logits = y[:, None], x @ weights
    direction = previous = torch.zeros_like(weights)
    last_decrement = torch.ones_like(weights[:, :1])

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1, keepdim=True)

    for _ in range(_MAX_ITERATIONS):
        probability = torch.sigmoid(logits)
        gradient = x.mT @ (train * (probability - y)) + penalty * weights
        newton = inverse @ gradient
        decrement = dot(gradient, newton)
        if decrement.max() < _TOLERANCE:
            return weights
        momentum = ((decrement - dot(gradient, previous)) / last_decrement.clamp_min(1e-300)).clamp_min(0)
        direction, previous, last_decrement = momentum * direction - newton, newton, decrement

        change = x @ direction
        curvature = dot(train * probability * (1 - probability), change**2) + dot(penalty, direction**2)
        length = -dot(gradient, direction) / curvature.clamp_min(1e-300)
        # The damped Newton step, which cannot overshoot where the logistic curvature changes fast.
        reach = ((train * change).abs().amax(1, keepdim=True) * length.abs()).clamp_min(1e-12)
        length = length * torch.log1p(reach) / reach
        weights, logits = weights + length * direction, logits + length * change
    raise NumericalError("the linear probe did not converge; check the activations for extreme values")
