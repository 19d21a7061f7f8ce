"""A model that the user may have changed in any way. Nothing about it is cached."""

import functools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from mechkit.arrays import Ids
from mechkit.engine.backends.reference import ReferenceBackend
from mechkit.engine.edits import Variant
from mechkit.engine.interface import WeightReader
from mechkit.engine.measures.sequence_scores import Positions
from mechkit.errors import InputError
from mechkit.models.readout import divergence
from mechkit.models.structure.architecture import Architecture


class UserModelBackend(ReferenceBackend):
    """Scores and tokens come from the model's own logits, since a hook may sit on the unembedding."""

    def __init__(self, architecture: Architecture, stop_tokens: frozenset[int], kinds: set[type]) -> None:
        """`kinds` are the classes of the modules that the model had when it was checked."""
        super().__init__(architecture, stop_tokens)
        self._kinds = kinds

    @property
    def scores(self) -> dict[str, Callable[..., Tensor]]:
        return {
            "logit_gaps": self._gaps,
            "log_probs": self._shared_log_probs,
            "loss": self._loss,
            "kl": self._kl,
            "top_tokens": self._top_tokens,
        }

    def _likeliest(self, logits: Tensor, residual: Tensor) -> int:
        return int(logits.argmax())

    def _gaps(
        self, prompts: Sequence[Ids], pairs: Sequence[Sequence[Ids]], variants: Sequence[Variant]
    ) -> Tensor:
        """[prompts, variants]"""
        both = self._log_probs(prompts, pairs, variants)
        return both[..., 0] - both[..., 1]

    def _shared_log_probs(
        self, prompts: Sequence[Ids], answers: Sequence[Ids], variants: Sequence[Variant]
    ) -> Tensor:
        """[prompts, variants, answers]"""
        return self._log_probs(prompts, [answers], variants)

    def _loss(
        self, prompts: Sequence[Ids], variants: Sequence[Variant], at: Positions, mean: bool = True
    ) -> Tensor:
        def score(number: int, log_probs: Tensor) -> Tensor:
            return -log_probs[range(len(log_probs)), [prompts[number][n + 1] for n in at[number]]]

        return self._scores(prompts, variants, at, score, mean)

    def _kl(self, prompts: Sequence[Ids], variants: Sequence[Variant], at: Positions) -> Tensor:
        """[prompts, variants]"""
        clean = functools.lru_cache(1)(lambda n: self.log_probs(prompts[n], (), (), n, at[n]))
        return self._scores(prompts, variants, at, lambda n, edited: divergence(clean(n), edited), True)

    def _top_tokens(self, prompts: Sequence[Ids], variants: Sequence[Variant], at: Positions) -> Tensor:
        """[prompts, variants, positions]"""
        return self._scores(prompts, variants, at, lambda _, log_probs: log_probs.argmax(-1), False)

    def refuse_wrapped(self, reader: WeightReader, layer: int = 0) -> None:
        """A module's weight says nothing of what a wrapper around it does."""
        for module in self._read_by(reader, layer):
            if type(module) not in self._kinds or not hasattr(module, "weight"):
                raise InputError(
                    f"{reader} reads the weight of a module that is now a {type(module).__name__}; "
                    "merge the change into the weight"
                )

    def _read_by(self, reader: WeightReader, layer: int) -> Iterable[nn.Module]:
        parts = self.architecture
        if reader == "unembedding":
            return [parts.model.get_output_embeddings()]
        if reader == "head_projections":
            layers = [n for n in range(len(parts.blocks)) if "heads" in parts.layout(n).points]
            return map(parts.output_projection, layers)
        layout = parts.layout(layer)
        paths = [*layout.readers, *(point.path for point in layout.points.get("heads", ()))]
        return map(parts.blocks[layer].get_submodule, paths)

    def _scores(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        at: Positions,
        score: Callable[[int, Tensor], Tensor],
        mean: bool,
    ) -> Tensor:
        """`score` takes a prompt's number and its log-probabilities [positions, vocabulary]."""
        self.check(prompts, variants, (), 0)
        found = [
            score(number, self.log_probs(ids, (), variant, number, at[number]))
            for number, ids in enumerate(prompts)
            for variant in variants
        ]
        return torch.stack([x.mean() if mean else x for x in found]).unflatten(
            0, (len(prompts), len(variants))
        )

    def _log_probs(
        self, prompts: Sequence[Ids], answers: Sequence[Sequence[Ids]], variants: Sequence[Variant]
    ) -> Tensor:
        """`answers` holds one list for all prompts, or one for each."""
        self.check(prompts, variants, (), max(len(ids) for own in answers for ids in own) - 1)

        def of(number: int, variant: Variant) -> Tensor:
            @functools.cache
            def after(then: Ids) -> Tensor:
                return self.log_probs(prompts[number], then, variant, number)[-1]

            own = answers[number % len(answers)]
            return torch.stack([torch.stack([after(x[:n])[t] for n, t in enumerate(x)]).sum() for x in own])

        found = [of(number, variant) for number in range(len(prompts)) for variant in variants]
        return torch.stack(found).unflatten(0, (len(prompts), len(variants)))


class UserModel:
    def __init__(self, architecture: Architecture, stop_tokens: frozenset[int]) -> None:
        self.model, self._architecture, self._stop_tokens = architecture.model, architecture, stop_tokens
        self._kinds = {type(module) for module in self.model.modules()}

    def engine(self) -> UserModelBackend:
        """For the model as it is now."""
        return UserModelBackend(self._architecture.with_current_blocks(), self._stop_tokens, self._kinds)
