"""The same edits without mechkit. The peers' environment imports this module."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor

from benchmarks.measure import Timed, timed

Edits = list[tuple[int, Tensor]]
"""Each adds its vector [width] to one block's output at the last token."""

REPEATS = 5
_PEER_BATCHES = (1, 5)
_EXPERT_BATCHES = (25, 50, 100, 200)


class Job(TypedDict):
    model: str
    prompt: list[int]
    answers: list[int]
    layers: list[int]
    """Of each edit."""
    width: int
    chosen: list[int]
    """The edits to run."""


def edits_of(job: Job) -> Edits:
    # Large enough to move the logits far more than the sides may differ.
    vectors = 4 * torch.randn(len(job["layers"]), job["width"], generator=torch.Generator().manual_seed(0))
    return [(job["layers"][n], vectors[n]) for n in job["chosen"]]


def gaps(logits: Tensor) -> list[float]:
    return (logits[:, 0] - logits[:, 1]).tolist()


def expert(job: Job) -> Timed:
    work = expert_work(job)
    work(_EXPERT_BATCHES[0])
    return fastest({size: timed(functools.partial(work, size), repeats=REPEATS) for size in _EXPERT_BATCHES})


def expert_work(job: Job) -> Callable[[int], list[float]]:
    """One prefill, whose cache serves last tokens in batches of a given size. Two rows are unembedded."""
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    ids, edits, answers = torch.tensor([job["prompt"]]), edits_of(job), model.lm_head.weight[job["answers"]]

    # transformers renamed this argument between the releases that mechkit supports.
    keyword = "cache" if "cache" in inspect.signature(model.model.forward).parameters else "past_key_values"

    def add(vectors: Tensor, module: Any, inputs: Any, output: Tensor) -> Tensor:
        return output + vectors[:, None]

    def last_tokens(prefix: Any, batch: Edits) -> list[float]:
        cache = DynamicCache(config=model.config)
        for layer, filled in zip(cache.layers, prefix.layers, strict=True):
            layer.lazy_initialization(filled.keys, filled.values)
            # Views, so that the prefix is copied once, when the new token is appended.
            layer.keys, layer.values = (
                x.expand(len(batch), -1, -1, -1) for x in (filled.keys, filled.values)
            )
        with contextlib.ExitStack() as hooks:
            for n, vectors in _by_layer(batch).items():
                hooks.enter_context(
                    model.model.layers[n].register_forward_hook(functools.partial(add, vectors))
                )
            hidden = model.model(ids[:, -1:].expand(len(batch), 1), **{keyword: cache}).last_hidden_state
        return gaps(hidden[:, -1] @ answers.T)

    def work(size: int) -> list[float]:
        prefix = DynamicCache(config=model.config)
        model.model(ids[:, :-1], **{keyword: prefix})
        return [gap for batch in _batches(edits, size) for gap in last_tokens(prefix, batch)]

    return work


def with_nnsight(job: Job) -> Timed:
    from nnsight import TransformersModel  # type: ignore[import-not-found]

    model = TransformersModel(
        job["model"], task="text-generation", dtype=torch.float32, device="cpu", dispatch=True
    )

    def run(ids: Tensor, by_layer: dict[int, Tensor]) -> Tensor:
        with model.trace(ids, logits_to_keep=1, use_cache=False):
            for layer, vectors in by_layer.items():
                model.model.layers[layer].output[:, -1] += vectors
            logits = model.output.logits.save()
        return logits

    return _whole_passes(job, run)


def with_transformer_lens(job: Job) -> Timed:
    from transformer_lens.model_bridge import TransformerBridge  # type: ignore[import-not-found]

    bridge = TransformerBridge.boot_transformers(job["model"], device="cpu", dtype=torch.float32)

    def add(vectors: Tensor, residual: Tensor, hook: Any) -> Tensor:
        residual[:, -1] += vectors
        return residual

    def run(ids: Tensor, by_layer: dict[int, Tensor]) -> Tensor:
        hooks = [(f"blocks.{n}.hook_out", functools.partial(add, v)) for n, v in by_layer.items()]
        return bridge.run_with_hooks(ids, fwd_hooks=hooks, logits_to_keep=1, use_cache=False)

    return _whole_passes(job, run)


def _whole_passes(job: Job, run: Callable[[Tensor, dict[int, Tensor]], Tensor]) -> Timed:
    ids, edits = torch.tensor([job["prompt"]]), edits_of(job)

    def work(edits: Edits, size: int) -> list[float]:
        logits = (run(ids.repeat(len(batch), 1), _by_layer(batch)) for batch in _batches(edits, size))
        return gaps(torch.cat([each[:, -1, job["answers"]] for each in logits]))

    unembedded = run(ids, _by_layer(edits[:1])).shape[1]  # Also the warm-up.
    tried = {size: timed(functools.partial(work, edits, size)) for size in _PEER_BATCHES}
    return fastest(tried).noting(positions_unembedded=unembedded)


def fastest(by_batch: dict[int, Timed]) -> Timed:
    best = min(by_batch, key=lambda size: by_batch[size].seconds)
    tried = {size: [found.seconds, found.peak_bytes] for size, found in by_batch.items()}
    return by_batch[best].noting(batch=best, seconds_and_bytes_by_batch=tried)


def _batches(edits: Edits, size: int) -> list[Edits]:
    return [edits[first : first + size] for first in range(0, len(edits), size)]


def _by_layer(batch: Edits) -> dict[int, Tensor]:
    """[rows, width] for each edited layer in turn, with zeros in the rows that edit another."""
    layers = sorted({layer for layer, _ in batch})
    return {n: torch.stack([vector * (layer == n) for layer, vector in batch]) for n in layers}
