"""Steering tasks: word pairs, prompt templates, and how an answer is matched."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from mechkit.errors import InputError
from mechkit.inputs._messages import quote, refusal
from mechkit.inputs.table import Columns, Row, read_table, require_unique
from mechkit.inputs.text import normalise, parse_json

MIN_PAIRS = 10
DEFAULT_NEW_TOKENS = 5
MAX_NEW_TOKENS = 1000

_PAIRS = Columns(("task", "input", "output"), ("alternatives",), aliases=(("alternative", "alternatives"),))
_TEMPLATES = Columns(("task", "id", "style", "template"))
_SETTINGS = Columns(("task", "match", "max_new_tokens"))
_CASE_SENSITIVE = {"substring": False, "case_sensitive_substring": True}
_TABLE_SUFFIXES = r"(\.(csv|tsv|jsonl?|txt))*"


@dataclass(frozen=True)
class Pair:
    input: str
    output: str
    alternatives: tuple[str, ...] = ()

    @property
    def answers(self) -> tuple[str, ...]:
        """Every accepted answer, the output first."""
        return (self.output, *self.alternatives)


@dataclass(frozen=True)
class Template:
    id: str
    style: str
    text: str

    def fill(self, word: str) -> str:
        """The prompt for `word`. Braces other than `{X}`, and any in the word, stay as typed."""
        return self.text.replace("{X}", word)


@dataclass(frozen=True)
class Task:
    name: str
    pairs: tuple[Pair, ...]
    templates: tuple[Template, ...]
    max_new_tokens: int
    case_sensitive: bool
    probe_pairs: tuple[Pair, ...] = ()
    """For the MLP probe, where `pairs` have too few answers for a top 10 to miss any."""


# Two of one style and one of another, so that transfer within and across styles can both be measured.
GENERIC_TEMPLATES = (
    Template("T1", "symbolic", "{X} ->"),
    Template("T2", "symbolic", "f({X}) ="),
    Template("T3", "formal", "Input: {X} Output:"),
)


def read_tasks(path: str | Path, *, known: Mapping[str, Task] = {}) -> tuple[Task, ...]:
    """The tasks of a file of pairs, or of a folder with `pairs.csv`, in order of first appearance.

    A task with no row in `tasks.csv` is matched like the task of the same name in `known`.
    """
    pairs_file, templates_file, settings_file = _find_files(Path(path))
    pairs = _by_task(read_table(pairs_file, _PAIRS))
    if not pairs:
        raise refusal(pairs_file, f"has no rows; give at least {MIN_PAIRS} pairs per task")
    templates = _by_task(_read_for(pairs, templates_file, _TEMPLATES))
    settings_rows = _read_for(pairs, settings_file, _SETTINGS)
    require_unique(settings_rows, "task")
    settings = {name: (task.max_new_tokens, task.case_sensitive) for name, task in known.items()}
    settings |= {row.text("task"): (_new_tokens(row), _case_sensitive(row)) for row in settings_rows}
    return tuple(
        Task(
            name,
            _pairs(name, rows),
            _templates(templates.get(name, [])),
            *settings.get(name, (DEFAULT_NEW_TOKENS, False)),
        )
        for name, rows in pairs.items()
    )


def _find_files(path: Path) -> tuple[Path, Path | None, Path | None]:
    # Unlike `Path.is_dir`, this never raises, so the file reader gets to explain a bad path.
    if not os.path.isdir(path):  # noqa: PTH112
        return path, None, None
    try:
        names = sorted(entry.name for entry in path.iterdir())
    except OSError as error:
        raise refusal(path, f"cannot be read ({error.strerror}); check its permissions") from None

    def find(usual: str) -> Path | None:
        # Templates saved as `Templates.csv` must not give way, unnoticed, to the generic ones.
        pattern = re.compile(Path(usual).stem + _TABLE_SUFFIXES, re.IGNORECASE)
        found = [usual] if usual in names else [name for name in names if pattern.fullmatch(name)]
        if len(found) > 1:
            raise refusal(path, f"holds both {found[0]} and {found[1]}; name the right one {usual}")
        return path / found[0] if found else None

    pairs = find("pairs.csv")
    if pairs is None:
        raise refusal(path, "has no pairs.csv; add one with the columns task, input, output")
    return pairs, find("templates.tsv"), find("tasks.csv")


def _by_task(rows: tuple[Row, ...]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.text("task"), []).append(row)
    return groups


def _read_for(tasks: Collection[str], path: Path | None, columns: Columns) -> tuple[Row, ...]:
    rows = read_table(path, columns) if path else ()
    for row in rows:
        if row.text("task") not in tasks:
            problem = f"unknown task {quote(row.text('task'))}; spell it as the pairs do, or delete the row"
            raise row.error("task", problem)
    return rows


def _pairs(name: str, rows: list[Row]) -> tuple[Pair, ...]:
    pairs = tuple(Pair(row.text("input"), row.text("output"), _alternatives(row)) for row in rows)
    require_unique(rows, "input")
    if len(pairs) < MIN_PAIRS:
        problem = f"too few pairs for {quote(name)}: {len(pairs)}, and at least {MIN_PAIRS} are needed"
        raise rows[0].error("task", f"{problem}; add more, or check the task's spelling")
    return pairs


def _alternatives(row: Row) -> tuple[str, ...]:
    items = row.raw("alternatives")
    if not isinstance(items, list):
        text = row.optional("alternatives") or ""
        items = text.split("|")
        if re.match(r"""\[\s*(["']|\]$)""", text):
            try:
                items = parse_json(text, row.source)
            except InputError:
                problem = f'{quote(text)} is not a JSON list; write a|b or ["a", "b"]'
                raise row.error("alternatives", problem) from None
    # An empty alternative would be a substring of every answer.
    words = dict.fromkeys(row.as_text("alternatives", item) for item in items)
    return tuple(word for word in words if word and word != row.text("output"))


def _templates(rows: list[Row]) -> tuple[Template, ...]:
    require_unique(rows, "id")
    for row in rows:
        if "{X}" not in row.text("template"):
            raise row.error("template", "has no {X}; put {X}, with a capital X, where the input goes")
    # A final line break is part of a prompt; a final space would split the answer's first token.
    templates = (
        Template(r.text("id"), r.text("style"), normalise(r.raw("template")).strip(" \t")) for r in rows
    )
    return tuple(templates) or GENERIC_TEMPLATES


def _new_tokens(row: Row) -> int:
    text = row.text("max_new_tokens")
    # Spreadsheets write 5 as 5.00 or 5E+00. Three decimals may be thousands, so those are refused.
    is_number = re.fullmatch(r"\+?\d+([.,]\d{1,2})?([eE]\+?\d+)?", text)
    number = float(text.replace(",", ".")) if is_number else 0.0
    if not (number.is_integer() and 1 <= number <= MAX_NEW_TOKENS):
        problem = f"cannot use {quote(text)}; give a whole number from 1 to {MAX_NEW_TOKENS}"
        raise row.error("max_new_tokens", problem)
    return int(number)


def _case_sensitive(row: Row) -> bool:
    text = row.text("match")
    rule = re.sub(r"[\s-]+", "_", text.lower())
    if rule not in _CASE_SENSITIVE:
        raise row.error("match", f"unknown rule {quote(text)}; write {' or '.join(_CASE_SENSITIVE)}")
    return _CASE_SENSITIVE[rule]
