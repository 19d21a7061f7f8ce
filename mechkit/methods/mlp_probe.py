"""A two-layer probe: LayerNorm, Linear, GELU, Dropout, Linear."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mechkit.methods.lenses import hits

EPOCHS = 30
_DROPOUT = 0.1
# Small probes train side by side, as one alone cannot fill a matrix product.
_PARAMETERS_AT_ONCE = 2**22


def mlp_top_k(
    train: Tensor,
    train_labels: Tensor,
    test: Tensor,
    test_targets: Tensor,
    *,
    classes: int,
    hidden: int,
    seed: int = 42,
    k: int = 10,
) -> list[float]:
    """For each probe, the share of its test rows with one of their targets among the top `k` classes.

    `train` and `test` are [probes, rows, width], `train_labels` [probes, rows], and `test_targets`
    [probes, rows, answers]. Each probe is trained by itself from the same seed, by full-batch AdamW (rate
    1e-3, decay 1e-4, cosine schedule after 10% of warm-up).
    """
    at_once = max(1, _PARAMETERS_AT_ONCE // (hidden * (train.shape[-1] + classes)))
    parts = zip(train.split(at_once), train_labels.split(at_once), test.split(at_once), strict=True)
    top = [_test_logits(*part, classes, hidden, seed).topk(min(k, classes)).indices for part in parts]
    return hits(torch.cat(top), test_targets).cpu().double().mean(1).tolist()


@torch.enable_grad()
def _test_logits(train: Tensor, labels: Tensor, test: Tensor, classes: int, hidden: int, seed: int) -> Tensor:
    """[probes, test rows, classes]"""
    (probes, rows, width), device = train.shape, train.device
    # Drawn on the host, so that every device trains the same probe.
    generator = torch.Generator().manual_seed(seed)

    def linear(inputs: int, outputs: int) -> list[Tensor]:
        bound, shapes = inputs**-0.5, ((outputs, inputs), (outputs, 1))
        return [torch.empty(shape).uniform_(-bound, bound, generator=generator).T for shape in shapes]

    initial = [torch.ones(1, width), torch.zeros(1, width), *linear(width, hidden), *linear(hidden, classes)]
    parameters = [tensor.to(device).repeat(probes, 1, 1).requires_grad_() for tensor in initial]
    train, test = (functional.layer_norm(x.float(), (width,)) for x in (train, test))

    def logits(normed: Tensor, keep: Tensor | float) -> Tensor:
        gain, offset, first, first_bias, second, second_bias = parameters
        x = functional.gelu(first_bias.baddbmm(offset.addcmul(normed, gain), first)) * keep
        return second_bias.baddbmm(x, second)

    optimizer = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _warm_cosine)
    for _ in range(EPOCHS):
        kept = torch.rand(rows, hidden, generator=generator) >= _DROPOUT
        optimizer.zero_grad()
        found = logits(train, kept.to(device) / (1 - _DROPOUT))
        (functional.cross_entropy(found.flatten(0, 1), labels.flatten(), reduction="sum") / rows).backward()
        optimizer.step()
        schedule.step()
    return logits(test, 1.0).detach()


def _warm_cosine(epoch: int) -> float:
    warm_up = EPOCHS // 10
    if epoch < warm_up:
        return (epoch + 1) / warm_up
    return (1 + math.cos(math.pi * (epoch - warm_up) / (EPOCHS - warm_up))) / 2
