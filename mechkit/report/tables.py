"""Gathering tidy tables from many measurements and subjects."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mechkit.errors import InputError
from mechkit.verdicts.records import Rows


def as_rows(tables: Any, step: str, subject: str) -> dict[str, Rows]:
    """The `tables()` of a record of `subject`, whose rows are dicts or flat dataclasses of plain values."""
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
    for name, rows in found.items():
        if others := [each for each in {name}.union(*rows) if not isinstance(each, str)]:
            raise InputError(f"{step} names a table or a column {others[0]!r}; name it with text")
        if any(row.get("subject", subject) != subject for row in rows):
            raise InputError(
                f"{step} gives the table {name} a column `subject`, which names the checkpoint; rename it"
            )
    return found


class TableSet:
    """Steps that name the same table for one subject give more columns of the same rows."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Rows]] = {}
        self._steps: dict[tuple[str, str, frozenset[str]], str] = {}

    def add(self, subject: str, tables: Mapping[str, Rows], step: str = "") -> None:
        """Refuses rows that would take the place of others."""
        for name, rows in tables.items():
            first = self._steps.setdefault((name, subject, frozenset(rows[0])), step) if rows else step
            known = self._rows.get(name, {}).get(subject, rows)
            if first != step:
                raise _clash(name, f"{first} and {step} both give its columns")
            if len(known) != len(rows):
                raise _clash(name, f"two steps give it {len(known)} and {len(rows)} rows for {subject}")
            for ours, theirs in zip(known, rows, strict=True):
                if differing := [
                    column for column in theirs if ours.get(column, theirs[column]) != theirs[column]
                ]:
                    raise _clash(name, f"two steps disagree on its column {differing[0]} for {subject}")
            self._update(name, subject, rows)

    def add_all(self, tables: Mapping[str, Rows]) -> None:
        """Add a report's tables. A checkpoint that two reports have measured keeps the later values."""
        for name, rows in tables.items():
            for subject in dict.fromkeys(str(row.get("subject")) for row in rows):
                self._update(name, subject, [row for row in rows if str(row.get("subject")) == subject])

    def _update(self, name: str, subject: str, rows: Rows) -> None:
        known = self._rows.setdefault(name, {}).setdefault(subject, [{} for _ in rows])
        if len(known) != len(rows):
            raise InputError(f"two versions of the table {name} for {subject} have different rows")
        for ours, theirs in zip(known, rows, strict=True):
            ours.update(theirs)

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


def _clash(table: str, problem: str) -> InputError:
    return InputError(
        f"the table {table} would lose rows, as {problem}; give each step its own table, or join the steps"
    )
