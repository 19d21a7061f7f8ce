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

    Tensors = dict[str, Tensor]

P = ParamSpec("P")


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

    def final(reduce: Callable[[Tensor], Tensor], then: Ids = ()) -> Tensor:
        found = engine.capture(prompts, variants, [engine.final], then=then, reduce=reduce, keep_prefix=True)
        return found[engine.final]

    def log_prob(answer: Ids) -> Tensor:
        by_position = final(lambda x: engine.readout.log_probs(x, answer), answer[:-1])
        return by_position.diagonal(dim1=-2, dim2=-1).sum(-1)

    if all(len(answer) == 1 for answer in answers):
        scores = final(lambda x: engine.readout.token_logits(x, [token for (token,) in answers]))[:, :, 0]
    else:
        scores = torch.stack([log_prob(answer) for answer in answers], dim=-1)
    columns = torch.tensor(
        [[answers.index(answer) for answer in pair] for pair in pairs], device=scores.device
    )
    chosen = scores.gather(-1, columns[:, None].expand(len(prompts), len(variants), 2))
    return {"gaps": chosen[..., 0] - chosen[..., 1]}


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
