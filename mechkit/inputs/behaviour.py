"""A behaviour file: another prompt, pair of answers and set of texts for the framing battery."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mechkit.errors import InputError
from mechkit.inputs._messages import line_at, refusal
from mechkit.inputs.text import normalise, read_text, unfence
from mechkit.inputs.triplets import Triplet, read_contrasts
from mechkit.paths import as_path, as_text

MAX_BEHAVIOUR_BYTES = 256 * 2**10

_KEYS = ("name", "prompt", "answers", "pairs", "reversed_prompt")


@dataclass(frozen=True)
class Behaviour:
    name: str
    prompt: str
    """Holds `{text}`. Fill it with `str.replace`, because other braces are plain text."""
    answers: tuple[str, str]
    """First the answer that a positive text should favour."""
    pairs: tuple[Triplet, ...]
    reversed_prompt: str | None = None


def read_behaviour(path: str | Path) -> Behaviour:
    """Read a TOML behaviour file and the pairs that it names."""
    file = _File(Path(path))
    for key in file.values:
        if key not in _KEYS:
            raise file.error(key, f"unknown key; use only {', '.join(_KEYS)}, outside any [table]")
    return Behaviour(
        name=file.text("name").strip() if "name" in file.values else as_text(file.path.stem),
        prompt=file.prompt("prompt"),
        answers=file.answers(),
        reversed_prompt=file.prompt("reversed_prompt") if "reversed_prompt" in file.values else None,
        pairs=file.pairs(),
    )


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = normalise(unfence(read_text(path, limit=MAX_BEHAVIOUR_BYTES)))
        try:
            self.values: dict[str, Any] = tomllib.loads(self.source)
        except RecursionError:
            raise refusal(path, "is nested too deeply; give plain keys and values") from None
        except ValueError as error:
            cure = 'write each setting as key = "text", with straight quotes and doubled backslashes'
            raise refusal(path, f"not valid TOML: {str(error)[:200]}; {cure}") from None

    def error(self, key: str, problem: str) -> InputError:
        # tomllib keeps no positions.
        found = re.search(
            rf"""^[ \t\["']*+{re.escape(key[:200])}[ \t"']*+[=.\]]""", self.source, re.MULTILINE
        )
        return refusal(
            self.path, problem, line=line_at(self.source, found.start()) if found else None, field=key
        )

    def text(self, key: str) -> str:
        if key not in self.values:
            raise self.error(key, f'is missing; add {key} = "..."')
        value = self.values[key]
        if not isinstance(value, str) or not value.strip():
            raise self.error(key, "is empty or not text; give a text in quotes")
        return value

    def prompt(self, key: str) -> str:
        if "{text}" not in self.text(key):
            raise self.error(key, "has no {text}; put {text} where each text goes")
        return self.text(key)

    def answers(self) -> tuple[str, str]:
        match self.values.get("answers"):
            case [str(first), str(second)] if len(first.split()) == len(second.split()) == 1:
                if first.strip().casefold() == second.strip().casefold():
                    raise self.error("answers", "both are the same word; give two different ones")
                return first.strip(), second.strip()
        raise self.error("answers", 'must be two single words; write, say, answers = ["Yes", "No"]')

    def pairs(self) -> tuple[Triplet, ...]:
        # A path typed on Windows should work wherever the file is run.
        path = self.path.parent / as_path(self.text("pairs").strip().replace("\\", "/"))
        try:
            path.stat()
        except (OSError, ValueError):
            raise self.error("pairs", f"cannot find {path}; give a path from this file's folder") from None
        return read_contrasts(path)
