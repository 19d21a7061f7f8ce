"""The same patches without mechkit. The peers' environment imports this module."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor

from benchmarks.edits_others import fastest
from benchmarks.measure import Timed, timed

Change = Callable[[int, Tensor], Tensor]
"""From a layer and its activation [rows, tokens, width] to what takes its place."""

_CELLS_AT_ONCE = (1, 4)


class Job(TypedDict):
    model: str
    kind: str
    """`heads`: one is patched at the last token, and all others held. `resid_pre`: one token is patched."""
    clean: list[list[int]]
    corrupt: list[list[int]]
    answers: list[list[int]]
    heads: int
    cells: list[list[int]]
    """Each a layer, and a head or a position."""


def with_nnsight(job: Job) -> Timed:
    from nnsight import TransformersModel  # type: ignore[import-not-found]

    model = TransformersModel(
        job["model"], task="text-generation", dtype=torch.float32, device="cpu", dispatch=True
    )

    def run(ids: Tensor, layers: list[int], change: Change) -> Tensor:
        with model.trace(ids, logits_to_keep=1, use_cache=False):
            for layer in layers:
                block = model.transformer.h[layer]
                module = block.attn.c_proj if job["kind"] == "heads" else block
                module.input = change(layer, module.input)
            logits = model.output.logits.save()
        return logits

    return _patched(job, run, model.config.num_hidden_layers)


def with_transformer_lens(job: Job) -> Timed:
    from transformer_lens.model_bridge import TransformerBridge  # type: ignore[import-not-found]

    bridge = TransformerBridge.boot_transformers(job["model"], device="cpu", dtype=torch.float32)
    point = "attn.hook_z" if job["kind"] == "heads" else "hook_in"

    def run(ids: Tensor, layers: list[int], change: Change) -> Tensor:
        def visit(layer: int, x: Tensor, hook: Any) -> Tensor:
            return change(layer, x.flatten(2)).view(x.shape)

        hooks = [(f"blocks.{n}.{point}", functools.partial(visit, n)) for n in layers]
        return bridge.run_with_hooks(ids, fwd_hooks=hooks, logits_to_keep=1, use_cache=False)

    return _patched(job, run, bridge.cfg.n_layers)


def with_hooks(job: Job) -> Timed:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)

    def run(ids: Tensor, layers: list[int], change: Change) -> Tensor:
        with contextlib.ExitStack() as hooks:
            for n in layers:
                block = model.transformer.h[n]
                module = block.attn.c_proj if job["kind"] == "heads" else block
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, x, n=n: (change(n, x[0]), *x[1:]))
                )
            logits: Tensor = model(ids, logits_to_keep=1, use_cache=False).logits
        return logits

    return _patched(job, run, model.config.num_hidden_layers)


def _patched(job: Job, run: Callable[[Tensor, list[int], Change], Tensor], depth: int) -> Timed:
    """All prompts go in each batch. The numbers are [cells][prompts]. The unpatched runs are not timed."""
    clean, answers, by_head = torch.tensor(job["clean"]), torch.tensor(job["answers"]), job["kind"] == "heads"
    own: dict[int, Tensor] = {}
    other: dict[int, Tensor] = {}
    for ids, seen in ((clean, own), (torch.tensor(job["corrupt"]), other)):
        run(ids, list(range(depth)), lambda layer, x, seen=seen: seen.setdefault(layer, x.clone()).clone())  # type: ignore[misc]

    def batch(cells: list[list[int]]) -> Tensor:
        def change(layer: int, x: Tensor) -> Tensor:
            x = (own[layer].repeat(len(cells), 1, 1) if by_head else x).unflatten(0, (len(cells), -1))
            size = x.shape[-1] // job["heads"]
            for row, (at, n) in enumerate(cells):
                if at == layer:
                    where = (
                        (slice(None), -1, slice(n * size, (n + 1) * size)) if by_head else (slice(None), n)
                    )
                    x[row][where] = other[layer][where]
            return x.flatten(0, 1)

        layers = sorted({layer for layer, _ in cells})
        logits = run(
            clean.repeat(len(cells), 1), list(range(layers[0], depth)) if by_head else layers, change
        )
        both = logits[:, -1].gather(1, answers.repeat(len(cells), 1))
        return (both[:, 0] - both[:, 1]).view(len(cells), -1)

    def work(size: int) -> list[list[float]]:
        return torch.cat(
            [batch(job["cells"][n : n + size]) for n in range(0, len(job["cells"]), size)]
        ).tolist()

    return fastest({size: timed(functools.partial(work, size)) for size in _CELLS_AT_ONCE})
