"""Notices, and one progress line. Silent until the plugin hands over a stream that is not captured."""

import contextlib
import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO, TypeVar

from mechkit.paths import as_text

__all__ = ["notice", "track"]

T = TypeVar("T")


@dataclass(eq=False)
class Loop:
    label: str
    total: int
    started: float
    done: int = 0


LOOPS: list[Loop] = []
"""Those under way, the outermost first."""

_stream: TextIO | None = None
_waiting: list[str] = []
_line = ""
_is_lent = _is_alone = False
_drawing = threading.RLock()


def show_on(stream: TextIO | None, *, alone: bool = False) -> None:
    """Unless it is `alone`, pytest may be in the middle of a line of its own."""
    global _stream, _is_alone
    draw("")
    _stream, _is_alone = stream, alone
    while _waiting:
        notice(_waiting.pop(0))


def is_live() -> bool:
    """Whether a line can be drawn over, which in a log it cannot."""
    return _stream is not None and _is_alone and _stream.isatty()


def printable(text: str) -> str:
    """Newlines and escape codes in a user's text are shown, not obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in as_text(text))


def wrapped(text: str, width: int, indent: str = "") -> str:
    """Ids, paths and options are not split, so that they can be copied, and nor are intervals."""
    glued = re.sub(r"(\[[^ ,]+,) ([^ ,]+\])", "\\1\0\\2", printable(text))
    wrapper = textwrap.TextWrapper(
        width, indent, f"{indent}  ", break_on_hyphens=False, break_long_words=False
    )
    return wrapper.fill(glued).replace("\0", " ")


def notice(message: str) -> None:
    """A message for the user, at once."""
    with _drawing:
        if _stream is not None:
            line = _line
            draw("")
            text = wrapped(message, shutil.get_terminal_size().columns)
            print(text if _is_alone else f"\n{text}", file=_stream, flush=True)
            draw(line)


def announce(message: str) -> None:
    """A notice that waits for the stream, if there is none yet."""
    _waiting.append(message)
    if _stream is not None:
        show_on(_stream, alone=_is_alone)


def draw(line: str) -> None:
    """In place of the progress line, on a terminal."""
    global _line
    with _drawing:
        if (line or _line) and is_live() and not _is_lent:
            line = printable(line)[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{len(_line)}}\r", end="", file=_stream, flush=True)
            _line = line


@contextlib.contextmanager
def uncaptured() -> Iterator[None]:
    """Lends a terminal to a library's own bars, such as the hub's for a download."""
    global _is_lent
    with _drawing:
        draw("")
        _is_lent = True
    try:
        with contextlib.redirect_stderr(_stream if _stream and _stream.isatty() else sys.stderr):
            yield
    finally:
        _is_lent = False


def track(items: Sequence[T], label: str) -> Iterable[T]:
    """Iterate over `items`. The progress line shows `label`, and takes the loop's pace into account."""
    LOOPS.append(loop := Loop(label, len(items), time.monotonic()))
    try:
        for item in items:
            yield item
            loop.done += 1
    finally:
        LOOPS.remove(loop)
