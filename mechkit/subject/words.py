"""Where a word lies among a prompt's tokens."""

import bisect
import os
import re
from collections.abc import Callable

from mechkit.errors import InputError
from mechkit.models.tokens import Ids


def word_position(
    ids: Ids, word: str, occurrence: int | None, token: str, decode: Callable[[Ids], str], what: str
) -> int:
    """Of the word's `first` or `last` token. It works on decoded text, so the ids may come from anywhere."""
    text, word = decode(ids), word.strip()
    spans = [
        found.span()
        for found in re.finditer(re.escape(word), text)
        if not _joins(text[: found.start()][-1:], word[0]) and not _joins(word[-1], text[found.end() :][:1])
    ]
    if not spans:
        raise InputError(f"{what} does not hold {word!r} as a whole word; it ends {text[-60:]!r}")
    if (len(spans) > 1) if occurrence is None else not -len(spans) <= occurrence < len(spans):
        times = "once" if len(spans) == 1 else f"{len(spans)} times"
        raise InputError(
            f"{what} holds {word!r} {times}; choose with occurrence=0 for the first, or -1 for the last"
        )
    start, end = spans[occurrence or 0]

    def covered(count: int) -> int:
        """How many characters so many tokens spell out. One that they have only begun counts half."""
        part = decode(ids[:count])
        whole = len(os.path.commonprefix([part, text]))  # noqa: RUF071 (These are no paths.)
        return 2 * whole + (part[whole : whole + 1] == "\N{REPLACEMENT CHARACTER}")

    return (
        bisect.bisect_left(range(len(ids) + 1), 2 * start + 1 if token == "first" else 2 * end, key=covered)
        - 1
    )


def _joins(before: str, after: str) -> bool:
    """Whether two characters are of one word. Scripts without letter case may have no spaces either."""
    return all(c.isdigit() or c.lower() != c.upper() for c in (before, after))
