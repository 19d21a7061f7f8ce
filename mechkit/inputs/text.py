"""Bytes to text, and text to strict JSON."""

import gzip
import io
import json
import math
import re
import stat
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mechkit.inputs._messages import line_at, quote, refusal
from mechkit.progress import announce

MAX_FILE_BYTES = 128 * 2**20
MAX_JSON_DEPTH = 64

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# One Latin page only, as no library tells those apart in a short file.
_CODE_PAGES = {
    "cp1252": "Windows-1252",
    "cp1251": "Windows-1251 (Cyrillic)",
    "koi8-r": "KOI8-R (Cyrillic)",
    "cp1253": "Windows-1253 (Greek)",
    "iso8859-7": "ISO 8859-7 (Greek)",
    "gb18030": "GB 18030 (Chinese)",
    "big5hkscs": "Big5 (Chinese)",
    "cp932": "Shift JIS (Japanese)",
    "euc_jis_2004": "EUC-JP (Japanese)",
    "cp949": "code page 949 (Korean)",
}
_GZIP = b"\x1f\x8b"
_EXPORT = "save or export it as UTF-8 text, such as CSV or JSON"
CONTROL = re.compile("[\x00-\x08\x0e-\x1b]")


def read_text(path: str | Path, *, limit: int = MAX_FILE_BYTES) -> str:
    """A file's text, gzipped or not, of at most `limit` bytes, with no byte-order mark and LF line ends."""
    return text_of(read_bytes(path, limit), path)


def read_bytes(path: str | Path, limit: int) -> bytes:
    """A gzipped file is unpacked, and `limit` holds for its content too."""
    if not (data := _read_file(path, limit)).startswith(_GZIP):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise refusal(path, f"cannot be unpacked ({error}); check that the file is complete") from None
    if len(data) > limit:
        raise refusal(path, f"unpacks to more than {limit:,} bytes; use a smaller file")
    return data


def text_of(data: bytes, path: str | Path) -> str:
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


def _read_file(path: str | Path, limit: int) -> bytes:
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
    # Imported here, so that a pytest run that reads no file does not pay for it.
    import chardet

    known = (*_UNICODE, *_CODE_PAGES)
    found = chardet.detect(data, max_bytes=MAX_FILE_BYTES, include_encodings=known, compat_names=False)
    if encoding := found["encoding"]:
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            if page := _CODE_PAGES.get(encoding):
                # Most bytes are valid in each, so a file in another page, or a mixed one, ends up here too.
                announce(f"{path}: read as {page}; if it is anything else, save it as UTF-8")
            return text
    problem = "is binary (such as .xlsx), cut short or in an unknown encoding, or holds control characters"
    raise refusal(path, f"{problem}; {_EXPORT}")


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
