"""The one shape of every input error: where, then what is wrong and what to do."""

from mechkit.errors import InputError
from mechkit.progress import printable

_SHOWN_CHARACTERS = 60


def refusal(source: object, problem: str, *, line: int | None = None, field: str | None = None) -> InputError:
    """An error that reads `SOURCE, line N, field 'F': PROBLEM`, on one line whatever the parts hold."""
    where = str(source)
    if line is not None:
        where += f", line {line}"
    if field is not None:
        where += f", field {quote(field)}"
    return InputError(printable(f"{where}: {problem}"))


def quote(value: str) -> str:
    """A user's value, short enough for a message."""
    return repr(value if len(value) <= _SHOWN_CHARACTERS else value[:_SHOWN_CHARACTERS] + "...")


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
