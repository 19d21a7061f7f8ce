"""Leave-one-group-out logistic probes."""

import contextlib
import math
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from mechkit.arrays import as_number, as_plain, as_tensor
from mechkit.errors import InputError
from mechkit.methods.checked import finite_tensor, row
from mechkit.methods.logistic import NUMBERS_AT_ONCE, Dense, Sparse, fitted_logits, held_out_logits

_SHAPES = "a probe takes features [rows, layers, width], and one of two labels and a group for each row"


def probe_accuracy(
    features: Tensor,
    labels: Sequence[Hashable] | Tensor,
    groups: Sequence[Hashable] | Tensor,
    *,
    c: float = 0.01,
    scale: str = "all_rows",
) -> Tensor:
    """[layers]: the held-out accuracy of L2 logistic regression on `features` [rows, layers, width].

    `labels` [rows] take two values. Rows with one value of `groups` [rows] are held out together. Both may
    be names. `c` is as in scikit-learn. Features are standardised over `all_rows`, `in_fold` over the
    training rows, or `none`.
    """
    classes, folds = _numbered(labels), _numbered(groups)
    margins = held_out_margins(features, classes, folds, c=c, scale=scale)
    return ((margins > 0) == torch.as_tensor(classes, device=margins.device).bool()).double().mean(1)


def held_out_margins(
    features: Tensor,
    labels: Sequence[int] | Tensor,
    groups: Sequence[int] | Tensor,
    *,
    c: float,
    scale: str,
) -> Tensor:
    """[layers, rows]: each row's logit under the probe that did not see its group.

    As for `probe_accuracy`, with `labels` of 0 and 1 and numbers for `groups`. `features` may also be one
    scipy sparse matrix [rows, width] whose rows have about unit length, which counts as one layer.
    """
    if not 0 < (c := as_number(c, "c")) < math.inf:
        raise InputError(f"c is {c}; give a number above 0")
    y, fold = torch.tensor(row(labels)), torch.tensor(row(groups)).unique(return_inverse=True)[1]
    if len(y) != len(fold) or y.unique().tolist() != [0, 1]:
        raise InputError(_SHAPES)
    if scale not in ("all_rows", "in_fold", "none") or int(fold.max()) == 0:
        raise InputError("a probe needs two groups, and scale must be all_rows, in_fold or none")
    if hasattr(features, "tocsr"):
        if scale != "none" or features.shape[0] != len(y):
            raise InputError("sparse features take scale='none', and a label and a group for each row")
        row(features.tocsr().data, may_be_empty=True)
        return held_out_logits(Sparse(features), y, fold, c)
    features = as_tensor(features, "features").detach()
    if features.ndim != 3 or len(features) != len(y) or not features.numel():
        raise InputError(_SHAPES)
    if finite_tensor(features, "features").device.type == "mps":
        features = features.cpu()  # It has no fp64.
    y, fold = y.to(features.device), fold.to(features.device)
    folds = torch.arange(int(fold.max()) + 1, device=fold.device)

    def shared_scaling(x: Tensor) -> Tensor:
        design = Dense(x.double() if scale == "none" else _standardised(x.double(), torch.ones_like(y)))
        return held_out_logits(design, y, fold, c)

    def own_scaling(layer: Tensor) -> Tensor:
        found = torch.zeros_like(y)
        for some in folds.split(max(1, 64 * NUMBERS_AT_ONCE // layer.numel())):
            train = (fold != some[:, None]).double()
            logits = fitted_logits(Dense(_standardised(layer.double(), train)), y, train, c)
            found += (logits * (1 - train)).sum(0)
        return found

    layers = features.transpose(0, 1)
    if scale == "in_fold":
        return torch.stack([own_scaling(layer) for layer in layers])
    at_once = max(1, NUMBERS_AT_ONCE // (len(y) * len(folds)))
    return torch.cat([shared_scaling(x) for x in layers.split(at_once)])


def _numbered(values: Sequence[Hashable] | Tensor) -> list[int]:
    """From 0, in sorted order where they have one."""
    plain = [as_plain(value) for value in as_plain(values)]
    if any(value != value for value in plain):
        raise InputError("a probe's labels or groups hold NaN; drop those rows")
    distinct = list(dict.fromkeys(plain))
    with contextlib.suppress(TypeError):
        distinct = sorted(distinct)
    number = {value: n for n, value in enumerate(distinct)}
    return [number[value] for value in plain]


def _standardised(x: Tensor, weights: Tensor) -> Tensor:
    """`x` [..., rows, width], by the rows whose `weights` [..., rows] are 1."""
    weights = (weights / weights.sum(-1, keepdim=True)).unsqueeze(-2)
    mean = weights @ x
    centred = x - mean
    spread = (weights @ centred.square()).sqrt()
    return centred.mul_(torch.where(spread > 1e-12 * mean.abs(), 1 / spread, 1.0))
