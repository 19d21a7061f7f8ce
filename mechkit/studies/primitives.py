"""Everything that runs the model, cached by its exact inputs, so that protocols share what they can."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec

from mechkit.engine.sites import Site
from mechkit.methods.matching import Expected
from mechkit.models.tokens import Ids
from mechkit.studies.specimen import Specimen

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Variant
    from mechkit.engine.interface import Engine

    Tensors = dict[str, Tensor]

P = ParamSpec("P")

_RESIDUALS_AT_ONCE = 2**14


def _cached(
    function: Callable[Concatenate[Specimen, P], Tensors],
) -> Callable[Concatenate[Specimen, P], Tensors]:
    @functools.wraps(function)
    def fetch(specimen: Specimen, /, *args: P.args, **kwargs: P.kwargs) -> Tensors:
        key = specimen.key(function.__name__, args, kwargs)
        return specimen.tensors(key, lambda: function(specimen, *args, **kwargs))

    return fetch


@_cached
def activations(
    specimen: Specimen,
    prompts: Sequence[Ids],
    sites: Sequence[Site],
    edits: Variant = (),
    keep_prefix: bool = True,
) -> Tensors:
    """Each site's [prompts, width], under its name."""
    found = specimen.engine.capture(prompts, [edits], sites, keep_prefix=keep_prefix)
    return {str(site): x[:, 0, 0] for site, x in found.items()}


def stacked(
    specimen: Specimen,
    prompts: Sequence[Ids],
    kind: str,
    layers: Sequence[int] | None = None,
    *,
    edits: Variant = (),
    keep_prefix: bool = False,
) -> Tensor:
    """[prompts, layers, width] of one kind of site, in fp32. By default, all layers."""
    import torch

    sites = [Site(kind, layer) for layer in (range(specimen.shape.layers) if layers is None else layers)]
    found = activations(specimen, prompts, sites, edits, keep_prefix)
    return torch.stack([found[str(site)] for site in sites], dim=1).float()


@_cached
def logit_gaps(
    specimen: Specimen, prompts: Sequence[Ids], pairs: Sequence[tuple[Ids, Ids]], variants: Sequence[Variant]
) -> Tensors:
    """`gaps` [prompts, variants], for one pair of answers or one per prompt."""
    import torch

    engine = specimen.engine
    answers = sorted({answer for pair in pairs for answer in pair})
    if any(len(answer) > 1 for answer in answers):
        first, second = (_log_probs(engine, prompts, side, variants) for side in zip(*pairs, strict=True))
        return {"gaps": first - second}

    column = {token: n for n, (token,) in enumerate(answers)}
    logits = functools.partial(engine.readout.token_logits, tokens=list(column))
    scores = engine.capture(prompts, variants, [engine.final], reduce=logits, keep_prefix=True)[engine.final]
    columns = torch.tensor([[column[token] for (token,) in pair] for pair in pairs], device=scores.device)
    chosen = scores[:, :, 0].gather(-1, columns[:, None].expand(len(prompts), len(variants), 2))
    return {"gaps": chosen[..., 0] - chosen[..., 1]}


def _log_probs(
    engine: Engine, prompts: Sequence[Ids], answers: Sequence[Ids], variants: Sequence[Variant]
) -> Tensor:
    """[prompts, variants]: the summed log-probability of one answer, or of each prompt's own."""
    import torch

    longest = max(map(len, answers))
    # No token attends to the padding that follows it.
    padded = [answer + answer[-1:] * (longest - len(answer)) for answer in answers]
    targets = torch.tensor(padded, device=engine.device)[:, None]
    padding = torch.tensor([[n >= len(a) for n in range(longest)] for a in answers], device=engine.device)

    def summed(some: Sequence[Variant]) -> Tensor:
        then = [ids[:-1] for ids in padded]
        final = engine.capture(prompts, some, [engine.final], then=then, keep_prefix=True)[engine.final]
        by_position = engine.readout.own_log_probs(final, targets.expand(final.shape[:-1]))
        return by_position.masked_fill(padding[:, None], 0).sum(-1)

    engine.check(prompts, variants, (), longest - 1)
    at_once = max(1, _RESIDUALS_AT_ONCE // (len(prompts) * longest))
    return torch.cat([summed(variants[n : n + at_once]) for n in range(0, len(variants), at_once)], dim=1)


@_cached
def unembedding(specimen: Specimen, tokens: Sequence[int]) -> Tensors:
    """`rows` [tokens, width], and the final norm's `gain` [width]."""
    readout = specimen.engine.readout
    return {"rows": readout.rows(tokens), "gain": readout.gain()}


@_cached
def head_projections(
    specimen: Specimen, prompts: Sequence[Ids], direction: Tensor, post_norm: bool
) -> Tensors:
    """`projections` [prompts, layers, heads] of the heads' outputs on `direction`, one or one per prompt."""
    import torch

    from mechkit.models.readout import fp32_copy, norm_gain

    heads = stacked(specimen, prompts, "heads", keep_prefix=True)
    architecture = specimen.engine.architecture

    def one_layer(layer: int) -> Tensor:
        matrix, outputs, along = architecture.output_matrix(layer), heads[:, layer], direction.to(heads)
        norm: Any = architecture.attention_post_norm(layer) if post_norm else None
        if norm is not None:
            gain = norm_gain(fp32_copy(architecture, norm), matrix.shape[1], matrix.device)
            along = along * gain * ((outputs @ matrix).square().mean(-1, keepdim=True) + norm.eps).rsqrt()
        return (outputs * (along @ matrix.T)).unflatten(-1, (specimen.shape.heads, -1)).sum(-1)

    return {"projections": torch.stack([one_layer(layer) for layer in range(heads.shape[1])], dim=1)}


class Quiz(NamedTuple):
    prompts: Sequence[Ids]
    expected: Sequence[Expected]
    """One for each prompt."""
    variants: Sequence[Variant]
    max_new_tokens: int


@_cached
def outcomes(specimen: Specimen, quizzes: Sequence[Quiz], keep_prefix: bool) -> Tensors:
    """Under each quiz's number, [prompts, variants]: whether the greedy continuation holds the answer."""
    import torch

    from mechkit.engine.interface import Generation

    engine = specimen.engine

    @functools.cache
    def text(output: Ids) -> str:
        return specimen.tokens.decode([output[:-1] if output[-1] in engine.stop_tokens else output])[0]

    def settled(quiz: Quiz, prompt: int, output: Ids) -> bool:
        wanted, so_far, left = quiz.expected[prompt], text(output), quiz.max_new_tokens - len(output)
        return wanted.settled_by(so_far) or specimen.speller.out_of_reach(wanted, so_far, left)

    def correct(quiz: Quiz, outputs: list[list[Ids]]) -> Tensor:
        rows = zip(quiz.expected, outputs, strict=True)
        return torch.tensor([[wanted.found_in(text(ids)) for ids in row] for wanted, row in rows])

    jobs = [
        Generation(q.prompts, q.variants, q.max_new_tokens, functools.partial(settled, q)) for q in quizzes
    ]
    outputs = engine.generate_all(jobs, keep_prefix=keep_prefix)
    return {str(n): correct(quiz, outputs[n]) for n, quiz in enumerate(quizzes)}
