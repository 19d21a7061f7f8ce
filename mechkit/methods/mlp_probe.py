"""A two-layer probe: LayerNorm, Linear, GELU, Dropout, Linear."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mechkit.methods.lenses import hits

EPOCHS = 30
_DROPOUT = 0.1


@torch.enable_grad()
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
) -> float:
    """The share of `test` [rows, width] with one of `test_targets` [rows, answers] among the top `k` classes.

    Trained on `train` [rows, width] and `train_labels` [rows] by full-batch AdamW (rate 1e-3, decay 1e-4,
    cosine schedule after 10% of warm-up).
    """
    device, width = train.device, train.shape[1]
    # Drawn on the host, so that every device trains the same probe.
    generator = torch.Generator().manual_seed(seed)

    def linear(inputs: int, outputs: int) -> list[Tensor]:
        bound = inputs**-0.5
        shapes = (outputs, inputs), (outputs,)
        return [torch.empty(shape).uniform_(-bound, bound, generator=generator) for shape in shapes]

    initial = [torch.ones(width), torch.zeros(width), *linear(width, hidden), *linear(hidden, classes)]
    parameters = [tensor.to(device).requires_grad_() for tensor in initial]

    def logits(x: Tensor, keep: Tensor | float) -> Tensor:
        gain, offset, first, first_bias, second, second_bias = parameters
        x = functional.layer_norm(x.float(), (width,), gain, offset)
        x = functional.gelu(functional.linear(x, first, first_bias)) * keep
        return functional.linear(x, second, second_bias)

    optimizer = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _warm_cosine)
    for _ in range(EPOCHS):
        kept = torch.rand(len(train), hidden, generator=generator) >= _DROPOUT
        optimizer.zero_grad()
        functional.cross_entropy(logits(train, kept.to(device) / (1 - _DROPOUT)), train_labels).backward()
        optimizer.step()
        schedule.step()
    top = logits(test, 1.0).topk(min(k, classes)).indices
    return int(hits(top, test_targets).sum()) / len(test)


def _warm_cosine(epoch: int) -> float:
    warm_up = EPOCHS // 10
    if epoch < warm_up:
        return (epoch + 1) / warm_up
    return (1 + math.cos(math.pi * (epoch - warm_up) / (EPOCHS - warm_up))) / 2
