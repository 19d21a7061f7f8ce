"""Gathering tidy tables from many measurements and subjects."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mechkit.errors import InputError
from mechkit.verdicts.records import Rows


def as_rows(tables: Any, step: str) -> dict[str, Rows]:
    """A record's `tables()`, whose rows are dicts or flat dataclasses of plain values."""
    try:
        found = {
            name: [dict(row if isinstance(row, dict) else vars(row)) for row in tables[name]]
            for name in tables
        }
        json.dumps(found, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the tables of {step} must map names to rows of finite, plain values ({error})"
        ) from None
    return found


class TableSet:
    """Measurements of one subject that name the same table give more columns of the same rows."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Rows]] = {}

    def add(self, subject: str, tables: Mapping[str, Rows]) -> None:
        for name, rows in tables.items():
            known = self._rows.setdefault(name, {}).setdefault(subject, [{} for _ in rows])
            if len(known) != len(rows):
                raise InputError(f"two versions of the table {name} for {subject} have different rows")
            for ours, theirs in zip(known, rows, strict=True):
                ours.update(theirs)

    def add_all(self, tables: Mapping[str, Rows]) -> None:
        """Add tables whose rows name their subject."""
        for name, rows in tables.items():
            for subject in dict.fromkeys(str(row.get("subject")) for row in rows):
                self.add(subject, {name: [row for row in rows if str(row.get("subject")) == subject]})

    def tidy(self, subjects: Sequence[str]) -> dict[str, Rows]:
        """In one order, whatever the order of arrival."""
        rank = {subject: number for number, subject in enumerate(subjects)}
        return {
            name: [
                {"subject": subject, **dict(sorted(row.items()))}
                for subject in sorted(by_subject, key=lambda s: (rank.get(s, len(rank)), s))
                for row in by_subject[subject]
            ]
            for name, by_subject in sorted(self._rows.items())
        }
