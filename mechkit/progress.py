"""Progress bars and notices. Silent until the plugin hands over a stream that pytest does not capture."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import TextIO, TypeVar

from tqdm import tqdm

from mechkit.paths import as_text

__all__ = ["notice", "track"]

T = TypeVar("T")

_stream: TextIO | None = None
_waiting: list[str] = []


def show_on(stream: TextIO | None) -> None:
    global _stream
    _stream = stream
    while _waiting:
        notice(_waiting.pop(0))


def printable(text: str) -> str:
    """Newlines and escape codes in a user's text are shown, not obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in as_text(text))


def notice(message: str) -> None:
    """One line for the user, at once."""
    if _stream is not None:
        tqdm.write(f"\n{printable(message)}", file=_stream)
        _stream.flush()


def announce(message: str) -> None:
    """A notice that waits for the stream, if there is none yet."""
    _waiting.append(message)
    if _stream is not None:
        show_on(_stream)


def uncaptured() -> contextlib.AbstractContextManager[object]:
    """Lets a library's own bars through, such as the hub's for a download."""
    return contextlib.redirect_stderr(_stream) if _stream and _stream.isatty() else contextlib.nullcontext()


def track(items: Sequence[T], label: str) -> Iterable[T]:
    """Iterate over `items` under a bar with the time left, once the loop has proved slow."""
    if _stream is None:
        return items
    live = _stream.isatty()
    # A log file cannot redraw a bar, so it gets a line now and then.
    return tqdm(
        items,
        desc=printable(label),
        file=_stream,
        leave=False,
        delay=2 if live else 30,
        mininterval=0.5 if live else 30,
        maxinterval=60,
        dynamic_ncols=live,
        bar_format="{desc}: {bar:20} {n}/{total}, {remaining} left" + ("" if live else "\n"),
        position=None if live else 0,
    )
