"""A checkpoint as claims and steps see it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mechkit.arrays import as_indices, as_tensor
from mechkit.engine.abilities import Abilities
from mechkit.engine.sites import KINDS, Site, check_sites, parse_site
from mechkit.errors import InputError, MechkitError, NotApplicable
from mechkit.methods.matching import Expected
from mechkit.methods.spelling import Speller
from mechkit.models.chat import Prompting
from mechkit.models.checkpoint import Checkpoint, resolve
from mechkit.models.config import load_config
from mechkit.models.shape import Shape, shape_of
from mechkit.models.tokens import Ids, Tokens
from mechkit.paths import as_text
from mechkit.store.store import Store
from mechkit.subject.arguments import (
    Text,
    as_answers,
    as_ids,
    as_length,
    as_list,
    as_pair,
    as_variant,
    as_variants,
)
from mechkit.subject.lens import Lens
from mechkit.subject.quiz import Quiz
from mechkit.subject.shelf import Shelf
from mechkit.subject.slot import Slot

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from mechkit.engine.edits import Variant
    from mechkit.engine.interface import Engine
    from mechkit.engine.taken import Taken
    from mechkit.models.readout import Readout


class Subject:
    """A checkpoint. Its model is loaded only when something is not in the cache."""

    def __init__(self, name: str, store: Store, slot: Slot, *, trusted: bool = False) -> None:
        self._name, self._store, self._slot, self._trusted = as_text(name), store, slot, trusted
        self._taken: Taken | None = None
        self._load_failure: MechkitError | None = None

    def __repr__(self) -> str:
        return f"Subject({self.name!r})"

    @property
    def name(self) -> str:
        """The checkpoint, as the user named it."""
        return self._name

    @property
    def shape(self) -> Shape:
        """`layers`, `heads`, `width`, `vocabulary`, `context` and `model_type`."""
        return shape_of(self._taken.model.config) if self._taken else self._shape

    @property
    def heads_by_layer(self) -> list[int]:
        """How many attention heads each layer has: none where a hybrid has another kind of layer."""
        return list(self._abilities.heads)

    @property
    def device(self) -> torch.device:
        """Where results are."""
        import torch

        return torch.device(self._slot.placement.device)

    @property
    def model(self) -> Any:
        """The transformers model, which from now on is this test's, or this step's, own to hook or change.

        The methods below then run it as it stands, on the plain path and past the cache.
        """
        if self._taken is None:
            from mechkit.engine.taken import Taken

            self._taken = Taken(self._engine)
            self._slot.give_away()
        return self._taken.model

    def unload(self) -> None:
        """Free the device for other work. The model comes back when it is next needed."""
        self._slot.unload()

    # Text.

    @property
    def has_chat_template(self) -> bool:
        return self._tokens.has_chat_template

    @property
    def pad_token(self) -> int:
        return self._tokens.pad_id

    def encode(self, text: str, *, chat: bool = False, bos: bool = False) -> Ids:
        """Token ids of `text`: as one user turn of the chat template, or raw, after BOS if asked."""
        return self._tokens.chat(text) if chat else self._tokens.raw(text, bos=bos)

    def encode_answer(self, answer: str, *, after: str | None = None) -> Ids:
        """The tokens that `answer` adds to a prompt. By default that ends in a word if `answer` begins with
        a space, and else in a line break."""
        if after is not None:
            return self._tokens.continuation(answer, after=after)
        return self._tokens.continuation(answer) if answer.startswith(" ") else self._tokens.bare(answer)

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """The text of `ids`, with special tokens only if asked."""
        tokens, vocabulary = as_indices(ids, "ids"), self.shape.vocabulary
        if not all(0 <= token < vocabulary for token in tokens):
            raise InputError(f"ids holds {list(tokens)!r:.40}; give token ids from 0 to {vocabulary - 1}")
        return self._tokens.decode([tokens], special=special)[0]

    # Running it.

    def activations(
        self,
        prompts: Sequence[Text],
        sites: Sequence[Site | str],
        edits: Variant = (),
        *,
        layers: Sequence[int] | None = None,
        keep_prefix: bool = True,
    ) -> dict[Any, Tensor]:
        """Last-token activations on the device, under the keys given in `sites`.

        `"resid_post.5"` gives [prompts, width]; a kind alone, `"resid_post"`, gives [prompts, layers, width],
        of all `layers` by default. Turn `keep_prefix` off for prompts that no later call will run again.
        """
        import torch

        if isinstance(sites, str | Site):
            raise InputError(f"sites is a list; write [{sites!r}]")
        numbers = range(self.shape.layers) if layers is None else as_indices(layers, "layers")
        groups = {s: [Site(str(s), n) for n in numbers] if s in KINDS else [parse_site(s)] for s in sites}
        if not all(groups.values()):
            raise InputError("layers is empty; name at least one")
        wanted = sorted({site for group in groups.values() for site in group})
        check_sites(wanted, self.shape.layers)
        ids, variant, keep = self._prompts(prompts), as_variant(edits), bool(keep_prefix)

        def compute() -> dict[str, Tensor]:
            self._abilities.require(wanted)
            captured = self._engine.capture(ids, [variant], wanted, keep_prefix=keep)
            return {str(site): x[:, 0, 0] for site, x in captured.items()}

        found = self._cached("activations", compute, ids, wanted, variant, keep)
        for kind, group in groups.items():
            if len({found[str(site)].shape for site in group}) > 1:
                raise NotApplicable(
                    f"this model's layers differ in the width of {kind}; name each site alone"
                )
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
        ids = self._prompts(prompts)
        pairs = [tuple(map(self._answer, as_pair(pair))) for pair in as_list(answers, "answers")]
        if not pairs or len(pairs) not in (1, len(ids)):
            raise InputError(f"there are {len(ids)} prompts and {len(pairs)} pairs of answers")
        return self._measured("logit_gaps", ids, pairs, as_variants(variants))

    def log_probs(
        self, prompts: Sequence[Text], answers: Sequence[Text], variants: Sequence[Variant] = ((),)
    ) -> Tensor:
        """[prompts, variants, answers]: the log-probability that each whole answer comes next."""
        wanted = [self._answer(answer) for answer in as_answers(answers)]
        return self._measured("log_probs", self._prompts(prompts), wanted, as_variants(variants))

    def generate(
        self, prompts: Sequence[Text], variants: Sequence[Variant] = ((),), *, max_new_tokens: int
    ) -> list[list[str]]:
        """[prompts][variants]: greedy continuations, each up to a stop token, which is left out."""
        ids = self._measured(
            "generate", self._prompts(prompts), as_variants(variants), as_length(max_new_tokens)
        )
        return [self._tokens.decode([[t for t in each if t >= 0] for each in row]) for row in ids.tolist()]

    def solves(self, quizzes: Sequence[Quiz], *, keep_prefix: bool = False) -> list[Tensor]:
        """For each quiz, [prompts, variants]: whether the greedy continuation holds the expected answer.

        It is faster than `generate`: quizzes share their steps, and each stops once its outcome is sure.
        """
        checked = [self._quiz(quiz) for quiz in as_list(quizzes, "quizzes")]

        def compute() -> dict[str, Tensor]:
            from mechkit.engine.measures import outcomes

            def settled(wanted: Expected, text: str, left: int) -> bool:
                return wanted.settled_by(text) or self._speller.out_of_reach(wanted, text, left)

            found = outcomes(self._engine, checked, self._tokens.decode, settled, bool(keep_prefix))
            return {str(number): each for number, each in enumerate(found)}

        found = self._cached("outcomes", compute, checked, bool(keep_prefix)) if checked else {}
        return [found[str(number)].clone() for number in range(len(checked))]

    def head_projections(
        self, prompts: Sequence[Text], direction: Tensor, *, post_norm: bool = False, edits: Variant = ()
    ) -> Tensor:
        """[prompts, layers, heads]: what each head writes at the last token, dotted with `direction`.

        `direction` is [width] or [prompts, width]. `post_norm` applies the norm and factor after attention.
        Where a layer has fewer heads than others, or no attention, the rest of its row is 0.
        """
        ids, direction, edits = self._prompts(prompts), as_tensor(direction, "direction"), as_variant(edits)
        if tuple(direction.shape) not in ((self.shape.width,), (len(ids), self.shape.width)):
            raise InputError(f"direction is {list(direction.shape)}; expected [width] or [prompts, width]")

        def compute() -> dict[str, Tensor]:
            from mechkit.engine.measures import head_projections

            sites = [Site("heads", layer) for layer, heads in enumerate(self.heads_by_layer) if heads]
            outputs = self.activations(ids, sites or [Site("heads", 0)], edits)
            return {"x": head_projections(self._engine, outputs, direction, bool(post_norm))}

        return self._cached("head_projections", compute, ids, direction, bool(post_norm), edits)["x"].clone()

    # Its weights.

    @property
    def lens(self) -> Lens:
        return Lens(self)

    def unembedding(self, answers: Sequence[Text | int], *, norm_gain: bool = False) -> Tensor:
        """[answers, width]: the unembedding vector of each one-token answer.

        `norm_gain` multiplies it by the final norm's gain, as direct logit attribution needs.
        """
        tokens = self._single_tokens(answers)
        found = self._cached(
            "unembedding", lambda: {"rows": self._readout.rows(tokens), "gain": self._readout.gain()}, tokens
        )
        return found["rows"] * found["gain"] if norm_gain else found["rows"].clone()

    def embedding(self, answers: Sequence[Text | int]) -> Tensor:
        """[answers, width]: each one-token answer as it enters the first block, without a position."""
        return self._measured("embedding", self._single_tokens(answers))

    # What the rest of mechkit stands on. Each part is made on first use.

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint:
        return resolve(self.name, trusted=self._trusted, digest_file=self._store.digest_file)

    @functools.cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self._checkpoint, self._store, self._slot.placement)

    @functools.cached_property
    def _shape(self) -> Shape:
        def read() -> Shape:
            shape = shape_of(load_config(self._checkpoint))
            for checkpoint in filter(None, (self._checkpoint, self._checkpoint.adapts)):
                checkpoint.weight_patterns()
            return shape

        return self._shelf.record(self._shelf.key("shape"), Shape, read)

    @functools.cached_property
    def _tokens(self) -> Tokens:
        return self._shelf.of_these_files(lambda: Tokens.load(self._checkpoint, self._shape.context))

    @functools.cached_property
    def _speller(self) -> Speller:
        return Speller(self._tokens.texts())

    @property
    def _vocabulary_digest(self) -> str:
        return self._shelf.record(
            self._shelf.key("vocabulary"), str, lambda: self._tokens.vocabulary_digest()
        )

    @property
    def _prompting(self) -> Prompting:
        return self._shelf.record(self._shelf.key("prompting"), Prompting, lambda: self._tokens.prompting())

    @property
    def _engine_path(self) -> str | None:
        """For the report, which must load nothing: None until the model has run, in this run or another."""
        return self._abilities.path if self._store.has_record(self._shelf.key("abilities")) else None

    @property
    def _engine(self) -> Engine:
        if self._taken:
            return self._taken.engine()
        if self._load_failure:
            raise self._load_failure.with_traceback(None)
        try:
            return self._slot.engine(self.name, lambda: self._shelf.cleanly(self._load))
        except MechkitError as error:
            # Loading it again for each claim would take minutes to say the same.
            self._load_failure = type(error)(str(error))
            raise

    @property
    def _abilities(self) -> Abilities:
        if self._taken:
            return self._engine.abilities
        return self._shelf.record(self._shelf.key("abilities"), Abilities, lambda: self._engine.abilities)

    @property
    def _readout(self) -> Readout:
        self._abilities.require_lens()
        if self._taken:
            self._taken.refuse_wrapped_unembedding()
        return self._engine.readout

    def _load(self) -> Engine:
        return self._slot.load(self._checkpoint, self._tokens)

    @contextlib.contextmanager
    def _lent(self) -> Iterator[None]:
        """Inside, the model is clean until it is taken; afterwards it is as it was before."""
        earlier, self._taken = self._taken, None
        try:
            yield
        finally:
            self._taken = earlier

    def _cached(self, kind: str, compute: Callable[[], dict[str, Tensor]], *inputs: Any) -> dict[str, Tensor]:
        def qualified() -> dict[str, Tensor]:
            _ = self._abilities  # So that a later run can say which path these came from.
            return compute()

        if self._taken is None:
            return self._shelf.tensors(self._shelf.key(kind, *inputs), qualified)
        import torch

        if kind == "head_projections":
            self._taken.refuse_wrapped_projections()
        with torch.no_grad():
            return self._shelf.of_these_files(compute)

    def _measured(self, measure: str, *inputs: Any) -> Tensor:
        """A function of `measures`. A taken model has its own way with some."""

        def compute() -> dict[str, Tensor]:
            from mechkit.engine import measures

            own = getattr(self._taken, measure, None)
            return {"x": own(*inputs) if own else getattr(measures, measure)(self._engine, *inputs)}

        return self._cached(measure, compute, *inputs)["x"].clone()

    def _prompts(self, prompts: Sequence[Text]) -> list[Ids]:
        return [self.encode(str(p)) if isinstance(p, str) else as_ids(p) for p in as_list(prompts, "prompts")]

    def _answer(self, answer: Text) -> Ids:
        ids = self.encode_answer(answer) if isinstance(answer, str) else as_indices(answer, "an answer")
        if isinstance(answer, str) and max(ids) >= self.shape.vocabulary:
            raise InputError(
                f"the answer {answer!r} holds a token outside the model's vocabulary of "
                f"{self.shape.vocabulary}; resize the model's embeddings to its tokenizer, or choose another"
            )
        if not ids or min(ids) < 0 or max(ids) >= self.shape.vocabulary:
            raise InputError(
                f"an answer is {list(ids)}; give token ids from 0 to {self.shape.vocabulary - 1}"
            )
        return ids

    def _single_tokens(self, answers: Sequence[Text | int]) -> list[int]:
        found = [(answer, self._answer(answer)) for answer in as_answers(answers)]
        for answer, ids in found:
            if len(ids) != 1:
                raise InputError(
                    f"{answer!r} is {len(ids)} tokens for {self.name}; choose a one-token answer"
                )
        return [token for _, (token,) in found]

    def _quiz(self, quiz: Quiz) -> Quiz:
        if not isinstance(quiz, Quiz):
            raise InputError("solves takes a list of Quiz; put a single one in brackets")
        prompts, expected = self._prompts(quiz.prompts), as_list(quiz.expected, "a quiz's expected answers")
        if len(expected) != len(prompts) or not all(isinstance(each, Expected) for each in expected):
            raise InputError(f"a quiz needs one Expected for each of its {len(prompts)} prompts")
        for texts in (each.answers for each in expected):
            # A lone text would be found by any of its letters, and an empty one anywhere.
            if not (isinstance(texts, tuple) and texts and all(t and isinstance(t, str) for t in texts)):
                raise InputError(f'Expected({texts!r:.40}) needs a tuple of texts, such as ("Paris",)')
        return Quiz(prompts, expected, as_variants(quiz.variants), as_length(quiz.max_new_tokens))
