"""What `Subject`'s methods compute, given checked arguments as token ids."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mechkit.arrays import Ids
from mechkit.engine.positions import At, is_span, span_length
from mechkit.engine.sites import Part, Site, check_sites
from mechkit.errors import InputError, NotApplicable
from mechkit.methods.matching import Expected
from mechkit.subject.encoding import Encoder
from mechkit.subject.executor import Executor
from mechkit.subject.quiz import Quiz

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Variant
    from mechkit.engine.interface import Engine
    from mechkit.models.readout import Readout

Route = tuple[list[list[Part]], list[Part], list[Part]]
"""The senders, receivers and held parts of a path patch."""


def measure(executor: Executor, name: str, *inputs: Any) -> Tensor:
    """`name` is a function of `engine.measures`."""
    return executor.tensor(name, lambda engine: _measure(engine, name, *inputs), *inputs)


def activations(
    executor: Executor,
    prompts: list[Ids],
    groups: dict[Any, list[Site]],
    edits: Variant,
    keep: bool,
    at: At,
    pool: str | None = None,
    cache: bool = True,
) -> dict[Any, Tensor]:
    """Each group's [prompts or tokens, sites, ...]."""
    import torch

    sites = sorted({site for group in groups.values() for site in group})
    check_sites(sites, executor.shape.layers)
    if not pool:
        cure = 'give pool="mean" or "concat", or make one call for each length'
        span_length(
            at, list(map(len, prompts)), 'at="all"' if at == "all" else "reading at a slice", cure=cure
        )

    def compute(engine: Engine) -> dict[str, Tensor]:
        from mechkit.engine.measures.activations import activations, pooled

        engine.check(prompts, [edits], sites, 0)
        if pool and sites:
            return {str(site): x for site, x in pooled(engine, prompts, edits, sites, at, pool, keep).items()}
        return {
            str(site): x[:, 0] for site, x in activations(engine, prompts, [edits], sites, at, keep).items()
        }

    found = executor.tensors("activations", compute, prompts, sites, edits, keep, at, pool, cache=cache)
    for kind, group in groups.items():
        if len({found[str(site)].shape for site in group}) > 1:
            raise NotApplicable(f"this model's layers differ in the width of {kind}; name each site alone")
    return {name: torch.stack([found[str(site)] for site in group], 1) for name, group in groups.items()}


def path_patch(
    executor: Executor, prompts: list[Ids], corrupt: list[Ids], score: str, answers: Any, route: Route, at: At
) -> Tensor:
    """[prompts, senders, ...]"""

    def compute(engine: Engine) -> Tensor:
        import torch

        from mechkit.engine.measures.path_patching import path_variants

        pieces = path_variants(engine, prompts, corrupt, *route, at)
        return torch.cat([_measure(engine, score, prompts, answers, some) for some in pieces], dim=1)

    return executor.tensor("path_patch", compute, prompts, corrupt, score, answers, route, at)


def attribute(
    executor: Executor,
    prompts: list[Ids],
    corrupt: list[Ids],
    pairs: list[tuple[Ids, ...]],
    senders: list[list[Part]],
    at: At,
    steps: int,
) -> Tensor:
    """[prompts, senders]"""

    def compute(engine: Engine) -> Tensor:
        from mechkit.engine.measures.attribution import attribute

        def score(numbers: list[int], edits: Variant) -> Tensor:
            own = [pairs[n % len(pairs)] for n in numbers]
            return _measure(engine, "logit_gaps", [prompts[n] for n in numbers], own, [edits])

        return attribute(engine, prompts, corrupt, score, senders, at, steps)

    return executor.tensor("attribute", compute, prompts, corrupt, pairs, senders, at, steps)


def refuse_gradients(executor: Executor, method: str) -> None:
    if executor.differentiates:
        raise InputError(
            f"{method} chooses tokens, which have no gradient; call it outside `with subject.gradients()`, "
            "or score a given text with log_probs"
        )


def solves(executor: Executor, quizzes: list[Quiz], keep_prefix: bool) -> list[Tensor]:
    """Each quiz's [prompts, variants]."""

    def compute(engine: Engine) -> dict[str, Tensor]:
        from mechkit.engine.measures.generation import outcomes

        tokens, speller = executor.source.tokens, executor.source.speller

        def settled(wanted: Expected, text: str, left: int) -> bool:
            return wanted.settled_by(text) or speller.out_of_reach(wanted, text, left)

        found = outcomes(engine, quizzes, tokens.continuations, settled, keep_prefix)
        for quiz, each in zip(quizzes, found, strict=True):
            Encoder(executor).refuse_cut_answers(quiz, each.any(1).tolist())
        return {str(number): each for number, each in enumerate(found)}

    found = executor.tensors("outcomes", compute, quizzes, keep_prefix) if quizzes else {}
    return [found[str(number)].clone() for number in range(len(quizzes))]


