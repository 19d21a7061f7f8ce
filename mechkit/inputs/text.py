"""Bytes to text, and text to strict JSON."""

import codecs
import json
import math
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mechkit.inputs._messages import line_at, quote, refusal

MAX_FILE_BYTES = 128 * 2**20
MAX_JSON_DEPTH = 64

_SAVE_AS_UTF8 = "save the file as UTF-8"
_EXPORT = "export it as UTF-8 text, such as CSV or JSON"
_SIGNATURES = {
    b"PK\x03\x04": "a spreadsheet (.xlsx, .ods) or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document (.xls, .doc)",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich-text document",
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CONTROL = re.compile("[\x00-\x08\x0e-\x1b]")
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
# Nearly any bytes decode as Windows-1252. Other code pages show as what Western text does not hold: a run
# of accented letters, an accented capital inside a word, or a symbol between two letters.
_OTHER_CODE_PAGE = re.compile("[À-ÿ]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[a-z][‚ƒ„†‡ˆ‰‹˜¡¢£¤¥³¹][a-z]|[\x80-\x9f\ufffd]")


def read_text(path: str | Path, *, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a regular file of at most `limit` bytes, with no byte-order mark and LF line ends."""
    data = _read_bytes(path, limit)
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise refusal(path, f"this is {kind}, not plain text; {_EXPORT}")
    # DOS tools end a file with Ctrl-Z.
    text = _decode(data, path).lstrip("\ufeff").removesuffix("\x1a")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if control := CONTROL.search(text):
        problem = (
            f"holds the control character {control[0]!r}; delete it or, if the file is binary, {_EXPORT}"
        )
        raise refusal(path, problem, line=line_at(text, control.start()))
    return text


def unfence(text: str) -> str:
    """Blank out a Markdown code fence around the whole text, keeping the line numbers."""
    opening = re.match(r"(\s*+)```\w*+ *+(?=\n)", text)
    if opening and text.rstrip().endswith("\n```"):
        return opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    return text


def normalise(text: str) -> str:
    """Compose accents and make no-break spaces plain.

    Neither difference can be seen, but each changes the tokens, and an answer that has one never matches.
    """
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        # Checked before opening, because opening a pipe blocks.
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise refusal(path, f"this is {kind}; give the path of a regular file")
        if status.st_size > limit:
            raise refusal(
                path, f"has {status.st_size:,} bytes and the limit is {limit:,}; use a smaller file"
            )
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise refusal(path, "no such file; check the path") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise refusal(path, f"cannot be read ({reason}); check the path and its permissions") from None


def _decode(data: bytes, path: str | Path) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    encoding = encoding or _unmarked_utf16(data)
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding or "utf-8", "replace")
        line = line_at(before, len(before))
    if b"\0" in data and not encoding:
        raise refusal(path, f"this is binary, not text; {_EXPORT}")
    if encoding:
        raise refusal(path, f"is not valid {encoding.upper()} text; {_SAVE_AS_UTF8}", line=line)
    if _UTF8_SEQUENCE.search(data):
        raise refusal(path, f"is partly UTF-8 and partly another encoding; {_SAVE_AS_UTF8}", line=line)
    text = data.decode("cp1252", "replace")
    if odd := _OTHER_CODE_PAGE.search(text):
        problem = (
            f"the encoding is neither UTF-8 nor, by the look of {odd[0]!r}, Windows-1252; {_SAVE_AS_UTF8}"
        )
        raise refusal(path, problem, line=line_at(text, odd.start()))
    return text


def _unmarked_utf16(data: bytes) -> str | None:
    """Every format here has ASCII names and separators, whose zero bytes fall on one side in UTF-16."""
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) <= max(2 * min(even, odd), 1):
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    # A few stray zeros in an 8-bit file are not UTF-16: ask for a word of ASCII.
    return encoding if re.search("[ -~]{2}", head.decode(encoding, "replace")) else None


def parse_json(text: str, source: str | Path) -> Any:
    """Strict JSON: no repeated keys, no NaN or infinity, bounded nesting. `source` names it in errors."""
    with json_errors(source):
        return check_depth(json_decoder().decode(text))


class _NotStrict(Exception):
    """Well-formed to the standard library, but refused here."""


def json_decoder(*, numbers_as_text: bool = False) -> json.JSONDecoder:
    """The strict decoder. Use it inside `json_errors`, and pass what it returns through `check_depth`."""
    return json.JSONDecoder(
        object_pairs_hook=_object,
        parse_constant=_finite,
        parse_float=str if numbers_as_text else _finite,
        parse_int=str if numbers_as_text else None,
    )


@contextmanager
def json_errors(source: str | Path, line: int | None = None) -> Iterator[None]:
    """Turn every failure of decoding into an `InputError`; `line` serves where the decoder gives none."""
    try:
        yield
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}); fix the syntax"
        raise refusal(source, problem, line=error.lineno) from None
    except RecursionError:
        raise refusal(source, f"JSON is nested over {MAX_JSON_DEPTH} deep; flatten it", line=line) from None
    except _NotStrict as error:
        raise refusal(source, str(error), line=line) from None
    except ValueError:
        raise refusal(source, "a number has too many digits; shorten or quote it", line=line) from None


def check_depth(value: Any) -> Any:
    """Return `value` if its nesting is within the limit, so that callers may recurse over it."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise RecursionError


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise _NotStrict(f"the key {quote(key)} appears twice in one object; keep one")
        result[key] = value
    return result


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise _NotStrict(f"{quote(literal)} is not a finite number; write null, or put it in quotes")
    return number
