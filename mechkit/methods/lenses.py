"""Translators that carry an early residual toward the final one, and scoring what a lens reads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mechkit.methods.stats import rng_for


class Translator(NamedTuple):
    """x + x * weight + bias, or x + x @ weight + bias. All zeros is the identity: the logit lens."""

    weight: Tensor
    """[width] or [width, width]"""
    bias: Tensor
    """[width]"""

    def __call__(self, x: Tensor) -> Tensor:
        x = x.float()
        return x + (x * self.weight if self.weight.ndim == 1 else x @ self.weight) + self.bias


def hits(top_tokens: Tensor, targets: Tensor) -> Tensor:
    """[...]: whether `top_tokens` [..., k] holds any of `targets` [..., answers], which is padded with -1."""
    return (top_tokens[..., :, None] == targets[..., None, :]).flatten(-2).any(-1)


def split_rows(n: int, seed: int) -> tuple[list[int], list[int]]:
    """80% for training, and the rest."""
    order = rng_for(seed, "train split").permutation(n).tolist()
    return order[: n * 4 // 5], order[n * 4 // 5 :]


def mse_reduction(translator: Translator, early: Tensor, final: Tensor) -> float | None:
    """1 - error / the identity's error, for [rows, width]; None where the identity makes none."""
    before = (early.float() - final.float()).square().mean()
    return float(1 - (translator(early) - final.float()).square().mean() / before) if before > 0 else None


@torch.enable_grad()
def fit_diagonal(early: Tensor, final: Tensor, *, seed: int = 42, epochs: int = 200) -> Translator:
    """A scale and offset per dimension that bring `early` to `final`, both [rows, width], in squared error.

    Full-batch AdamW from the identity (rate 1e-3, decay 0.01); the best state on held-out rows is kept, and
    training stops after 15 epochs without a gain of 1e-7. The loss depends on the rows through a few moments
    only, so an epoch costs O(width).
    """

    def loss_on(rows: list[int]) -> Callable[[Translator], Tensor]:
        x, gap = early[rows].cpu().double(), (early[rows].float() - final[rows].float()).cpu().double()
        mean, square, cross, mean_gap = x.mean(0), x.square().mean(0), (x * gap).mean(0), gap.mean(0)

        def excess_over_identity(t: Translator) -> Tensor:
            w, b = t
            return (w * w * square + b * b + 2 * (w * b * mean + w * cross + b * mean_gap)).mean()

        return excess_over_identity

    training_loss, held_out_loss = map(loss_on, split_rows(len(early), seed))
    current = Translator(
        *(torch.zeros(early.shape[1], dtype=torch.float64, requires_grad=True) for _ in "wb")
    )
    optimizer = torch.optim.AdamW(current, lr=1e-3, weight_decay=0.01)
    best, best_loss, best_epoch = _snapshot(current), 0.0, -1
    for epoch in range(epochs):
        optimizer.zero_grad()
        training_loss(current).backward()
        optimizer.step()
        if (loss := float(held_out_loss(current).detach())) < best_loss - 1e-7:
            best, best_loss, best_epoch = _snapshot(current), loss, epoch
        elif epoch - best_epoch >= 15:
            break
    return Translator(*(tensor.to(early.device) for tensor in best))


@torch.enable_grad()
def fit_affine(
    early: Tensor, final: Tensor, logits: Callable[[Tensor], Tensor], *, seed: int = 42, epochs: int
) -> Translator:
    """Belrose et al.'s tuned lens: a full affine map, from the identity, trained on KL to the final logits.

    `early` and `final` are [rows, width]; `logits` maps [rows, width] to [rows, vocabulary].
    """
    training, held_out = (torch.tensor(rows, device=early.device) for rows in split_rows(len(early), seed))
    width, batch = early.shape[1], 64
    shapes = (width, width), (width,)
    current = Translator(*(torch.zeros(shape, device=early.device, requires_grad=True) for shape in shapes))
    # Adam moves each weight by its rate, so a step changes the output by about rate * width.
    size = float(early.float().abs().mean())
    rates = [{"params": current.weight, "lr": 0.25 / width}, {"params": current.bias, "lr": 0.01 * size}]
    optimizer = torch.optim.Adam(rates)
    steps = epochs * math.ceil(len(training) / batch)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)

    def cross_entropy(rows: Tensor) -> Tensor:
        target = logits(final[rows]).float().softmax(-1)
        return torch.nn.functional.cross_entropy(
            logits(current(early[rows])).float(), target, reduction="sum"
        )

    @torch.no_grad()
    def held_out_loss() -> float:
        return float(sum(cross_entropy(rows) for rows in held_out.split(4 * batch)))

    best, best_loss = _snapshot(current), held_out_loss()
    for _ in range(epochs):
        for rows in training.split(batch):
            optimizer.zero_grad()
            cross_entropy(rows).backward()
            optimizer.step()
            decay.step()
        if (loss := held_out_loss()) < best_loss:
            best, best_loss = _snapshot(current), loss
    return best


def _snapshot(translator: Translator) -> Translator:
    return Translator(*(tensor.detach().to(torch.float32, copy=True) for tensor in translator))
