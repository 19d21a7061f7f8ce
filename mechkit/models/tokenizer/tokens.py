"""From text to token ids: chat prompts, BOS, and answers as they tokenise in context."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from mechkit.arrays import Ids
from mechkit.errors import CheckpointError, InputError
from mechkit.models.checkpoint.resolve import Checkpoint, read_config, refuse_custom_code
from mechkit.models.loading.errors import unreadable
from mechkit.models.tokenizer.chat import Chat, Prompting, Turn, template_beside
from mechkit.store.digest import digest

_VOCABULARY_FILES = ("tokenizer.json", "tekken.json", "*vocab*", "*.model", "*.model.v*", "*.tiktoken")
_ANCHOR = "Answer:"
_SAMPLE = "The quick brown fox jumps over the lazy dog, and then it"
_SHORTEST_SAMPLE, _VARIED_SAMPLE = 3, 6
# A sweep asks for its many short prompts again and again.
_SHORT_TEXT = 128


class Tokens:
    """A checkpoint's tokenizer. It adds no token after a text, and never truncates."""

    def __init__(self, tokenizer: Any, name: str, context: int | None) -> None:
        self.tokenizer = tokenizer
        self._name = name
        self._context = context
        self._remembered = functools.lru_cache(2**16)(self._tokenise)
        self._unknown = tokenizer.unk_token_id
        added = tokenizer.added_tokens_decoder.values()
        # Gemma marks its turn tokens as ordinary ones, so the template's own markers count as well.
        template = str(tokenizer.chat_template or "")
        markers = {
            token.content
            for token in added
            if token.special or (token.content.startswith(("<", "[")) and token.content in template)
        }
        self.control_tokens = sorted(markers.union(tokenizer.all_special_tokens))

    @classmethod
    def load(cls, checkpoint: Checkpoint, context: int | None) -> "Tokens":
        from transformers import AutoTokenizer

        folder = checkpoint.fetch_text_files()
        if checkpoint.adapts and not (folder / "tokenizer_config.json").is_file():
            folder = checkpoint.adapts.fetch_text_files()
        cure = "connect once if it is not fully downloaded, or " if checkpoint.repo else ""
        has_vocabulary_file = any(any(folder.glob(name)) for name in _VOCABULARY_FILES)
        if not has_vocabulary_file and not any(folder.glob("tokenizer*")):
            raise CheckpointError(
                f"{checkpoint.name}: it holds no tokenizer; {cure}save one beside the weights"
            )
        no_vocabulary = CheckpointError(
            f"{checkpoint.name}: its tokenizer has no vocabulary, so every prompt would encode alike; "
            f"{cure}copy tokenizer.json or tokenizer.model from the model that it was made from"
        )
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=checkpoint.trusted)
        except Exception as error:
            settings = folder / "tokenizer_config.json"
            has_own_code = settings.is_file() and "auto_map" in read_config(settings)
            if has_own_code and not checkpoint.trusted:
                raise refuse_custom_code(checkpoint) from None
            # Without the file, some classes fail, and others make up an empty vocabulary.
            if not has_vocabulary_file and not has_own_code:
                raise no_vocabulary from None
            raise unreadable(checkpoint.name, "tokenizer", error) from None
        if _lacks_vocabulary(tokenizer):
            raise no_vocabulary
        for source in (checkpoint.folder, folder, checkpoint.weights.folder):
            tokenizer.chat_template = tokenizer.chat_template or template_beside(source)
        return cls(tokenizer, checkpoint.name, context)

    @property
    def has_chat_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    def prompting(self) -> Prompting:
        try:
            return Prompting(True, self._chat.end)
        except CheckpointError:  # Only the claims that need a template are in error.
            return Prompting(self.has_chat_template)

    @property
    def pad_id(self) -> int:
        pad = self.tokenizer.pad_token_id
        return int((self.tokenizer.eos_token_id or 0) if pad is None else pad)

    def vocabulary_digest(self) -> str:
        return digest(self.ids_by_token)

    def extends(self, base: "Tokens") -> bool:
        """Whether the base's tokens have kept their ids, unless they have become control tokens."""
        own, added = self.ids_by_token, self.tokenizer.added_tokens_decoder
        return all(own.get(token) == i or i in added for token, i in base.ids_by_token.items())

    @property
    def ids_by_token(self) -> dict[str, int]:
        """Without the added tokens. Tuning may add or rename control tokens."""
        added = self.tokenizer.added_tokens_decoder
        return {token: i for token, i in self.tokenizer.get_vocab().items() if i not in added}

    @functools.cached_property
    def ordinary(self) -> Ids:
        """In order, the ids of all but the special and the added tokens."""
        others = {*self.tokenizer.added_tokens_decoder, *self.tokenizer.all_special_ids}
        return tuple(sorted(set(self.tokenizer.get_vocab().values()) - others))

    def raw(
        self, text: str, *, bos: bool | None = None, most: int | None = None, special: bool = False
    ) -> Ids:
        """`text` unchanged, after the start tokens that `Subject.encode` describes."""
        if not special:
            self._refuse_control_tokens(text)
        ids, start = self._encode(text), self.start(bos)
        if special and ids[: len(start)] == start:
            start = ()
        return self._fitting((start + ids)[:most] if ids or bos else (), text)

    def sample(self, vocabulary: int) -> Ids:
        """A prompt for the checks on load, within the model's `vocabulary` and context."""
        if self._context is not None and self._context < _SHORTEST_SAMPLE:
            raise CheckpointError(
                f"{self._name}: its context holds {self._context} tokens, and checking a model takes "
                f"{_SHORTEST_SAMPLE}"
            )
        ids = [token for token in self.start(bos=True) + self._encode(_SAMPLE) if token < vocabulary]
        if len(set(ids)) < _VARIED_SAMPLE:  # It has no tokens for English, as one for DNA has not.
            ids = [(vocabulary // 2 + n) % vocabulary for n in range(2 * _VARIED_SAMPLE)]
        return tuple(ids[: self._context])

    def chat(self, turns: str | Sequence[Turn]) -> Ids:
        """Up to where the answer begins, with thinking off and a fixed date. A text is one user turn."""
        turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        return self._fitting(self._encode(self.chat_text(turns)), turns[-1]["content"])

    def chat_text(self, turns: Sequence[Turn]) -> str:
        for turn in turns:
            self._refuse_control_tokens(turn["content"])
        return self._chat.prompt(turns)

    def answers(self, texts: Sequence[str], *, after: str) -> list[Ids]:
        """The tokens that each text adds to `after`. Tokenised alone, it could gain or lose a space."""
        before, found = self._encode(after), []
        for text in texts:
            joined = self._encode(after + text)
            if joined == before:
                raise InputError(f"the answer {text!r} is empty, or {self._name} has no token for it")
            if joined[: len(before)] != before:
                cure = (
                    "move the prompt's last space to the start of the answer"
                    if after.endswith(" ")
                    else "end the prompt where a token ends, or give the answer as token ids"
                )
                raise InputError(
                    f"{self._name} merges the answer {text!r} with the end of {after[-40:]!r}; {cure}"
                )
            found.append(joined[len(before) :])
        return found

    def answer(self, text: str) -> Ids:
        """Without a prompt: after a word if `text` begins with white space, and else at a line's start."""
        if text.startswith(" "):
            after = _ANCHOR
        elif text[:1].isspace():
            after = _ANCHOR.removesuffix(":")  # Many vocabularies join a colon and a line break.
        else:
            after = _ANCHOR + self._line_break
        return self.answers([text], after=after)[0]

    def loses(self, text: str, ids: Ids) -> bool:
        """Whether `ids` have the unknown token for a part of `text`."""
        return self._unknown in ids and str(self.tokenizer.unk_token) not in text

    def fewest_tokens(self, text: str) -> int:
        """How many spell `text`, with or without a space before it."""
        line = _ANCHOR + self._line_break
        spaced = len(self._encode(f"{_ANCHOR} {text}")) - len(self._encode(_ANCHOR))
        return min(spaced, len(self._encode(line + text)) - len(self._encode(line)))

    def continuations(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Generated tokens as text. Decoded alone, they would lose a first space, as a text's start does."""
        ids, length = self._lead
        return [text[length:] for text in self.decode([(*ids, *own) for own in sequences])]

    def decode(self, sequences: Sequence[Sequence[int]], *, special: bool = False) -> list[str]:
        if self._decodes_in_rust:
            texts: list[str] = self.tokenizer.backend_tokenizer.decode_batch(sequences, not special)
            return texts
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        return [self.tokenizer.decode(list(ids), **options) for ids in sequences]

    def texts(self) -> list[str]:
        """Each token decoded alone."""
        return self.decode([[token] for token in self.tokenizer.get_vocab().values()])

    @functools.cached_property
    def _decodes_in_rust(self) -> bool:
        """Whether transformers' `decode` only calls the `tokenizers` library, which takes whole batches."""
        from transformers import TokenizersBackend

        own = type(self.tokenizer)
        return all(getattr(own, n, None) is getattr(TokenizersBackend, n) for n in ("decode", "_decode"))

    def start(self, bos: bool | None = None) -> Ids:
        if bos is None:
            return self._own_start
        named = () if self.tokenizer.bos_token_id is None else (self.tokenizer.bos_token_id,)
        return (self._own_start or named) if bos else ()

    @functools.cached_property
    def _own_start(self) -> Ids:
        """What the tokenizer puts before a text. It may be no BOS, or several tokens."""
        encoded = self.tokenizer(self._ordinary_text, return_special_tokens_mask=True, verbose=False)
        added = len(list(itertools.takewhile(bool, encoded["special_tokens_mask"])))
        return tuple(encoded["input_ids"][:added])

    @functools.cached_property
    def _ordinary_text(self) -> str:
        """One that the tokenizer can write, though it may have no token for English."""
        texts = (self.decode([[token]])[0] for token in range(len(self.tokenizer)))
        readable = (text for text in itertools.chain("a", texts) if text.isalnum())
        return next((text for text in readable if self.decode([self._encode(text)])[0].strip()), "")

    @functools.cached_property
    def _lead(self) -> tuple[Ids, int]:
        """Some tokens to decode before others, and the length of their text."""
        ids = self._encode(self._ordinary_text)
        return ids, len(self.decode([ids])[0])

    @functools.cached_property
    def _line_break(self) -> str:
        """Empty where the tokenizer would make a space of it."""
        return "" if self._encode(f"{_ANCHOR}\nA") == self._encode(f"{_ANCHOR} A") else "\n"

    def _encode(self, text: str) -> Ids:
        return self._remembered(text) if len(text) < _SHORT_TEXT else self._tokenise(text)

    def _tokenise(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(self.tokenizer, self._name)

    def _refuse_control_tokens(self, text: str) -> None:
        for token in self.control_tokens:
            if token in text:
                raise InputError(f"a text holds {token}, a control token of {self._name}; remove it")

    def _fitting(self, ids: Ids, text: str) -> Ids:
        if not ids:
            raise InputError("a prompt is empty; give it some text")
        if self._context is not None and len(ids) > self._context:
            raise InputError(
                f"a prompt has {len(ids)} tokens and the context of {self._name} holds {self._context}; "
                f"shorten the one that ends {text[-40:]!r}"
            )
        return ids


def _lacks_vocabulary(tokenizer: Any) -> bool:
    """A small vocabulary is no fault, nor is one of added tokens alone, if it tells texts apart."""
    added = tokenizer.get_added_vocab()
    # Some classes start with markers, a token for the space, and one for an unset special token.
    if sum(token not in added and not token.startswith(("<", "[")) for token in tokenizer.get_vocab()) > 2:
        return False
    first, second = (tokenizer.encode(text, add_special_tokens=False) for text in ("a cat 1", "I dog 2"))
    return bool(first == second)
