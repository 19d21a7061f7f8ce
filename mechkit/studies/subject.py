"""The public face of a checkpoint: what a claim of one's own is built from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mechkit.arrays import as_indices, as_tensor
from mechkit.engine.sites import KINDS, Site, check_sites, parse_site
from mechkit.errors import InputError
from mechkit.models.shape import Shape
from mechkit.models.tokens import Ids
from mechkit.studies import primitives
from mechkit.studies.specimen import Specimen

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Variant
    from mechkit.studies.taken import Taken

Text = str | Sequence[int]
"""Raw text, with no special token added, or token ids."""


class Subject:
    """The `subject` and `base` fixtures. The model is loaded only when something is not in the cache."""

    def __init__(self, specimen: Specimen) -> None:
        self._specimen = specimen
        self._taken: Taken | None = None

    def __repr__(self) -> str:
        return f"Subject({self.name!r})"

    @property
    def name(self) -> str:
        """The checkpoint, as the user named it."""
        return self._specimen.name

    @property
    def shape(self) -> Shape:
        """`layers`, `heads`, `width`, `vocabulary`, `context` and `model_type`."""
        return self._specimen.shape

    @property
    def model(self) -> Any:
        """The transformers model, which from now on is this test's own to hook or change.

        The methods below then run it as it stands, on the plain path and past the cache.
        """
        if self._taken is None:
            from mechkit.studies.taken import Taken

            self._specimen = self._taken = Taken(self._specimen)
        return self._taken.model

    def encode(self, text: str, *, chat: bool = False, bos: bool = False) -> Ids:
        """Token ids of `text`: as one user turn of the chat template, or raw, after BOS if asked."""
        return self._specimen.tokens.chat(text) if chat else self._specimen.tokens.raw(text, bos=bos)

    def activations(
        self, prompts: Sequence[Text], sites: Sequence[Site | str], edits: Variant = ()
    ) -> dict[Any, Tensor]:
        """Last-token activations on the device, under the keys given in `sites`.

        `"resid_post.5"` gives [prompts, width]; a kind alone, `"resid_post"`, gives [prompts, layers, width].
        """
        import torch

        if isinstance(sites, str | Site):
            raise InputError(f"sites is a list; write [{sites!r}]")
        layers = range(self.shape.layers)
        groups = {s: [Site(str(s), n) for n in layers] if s in KINDS else [parse_site(s)] for s in sites}
        wanted = sorted({site for group in groups.values() for site in group})
        check_sites(wanted, len(layers))
        found = primitives.activations(self._specimen, self._ids(prompts), wanted, _variant(edits))
        stacked = {s: torch.stack([found[str(site)] for site in group], 1) for s, group in groups.items()}
        return {s: x if s in KINDS else x[:, 0] for s, x in stacked.items()}

    def logit_gaps(
        self,
        prompts: Sequence[Text],
        answers: Sequence[tuple[Text, Text]],
        variants: Sequence[Variant] = ((),),
    ) -> Tensor:
        """[prompts, variants]: the first answer's logit minus the second's, under each variant's edits.

        `answers` holds one pair for all prompts, or one for each; write a leading space where there is one.
        Answers of several tokens are compared by their summed log-probabilities.
        """
        ids, pairs = self._ids(prompts), [self._pair(pair) for pair in _listed(answers, "answers")]
        if not pairs or len(pairs) not in (1, len(ids)):
            raise InputError(f"there are {len(ids)} prompts and {len(pairs)} pairs of answers")
        variants = [_variant(edits) for edits in _listed(variants, "variants")]
        if self._taken:
            return self._taken.logit_gaps(ids, pairs, variants)
        return primitives.logit_gaps(self._specimen, ids, pairs, variants)["gaps"].clone()

    def unembedding(self, answers: Sequence[Text], *, norm_gain: bool = False) -> Tensor:
        """[answers, width]: the unembedding vector of each one-token answer.

        `norm_gain` multiplies it by the final norm's gain, as direct logit attribution needs.
        """
        answers = _listed(answers, "answers")
        ids = [self._answer(answer) for answer in answers]
        for answer, tokens in zip(answers, ids, strict=True):
            if len(tokens) != 1:
                raise InputError(
                    f"{answer!r} is {len(tokens)} tokens for {self.name}; choose a one-token answer"
                )
        found = primitives.unembedding(self._specimen, [token for (token,) in ids])
        return found["rows"] * found["gain"] if norm_gain else found["rows"].clone()

    def head_projections(
        self, prompts: Sequence[Text], direction: Tensor, *, post_norm: bool = False
    ) -> Tensor:
        """[prompts, layers, heads]: what each head writes at the last token, dotted with `direction`.

        `direction` is [width] or [prompts, width]. `post_norm` passes it through Gemma's post-attention norm.
        """
        ids, direction = self._ids(prompts), as_tensor(direction, "direction")
        if tuple(direction.shape) not in ((self.shape.width,), (len(ids), self.shape.width)):
            raise InputError(f"direction is {list(direction.shape)}; expected [width] or [prompts, width]")
        found = primitives.head_projections(self._specimen, ids, direction, bool(post_norm))
        return found["projections"].clone()

    def _ids(self, prompts: Sequence[Text]) -> list[Ids]:
        return [
            self.encode(str(p))
            if isinstance(p, str)
            else as_indices(_listed(p, "a prompt's ids"), "a prompt")
            for p in _listed(prompts, "prompts")
        ]

    def _pair(self, pair: tuple[Text, Text]) -> tuple[Ids, Ids]:
        answers = [] if _is_single(pair) else list(pair)
        if len(answers) != 2:
            raise InputError(f"{pair!r:.40} is no pair of answers; write [(first, second)]")
        return self._answer(answers[0]), self._answer(answers[1])

    def _answer(self, answer: Text) -> Ids:
        if isinstance(answer, str):
            tokens = self._specimen.tokens
            return tokens.continuation(answer) if answer.startswith(" ") else tokens.bare(answer)
        ids = as_indices(answer, "an answer")
        if not ids or min(ids) < 0 or max(ids) >= self.shape.vocabulary:
            raise InputError(
                f"an answer is {list(ids)}; give token ids from 0 to {self.shape.vocabulary - 1}"
            )
        return ids


def _variant(edits: Variant) -> Variant:
    from mechkit.engine.edits import Edit

    listed = None if _is_single(edits) else list(edits)
    if listed is None or not all(isinstance(edit, Edit) for edit in listed):
        raise InputError("a variant is a list of edits, such as [Add(...)], or [] for the clean run")
    return listed


def _listed(items: Any, what: str) -> list[Any]:
    if _is_single(items):
        raise InputError(f"{what} must be a list; put a single one in brackets")
    return list(items.tolist() if hasattr(items, "tolist") else items)


def _is_single(item: Any) -> bool:
    return isinstance(item, str) or not isinstance(item, Iterable) or getattr(item, "ndim", 1) == 0
