"""The data release of "Decoded but Unused": its layout, and fetching it once."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from mechkit.errors import InputError
from mechkit.inputs._messages import refusal
from mechkit.inputs.table import MAX_TABLE_BYTES, Columns, read_table, require_unique
from mechkit.inputs.triplets import (
    MIN_TRIPLETS,
    TRIPLET_COLUMNS,
    FramingData,
    Triplet,
    check_rows,
    read_triplets,
    triplet_from,
)
from mechkit.paths import as_text

COMMIT = "718b65bf7c66e78528d61b78dc92f7ac6a07c1ed"
DEFAULT_URL = f"https://raw.githubusercontent.com/aiml-sdu/decoded-but-unused/{COMMIT}"
URL_VARIABLE = "MECHKIT_RELEASE_URL"
TIMEOUT_SECONDS = 30.0
LOCK_TIMEOUT_SECONDS = 600.0

_TESTBED = {
    "d0_aot/aot_framing_triplets.jsonl": "AoT-40",
    "d6_aot_extension/aot_framing_extension.jsonl": "AoT extension",
    "d7_got/got_framing_triplets.jsonl": "GoT",
}
_STYLE = "d1_style_controlled/aot_style_controlled.jsonl"
_ANONYMISED = "d2_anonymized/aot_anonymized.jsonl"
_LABELS = "annotations/inverted_triplets_n100.json"
_IDS = frozenset(f"{story}-{number:03}" for story in ("aot", "got") for number in range(1, 51))
_CURE = f"try again, set {URL_VARIABLE} to a mirror, or give a copy with --claims-triplets=PATH"


def read_framing_data(path: str | Path) -> FramingData:
    """A file of triplets, or a folder that is a copy of the release (its root or its `data/`)."""
    path = Path(path)
    # Unlike `Path.is_dir`, this never raises, so the file reader gets to explain a bad path.
    if not os.path.isdir(path):  # noqa: PTH112
        return FramingData(as_text(path.name), read_triplets(path))
    try:
        return _read_release(path / "data" if (path / "data").is_dir() else path)
    except OSError as error:
        raise refusal(path, f"cannot be read ({error.strerror}); check its permissions") from None


def _read_release(data: Path) -> FramingData:
    for name in _TESTBED:
        if not (data / name).exists():
            problem = f"has no {name}; give a whole copy of the authors' release, or a file of triplets"
            raise refusal(data, problem)
    rows = [
        (row, subset) for name, subset in _TESTBED.items() for row in read_table(data / name, TRIPLET_COLUMNS)
    ]
    check_rows([row for row, _ in rows], data, MIN_TRIPLETS)
    labels = _read_labels(data / _LABELS)
    triplets = tuple(
        replace(triplet_from(row), subset=subset, perpetrator=labels.get(row.text("id")))
        for row, subset in rows
    )
    return FramingData(
        "authors",
        triplets,
        style=_read_control(data / _STYLE),
        anonymised=_read_control(data / _ANONYMISED),
        is_authors={triplet.id for triplet in triplets} == _IDS,
    )


def _read_control(path: Path) -> tuple[Triplet, ...]:
    return read_triplets(path) if path.exists() else ()


def _read_labels(path: Path) -> dict[str, bool]:
    rows = read_table(path, Columns(("id", "category"))) if path.exists() else ()
    require_unique(rows, "id")
    return {row.text("id"): row.text("category").upper() == "A" for row in rows}


def download_release(cache_dir: Path) -> Path:
    """The folder of the pinned release inside the cache, downloaded first unless a sound copy is there."""
    target = cache_dir / "releases" / COMMIT
    if _is_sound(target):
        return target

    from filelock import FileLock, Timeout

    # One fixed name, used only under the lock, so that a killed run's leftovers go with the next run.
    staging = target.with_suffix(".partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock"), timeout=LOCK_TIMEOUT_SECONDS):
            if _is_sound(target):
                return target
            shutil.rmtree(staging, ignore_errors=True)
            try:
                _download_into(staging)
                shutil.rmtree(target, ignore_errors=True)
                staging.rename(target)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except Timeout:
        raise refusal(target, "another run is still downloading this; wait for it or stop it") from None
    except OSError as error:
        problem = f"cannot be written ({error.strerror}); choose another folder with --claims-cache=DIR"
        raise refusal(target, problem) from None
    return target


def _is_sound(folder: Path) -> bool:
    try:
        return read_framing_data(folder).is_authors
    except InputError:
        return False


def _download_into(folder: Path) -> None:
    base = _base_url()
    for name in (*_TESTBED, _STYLE, _ANONYMISED, _LABELS):
        content = _fetch(f"{base}/data/{name}", optional=name not in _TESTBED)
        if content is not None:
            path = folder / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    try:
        is_authors = read_framing_data(folder).is_authors
    except InputError as error:
        fault = str(error).replace(f"{folder}{os.sep}", "").partition(";")[0]
        raise refusal(base, f"did not serve the authors' release ({fault}); {_CURE}") from None
    if not is_authors:
        raise refusal(base, f"did not serve the {len(_IDS)} triplets of the authors' release; {_CURE}")


def _base_url() -> str:
    url = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or DEFAULT_URL
    try:
        parts = urlsplit(url)
        usable = (
            parts.scheme in ("http", "https") and parts.hostname and not ("@" in parts.netloc or parts.query)
        )
    except ValueError:
        usable = False
    if not usable:
        # The value is not repeated, because it may hold a password.
        raise refusal(URL_VARIABLE, "set it to an http:// or https:// address with no user name or query")
    return url


def _fetch(url: str, *, optional: bool) -> bytes | None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import build_opener

    # The socket's timeout covers one read; the deadline also stops a server that trickles.
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        with build_opener().open(url, timeout=TIMEOUT_SECONDS) as response:
            content = bytearray()
            while chunk := response.read1(2**16):
                content += chunk
                if len(content) > MAX_TABLE_BYTES:
                    raise OSError(f"larger than {MAX_TABLE_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if response.length:
                raise OSError("the connection closed early")
            return bytes(content)
    except HTTPError as error:
        error.close()
        if optional and error.code == 404:
            return None
        reason = f"HTTP {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        reason = str(getattr(error, "reason", error))
    raise refusal(url, f"cannot be downloaded ({reason}); {_CURE}")
