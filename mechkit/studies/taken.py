"""A model that a test has taken, and may have changed in any way.

Nothing about it is remembered from one call to the next, and the cache is neither read nor written.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mechkit.engine.plain import PlainEngine
from mechkit.errors import InputError
from mechkit.models.architecture import Architecture
from mechkit.models.shape import Shape, shape_of
from mechkit.models.tokens import Ids
from mechkit.studies.specimen import Specimen

if TYPE_CHECKING:
    from mechkit.engine.edits import Variant


class Taken(Specimen):
    def __init__(self, specimen: Specimen) -> None:
        super().__init__(specimen.name, specimen.bench)
        self.checkpoint, self.tokens = specimen.checkpoint, specimen.tokens
        self.model = specimen.engine.architecture.model
        self.bench.give_away()
        self._kinds = {type(module) for module in self.model.modules()}

    @property
    def shape(self) -> Shape:
        return shape_of(self.model.config)

    @property
    def engine(self) -> PlainEngine:
        return PlainEngine(Architecture.of(self.model))

    def key(self, step: str, *parts: Any) -> str:
        return step

    def tensors(self, key: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        self._refuse_replaced_modules(key)
        with torch.no_grad():
            return self._of_these_files(compute)

    def logit_gaps(
        self, prompts: Sequence[Ids], pairs: Sequence[tuple[Ids, Ids]], variants: Sequence[Variant]
    ) -> Tensor:
        """[prompts, variants], from the model's own logits, since a hook may sit on the unembedding."""
        engine = self.engine
        engine.check(prompts, variants, (), max(len(answer) for pair in pairs for answer in pair) - 1)

        def gap(number: int, variant: Variant) -> Tensor:
            @functools.cache
            def after(then: Ids) -> Tensor:
                return engine.log_probs(prompts[number], then, variant, number)

            pair = pairs[number % len(pairs)]
            first, second = (torch.stack([after(ids[:n])[t] for n, t in enumerate(ids)]) for ids in pair)
            return first.sum() - second.sum()

        gaps = self._of_these_files(lambda: [gap(n, each) for n in range(len(prompts)) for each in variants])
        return torch.stack(gaps).view(len(prompts), len(variants))

    def _refuse_replaced_modules(self, step: str) -> None:
        """These two read a module's weight, which says nothing of what a wrapper around it does."""
        parts = Architecture.of(self.model)
        read = [self.model.get_output_embeddings()] if step == "unembedding" else []
        if step == "head_projections":
            read = [parts.output_projection(layer) for layer in range(len(parts.blocks))]
        for module in read:
            if type(module) not in self._kinds or not hasattr(module, "weight"):
                raise InputError(
                    f"{step} reads the weight of a module that is now a {type(module).__name__}; "
                    "merge the change into the weight"
                )
