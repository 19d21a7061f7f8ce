"""Comparing two models' next-token distributions, when only one can be loaded."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from mechkit.arrays import Ids
from mechkit.engine.interface import Engine
from mechkit.engine.measures.scores import padded, runs_of_prompts
from mechkit.models.readout import Readout, divergence

_TOKENS_AT_ONCE, _LOGITS_AT_ONCE = 2**12, 2**23
PARTS = {"ids", "lengths", "rows", "weight", "scale", "cap"}


def predictions(engine: Engine, prompts: Sequence[Ids]) -> dict[str, Tensor]:
    """All tokens' logits as their two factors: the normed `rows` [tokens, width], and the unembedding."""
    rows = [engine.readout.normed(x).cpu() for x in _last_residuals(engine, prompts)]
    ids, lengths = [*itertools.chain(*prompts)], [*map(len, prompts)]
    return {
        "ids": torch.tensor(ids),
        "lengths": torch.tensor(lengths),
        "rows": torch.cat(rows),
    } | engine.readout.unembedding()


def compared(engine: Engine, other: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each [prompts]. Logits exist only for a few tokens at a time."""
    ours, theirs = engine.readout, Readout.of_unembedding(other, engine.device)
    shared, lengths = min(ours.vocabulary, theirs.vocabulary), other["lengths"].tolist()
    prompts = [tuple(ids.tolist()) for ids in other["ids"].split(lengths)]
    at_once, found = max(1, _LOGITS_AT_ONCE // shared), []

    def scores(new: Tensor, old: Tensor, following: Tensor) -> Tensor:
        new, old = (x[:, :shared].log_softmax(-1) for x in (ours.logits(new), theirs.logits(old)))
        change = (old.gather(1, following) - new.gather(1, following))[:, 0]
        return torch.stack([divergence(old, new), (old.argmax(-1) == new.argmax(-1)).float(), change])

    both = zip(prompts, _last_residuals(engine, prompts), other["rows"].split(lengths), strict=True)
    for ids, *residuals in both:
        following = torch.tensor(ids).roll(-1)[:, None]
        pieces = (x.to(engine.device).split(at_once) for x in (*residuals, following))
        kl, agreement, change = torch.cat(list(map(scores, *pieces)), dim=1)
        found.append(torch.stack([kl.mean(), agreement.mean(), change[:-1].sum() / max(1, len(ids) - 1)]))
    return dict(zip(("kl", "top_agreement", "loss_change"), torch.stack(found, 1), strict=True))


def _last_residuals(engine: Engine, prompts: Sequence[Ids]) -> Iterator[Tensor]:
    """Each prompt's [tokens, width]."""
    engine.check(prompts, [()], (), 0)
    for some in (prompts[rows] for rows in runs_of_prompts(list(map(len, prompts)), _TOKENS_AT_ONCE)):
        at = padded([range(len(ids)) for ids in some])
        found = engine.capture(some, [()], [engine.final], at=at)[engine.final]
        yield from (x[0, : len(ids)] for x, ids in zip(found, some, strict=True))
