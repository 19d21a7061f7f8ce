"""From text to token ids: chat templates, BOS, and answers as they tokenise in context."""

import functools
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from mechkit.errors import CheckpointError, InputError
from mechkit.models.checkpoint import Checkpoint
from mechkit.models.config import unreadable
from mechkit.store.digest import digest

Ids = tuple[int, ...]

# Llama-3.1's template prints this date when given none.
_FIXED_DATE = datetime(2024, 7, 26)
# transformers passes no functions into a template, so its clock is shadowed by a macro.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('%{c}', '{_FIXED_DATE.strftime(f'%{c}')}')" for c in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}\n"
)
_OPEN_THINKING = re.compile(r"<think>\s*$")
_ANCHOR = "Answer:"
# A sweep asks for its many short prompts again and again.
_SHORT_TEXT = 128


class Tokens:
    """A checkpoint's tokenizer. It adds no special token unless asked to, and never truncates."""

    def __init__(self, tokenizer: Any, name: str, context: int | None) -> None:
        self.tokenizer = tokenizer
        self._name = name
        self._context = context
        self._remembered = functools.lru_cache(2**16)(self._tokenise)
        added = tokenizer.added_tokens_decoder.values()
        # Gemma marks its turn tokens as ordinary ones, so the template's own markers count as well.
        template = str(tokenizer.chat_template or "")
        markers = {
            token.content
            for token in added
            if token.special or (token.content.startswith(("<", "[")) and token.content in template)
        }
        self._control = sorted(markers.union(tokenizer.all_special_tokens))

    @classmethod
    def load(cls, checkpoint: Checkpoint, context: int | None) -> "Tokens":
        from transformers import AutoTokenizer

        folder = checkpoint.fetch_text_files()
        if checkpoint.adapts and not (folder / "tokenizer_config.json").is_file():
            folder = checkpoint.adapts.fetch_text_files()
        if not any(any(folder.glob(name)) for name in ("tokenizer*", "vocab*", "*.model", "*.tiktoken")):
            cure = "connect once if it is not fully downloaded, or " if checkpoint.repo else ""
            raise CheckpointError(
                f"{checkpoint.name}: it holds no tokenizer; {cure}save one beside the weights"
            )
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=checkpoint.trusted)
        except Exception as error:
            raise unreadable(checkpoint.name, "tokenizer", error) from None
        return cls(tokenizer, checkpoint.name, context)

    @property
    def has_chat_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @property
    def pad_id(self) -> int:
        pad = self.tokenizer.pad_token_id
        return int((self.tokenizer.eos_token_id or 0) if pad is None else pad)

    def vocabulary_digest(self) -> str:
        """Equal for tokenizers that split ordinary text alike. Tuning may add or rename control tokens."""
        added = set(self.tokenizer.added_tokens_decoder)
        return digest({token: i for token, i in self.tokenizer.get_vocab().items() if i not in added})

    def raw(self, text: str, *, bos: bool = False) -> Ids:
        """`text` as it stands, after BOS if that is asked for and the tokenizer has one."""
        self._refuse_control_tokens(text)
        start = (self.tokenizer.bos_token_id,) if bos and self.tokenizer.bos_token_id is not None else ()
        return self._fitting(start + self._encode(text), text)

    def chat(self, text: str) -> Ids:
        """`text` as one user turn, ending where the answer begins, with thinking off and a fixed date."""
        self._refuse_control_tokens(text)
        return self._fitting(self._encode(self._render(text)), text)

    def continuation(self, text: str, *, after: str = _ANCHOR) -> Ids:
        """The tokens that `text` adds to `after`. Tokenised alone, it could gain or lose a space."""
        if not text.strip():
            raise InputError(f"the answer {text!r} is empty; give it at least one visible character")
        before, joined = self._encode(after), self._encode(after + text)
        if joined[: len(before)] != before or joined == before:
            raise InputError(
                f"{self._name} merges the answer {text!r} with the end of {after[-40:]!r}; "
                "end the prompt with a word or a punctuation mark, and no space"
            )
        return joined[len(before) :]

    def bare(self, text: str) -> Ids:
        """The tokens of `text` at the start of a line."""
        return self.continuation(text, after=f"{_ANCHOR}\n")

    def decode(self, sequences: Sequence[Sequence[int]], *, special: bool = False) -> list[str]:
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        return [self.tokenizer.decode(list(ids), **options) for ids in sequences]

    def texts(self) -> list[str]:
        """Each token decoded alone."""
        return self.decode([[token] for token in self.tokenizer.get_vocab().values()])

    def _encode(self, text: str) -> Ids:
        return self._remembered(text) if len(text) < _SHORT_TEXT else self._tokenise(text)

    def _tokenise(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _render(self, text: str) -> str:
        if not self.has_chat_template:
            raise CheckpointError(f"{self._name}: it has no chat template; give it raw text")
        try:
            template = self.tokenizer.get_chat_template()
            rendered: str = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": text}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                date_string=_FIXED_DATE.strftime("%d %b %Y"),
                chat_template=_FIXED_CLOCK + template if "strftime_now" in template else template,
            )
        except Exception as error:
            raise unreadable(self._name, "chat template", error) from None
        # Some templates open a thinking block whatever they are told.
        return rendered + "\n</think>\n\n" if _OPEN_THINKING.search(rendered) else rendered

    def _refuse_control_tokens(self, text: str) -> None:
        for token in self._control:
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
