"""Telling the files that mechkit wrote from a user's, since it replaces only its own."""

import re
from pathlib import Path

from mechkit.errors import InputError
from mechkit.report.storage import PREVIOUS, REPORT, load_report

# How each begins in every release. One that was cut short is still ours.
_STORED = rb'\{"format": \d+,\r?\n"run": '
_MARKS = {
    REPORT: _STORED,
    PREVIOUS: _STORED,
    "claims.md": rb"(?s)# Claims report\r?\n.*\n(Claims: |\*\*)\d+ hold, \d+ fail",
    "claims.html": rb'(?s)\s*<!doctype html>.*<p class="quiet">mechkit claims report</p>',
}
_PLAN = {"plan.json": rb'(?s)\{.*"before_gates": .*"uncounted": '}


def report_files(folder: Path) -> list[Path]:
    return [folder / name for name in _MARKS]


def refuse_foreign_files(folder: Path, *, plan: bool = False) -> None:
    for name, mark in (_PLAN if plan else _MARKS).items():
        if _has_content(file := folder / name) and not re.match(mark, file.read_bytes()) and not _opens(file):
            raise InputError(
                f"{file} is no report of mechkit's, and would be replaced; "
                "move it, or name another folder with --claims-report"
            )


def refuse_foreign_baseline(file: Path) -> None:
    """One that is damaged is kept too, as it may hold rows that this run lacks."""
    if _has_content(file):
        try:
            load_report(file, table_files=False)
        except InputError as error:
            raise InputError(
                f"--claims-save replaces only a baseline, and {file.name} does not open as one; "
                f"name another file, or delete it ({error})"
            ) from None


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _opens(file: Path) -> bool:
    """As a report does that an editor has laid out anew."""
    try:
        return file.suffix == ".json" and bool(load_report(file, table_files=False))
    except InputError:
        return False
