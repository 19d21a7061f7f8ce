"""Nulls that reassign labels, or draw a direction at random."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mechkit.methods.stats import RESAMPLES, permutation_p, rng_for, sign_flips

if TYPE_CHECKING:
    from torch import Tensor

SWAPS = 2_000
_AT_ONCE = 1_000


def group_difference_p(values: Sequence[float], chosen: Sequence[bool], *, seed: int) -> float:
    """Two-sided p that the `chosen` [n] of `values` [n] have the mean of the others, by shuffling them."""
    centred, rng = np.array(values) - np.mean(values), rng_for(seed, "shuffled groups")
    labels = np.tile(chosen, (_AT_ONCE, 1))
    null = np.concatenate([rng.permuted(labels, axis=1) @ centred for _ in range(RESAMPLES // _AT_ONCE)])
    return permutation_p(np.abs(null), abs(float(labels[0] @ centred)))


def swapped_peak_p(differences: Tensor, direction: Tensor, *, seed: int = 42) -> float:
    """How often the summed difference peaks as high along `direction`, over layers, if pairs swap at random.

    `differences` is [pairs, layers, width] and `direction` is [width]. Each layer's sum is divided by the
    length that swapping gives it on average. Divided by its own length, which is the cosine, it would have no
    power where the pairs agree: every swap then leaves the sum on the same line, and half of them tie.
    """
    lengths = differences.norm(dim=(0, 2)).clamp_min(1e-30)
    along = (differences @ direction.to(differences) / lengths).cpu().double().numpy()
    null = np.concatenate([(signs @ along).max(1) for signs in sign_flips(len(along), seed)])
    return permutation_p(null, float(along.sum(0).max()), exact=2 ** len(along) < RESAMPLES)


def random_direction_p(vectors: Tensor, direction: Tensor, *, seed: int = 42) -> float:
    """How often a random `direction` [width] has as high a peak cosine with `vectors` [layers, width]."""
    from mechkit.methods.geometry import unit

    units, rng = unit(vectors).cpu().double().numpy(), rng_for(seed, "random directions")
    # Only the part of a direction within the vectors' span is drawn; the rest adds just to its length.
    spanned = np.linalg.qr(units.T, mode="r")
    inside = rng.standard_normal((RESAMPLES, len(spanned)))
    outside = 2 * rng.standard_gamma((units.shape[1] - len(spanned)) / 2, RESAMPLES)
    null = (inside @ spanned).max(1) / np.sqrt(np.square(inside).sum(1) + outside)
    return permutation_p(null, float((units @ unit(direction).cpu().double().numpy()).max()))


def peak_accuracy_p(both: Tensor, *, c: float = 0.01, seed: int = 42) -> float:
    """How often a probe's accuracy peaks as high, over layers, once pairs swap their labels at random.

    `both` is [2, pairs, layers, width]. Refitting a logistic probe for each swap would take hours, so the
    true labels and the swapped ones alike go to its least-squares counterpart, as in `swapped_accuracies`.
    """
    n = both.shape[1]
    signs = np.concatenate([np.ones((1, n)), *sign_flips(n, seed, SWAPS)])
    peaks = swapped_accuracies(both, signs, c).max(0)
    return permutation_p(peaks[1:], float(peaks[0]), exact=2**n < SWAPS)


def swapped_accuracies(both: Tensor, signs: np.ndarray, c: float) -> np.ndarray:
    """[layers, swaps]: leave-one-pair-out accuracy, where `signs` [swaps, pairs] is -1 for a swapped pair.

    The probe is ridge regression on standardised features, with a free intercept and a penalty of 4 / `c`:
    the first Newton step of the logistic one. Its held-out predictions are linear in the labels, so one
    inverse for each layer serves every fold of every swap.
    """
    import torch

    n, ridge = both.shape[1], 4 / c
    swaps = torch.from_numpy(signs.T)
    labels = torch.stack([swaps, -swaps], dim=1)

    def accuracies(layer: Tensor) -> Tensor:
        x = layer.transpose(0, 1).flatten(0, 1).float()
        spread, mean = torch.std_mean(x, 0, correction=0)
        x = (x - mean) * torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 1.0)
        gram = (x @ x.T).cpu().double()
        gram.diagonal().add_(ridge)
        # From labels to the residuals of the fit to all rows, as [pair, side, pair, side].
        unfitted = (ridge * torch.cholesky_inverse(torch.linalg.cholesky(gram)) - 0.5 / n).reshape(n, 2, n, 2)
        own = unfitted.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        missed = torch.linalg.solve(own, unfitted[..., 0] - unfitted[..., 1])
        # A prediction that is 0 but for rounding, as in a constant layer, counts as wrong.
        return ((labels - missed @ swaps) * labels > 1e-9).double().mean((0, 1))

    return torch.stack([accuracies(layer) for layer in both.unbind(2)]).numpy()
