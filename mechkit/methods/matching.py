"""Whether a generated text holds an answer."""

import re
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Expected:
    answers: tuple[str, ...]
    case_sensitive: bool = False
    whole_word: bool = False

    def found_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def settled_by(self, text: str) -> bool:
        """Whether every continuation of `text` holds an answer too."""
        if not self.whole_word:
            return self.found_in(text)
        # More text may lengthen the last word, or complete a character that is still undecodable.
        complete = text.rstrip("\ufffd")
        return any(match.end() < len(complete) for match in self._pattern.finditer(complete))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        either = "|".join(map(re.escape, self.answers))
        pattern = rf"(?<!\w)(?:{either})(?!\w)" if self.whole_word else either
        return re.compile(pattern, 0 if self.case_sensitive else re.IGNORECASE)