def head_projections(
    executor: Executor, prompts: list[Ids], direction: Tensor, post_norm: bool, edits: Variant, at: At
) -> Tensor:
    """[prompts, layers, ..., heads]"""

    def compute(engine: Engine) -> Tensor:
        from mechkit.engine.measures.head_projections import head_projections

        engine.refuse_wrapped("head_projections")
        sites = [Site("heads", layer) for layer, heads in enumerate(engine.capabilities.heads) if heads]
        groups = {site: [site] for site in sites or [Site("heads", 0)]}
        outputs = {s: x[:, 0] for s, x in activations(executor, prompts, groups, edits, True, at).items()}
        along = direction.unsqueeze(-2) if is_span(at) else direction
        return head_projections(engine, outputs, along, post_norm).movedim(-2, 1)

    return executor.tensor("head_projections", compute, prompts, direction, post_norm, edits, at)


def head_weights(executor: Executor, layer: int, head: int, norm_gain: bool) -> dict[str, Tensor]:
    def compute(engine: Engine) -> dict[str, Tensor]:
        from mechkit.engine.measures.weights import head_weights

        engine.refuse_wrapped("head_weights", layer)
        return head_weights(engine, layer, head, norm_gain)

    found = executor.tensors("head_weights", compute, layer, head, norm_gain)
    return {name: x.clone() for name, x in found.items()}


def unembedding(executor: Executor, tokens: list[int], norm_gain: bool) -> Tensor:
    """[tokens, width]"""

    def compute(engine: Engine) -> dict[str, Tensor]:
        return {"rows": readout(engine).rows(tokens), "gain": readout(engine).gain()}

    found = executor.tensors("unembedding", compute, tokens)
    return found["rows"] * found["gain"] if norm_gain else found["rows"].clone()


def largest_activations(executor: Executor, prompts: list[Ids]) -> dict[str, float]:
    def compute(engine: Engine) -> dict[str, float]:
        from mechkit.models.activation_sizes import activation_sizes

        engine.check(prompts, [()], (), 0)
        sizes = activation_sizes(engine.architecture.model, prompts)
        if not all(map(math.isfinite, sizes.values())):
            raise engine.not_finite([()])
        return sizes

    return dict(executor.value("largest_activations", dict[str, float], compute, prompts))


def predictions(executor: Executor, prompts: list[Ids]) -> dict[str, Tensor]:
    from mechkit.engine.measures.predictions import predictions

    return executor.tensors(
        "predictions", lambda engine: predictions(_unwrapped(engine), prompts), cache=False
    )


def compare_predictions(executor: Executor, other: Mapping[str, Tensor]) -> dict[str, Tensor]:
    from mechkit.engine.measures.predictions import PARTS, compared

    if not isinstance(other, Mapping) or not other.keys() >= PARTS:
        raise InputError("compare_predictions takes what another subject's `predictions` gave")
    return executor.tensors("compared", lambda engine: compared(_unwrapped(engine), other), cache=False)


def stop_tokens(executor: Executor) -> Ids:
    return tuple(executor.value("stop_tokens", list[int], lambda engine: engine.architecture.stop_tokens))


def position_kind(executor: Executor) -> str:
    def compute(engine: Engine) -> str:
        import numpy as np
        import torch

        from mechkit.models.precision import is_close

        engine.capabilities.require([site := Site("resid_pre", 0)])
        repeated = (engine.architecture.shape.vocabulary // 2,) * 2
        with torch.no_grad():
            first, second = engine.capture([repeated], [()], [site], at=np.array([[0, 1]]))[site][0, 0]
        if not is_close(first, second, torch.float32):
            return "absolute"
        return "rotary" if engine.architecture.is_rotary else "other"

    return executor.value("position_kind", str, compute)


def readout(engine: Engine) -> Readout:
    engine.capabilities.require_lens()
    return _unwrapped(engine).readout


def _unwrapped(engine: Engine) -> Engine:
    """For what reads the unembedding's weight."""
    engine.refuse_wrapped("unembedding")
    return engine


def chosen(scores: Tensor, columns: list[list[int]]) -> Tensor:
    """[prompts, variants, answers]: of `scores`, the `columns` of all prompts, or of each."""
    import torch

    index = torch.tensor(columns, device=scores.device)[:, None]
    return scores.gather(-1, index.expand(*scores.shape[:-1], -1))


def _measure(engine: Engine, name: str, *inputs: Any) -> Tensor:
    from mechkit.engine.measures import generation, scores, sequence_scores, weights

    measures: dict[str, Callable[..., Tensor]] = {
        "logit_gaps": scores.logit_gaps,
        "log_probs": scores.log_probs,
        "loss": sequence_scores.loss,
        "kl": sequence_scores.kl,
        "top_tokens": sequence_scores.top_tokens,
        "generate": generation.generate,
        "embedding": weights.embedding,
    }
    return engine.scores[name](*inputs) if name in engine.scores else measures[name](engine, *inputs)
