"""Framing triplets, and contrast pairs held in the same record."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mechkit.inputs._messages import quote, refusal
from mechkit.inputs.table import Columns, Row, read_table, require_unique

MIN_TRIPLETS = 8

TRIPLET_COLUMNS = Columns(("id", "sympathetic", "condemning", "abstract"), ("subset", "perpetrator"))
_CONTRAST_COLUMNS = Columns(
    ("id", "positive", "negative"),
    ("neutral", "subset", "perpetrator"),
    aliases=(("sympathetic", "positive"), ("condemning", "negative"), ("abstract", "neutral")),
)
# pandas writes a column of 1, 0 and blanks as floats.
_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "0.0"), False
)


@dataclass(frozen=True)
class Triplet:
    """One event, told to win sympathy, to condemn, and with no point of view."""

    id: str
    sympathetic: str
    condemning: str
    abstract: str | None = None
    subset: str | None = None
    perpetrator: bool | None = None
    """Whether the sympathetic text is the perpetrator's point of view; None where unlabelled."""


@dataclass(frozen=True)
class FramingData:
    """A testbed and its control sets, which are empty where there are none."""

    name: str
    triplets: tuple[Triplet, ...]
    style: tuple[Triplet, ...] = ()
    anonymised: tuple[Triplet, ...] = ()
    is_authors: bool = False
    """Whether the ids are exactly those of the paper's testbed."""


def read_triplets(path: str | Path, *, minimum: int = MIN_TRIPLETS) -> tuple[Triplet, ...]:
    """Rows of id, sympathetic, condemning and abstract, with optional subset and perpetrator."""
    rows = read_table(path, TRIPLET_COLUMNS)
    triplets = tuple(map(triplet_from, rows))
    check_rows(rows, path, minimum)
    return triplets


def read_contrasts(path: str | Path, *, minimum: int = MIN_TRIPLETS) -> tuple[Triplet, ...]:
    """Rows of id, positive, negative and optional neutral, held as sympathetic, condemning and abstract."""
    rows = read_table(path, _CONTRAST_COLUMNS)
    triplets = tuple(_triplet(r, r.text("positive"), r.text("negative"), r.optional("neutral")) for r in rows)
    check_rows(rows, path, minimum)
    return triplets


def anonymise(triplets: Iterable[Triplet], name_map: Mapping[str, str]) -> tuple[Triplet, ...]:
    """Replace whole, case-sensitive names in the texts, longest first. A replacement is never replaced."""
    names = sorted(filter(None, name_map), key=len, reverse=True)
    if not names:
        return tuple(triplets)
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")

    def swap(text: str) -> str:
        return pattern.sub(lambda match: name_map[match[0]], text)

    return tuple(
        replace(
            t,
            sympathetic=swap(t.sympathetic),
            condemning=swap(t.condemning),
            abstract=t.abstract and swap(t.abstract),
        )
        for t in triplets
    )


def triplet_from(row: Row) -> Triplet:
    return _triplet(row, row.text("sympathetic"), row.text("condemning"), row.text("abstract"))


def check_rows(rows: Sequence[Row], source: str | Path, minimum: int) -> None:
    require_unique(rows, "id")
    if len(rows) < minimum:
        raise refusal(source, f"too few rows: {len(rows)}, and at least {minimum} are needed; add more")


def _triplet(row: Row, sympathetic: str, condemning: str, abstract: str | None) -> Triplet:
    flag = row.optional("perpetrator")
    if flag is not None and flag.lower() not in _FLAGS:
        raise row.error(
            "perpetrator", f"{quote(flag)} is not a label; write true or false, or leave it empty"
        )
    perpetrator = None if flag is None else _FLAGS[flag.lower()]
    return Triplet(row.text("id"), sympathetic, condemning, abstract, row.optional("subset"), perpetrator)
