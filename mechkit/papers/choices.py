"""A paper's choices: a dataclass of `Literal`s, each with the paper's own way as its default."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, Literal

from mechkit.errors import InputError

SEED = "seed"


@dataclasses.dataclass(frozen=True)
class _NoChoices:
    pass


class Choices:
    """What one paper lets a run vary. Values are named by their text, as options and reports hold them."""

    def __init__(self, paper: str, declared: type | None) -> None:
        kind: Any = declared or _NoChoices
        if not dataclasses.is_dataclass(kind) or not isinstance(kind, type):
            raise InputError(f"paper {paper}: choices must be a dataclass whose fields are Literals")
        if SEED not in {field.name for field in dataclasses.fields(kind)}:
            frozen = vars(kind)["__dataclass_params__"].frozen
            seed = (SEED, Literal["42", "1", "2"], dataclasses.field(default="42"))
            kind = dataclasses.make_dataclass(kind.__name__, [seed], bases=(kind,), frozen=frozen)
        self._kind, hints = kind, typing.get_type_hints(kind)
        self.values: dict[str, dict[str, Any]] = {}
        """By choice, each value under its text. The default comes first."""
        for field in dataclasses.fields(kind):
            values = (
                typing.get_args(hints[field.name]) if typing.get_origin(hints[field.name]) is Literal else ()
            )
            if field.default not in values:
                raise InputError(f"paper {paper}: the choice {field.name} must be a Literal with a default")
            self.values[field.name] = {str(value): value for value in (field.default, *values)}

    def of(self, texts: Mapping[str, str]) -> Any:
        """The dataclass, with these values and otherwise the defaults."""
        return self._kind(**{name: self.values[name][text] for name, text in texts.items()})

    def spelt(self, name: str, text: str) -> str:
        """The value that `text` names; a number may be written another way."""
        for value in self.values[name]:
            if value == text or _as_number(value) == _as_number(text):
                return value
        raise InputError(f"{name} cannot be {text!r}; choose from {', '.join(self.values[name])}")


def _as_number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
