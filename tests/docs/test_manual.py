"""The manual is short and current. `make docs` checks its links."""

import re

import pytest

from tests.docs import reference
from tests.families.table import MARK
from tests.harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def hand_written(page):
    text = page.read_text("utf-8")
    return "" if text.startswith(reference.GENERATED) else text.partition(MARK)[0]


def test_the_hand_written_pages_are_under_18000_words():
    words = {page.name: len(hand_written(page).split()) for page in PAGES}
    assert sum(words.values()) < 18_000, words


def table_rows(page):
    """Of its first table, with the header."""
    lines = re.search(r"(?m)(^\|.*\n)+", page.read_text("utf-8"))[0].splitlines()
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines[:1] + lines[2:]]


def test_the_findings_give_the_standings_of_the_reports():
    (_, *columns), *rows = table_rows(ROOT / "docs/findings.md")
    vitals = table_rows(ROOT / "reports/vitals/claims.md")
    for number, column in enumerate(columns):
        name, link = re.match(r"\[(.*?)\]\((.*?)\)", column).groups()
        reported = table_rows(ROOT / "docs" / link) + vitals
        own = [row for row in reported if row[1].startswith((name, "all checkpoints"))]
        for thesis, *cells in rows:
            given = set(filter(None, cells[number].replace("*", "").split("; ")))
            assert given == {row[2] for row in own if row[0] == f"{thesis}."}, (thesis, name)


def test_only_the_reference_is_left_out_of_that_count():
    assert {page.name for page in PAGES if not hand_written(page)} == set(reference.PAGES)


@pytest.mark.parametrize("name", ["api.md", "options.md"])  # `mechkit list` has the test of the claims' page.
def test_the_reference_is_current(name):
    is_current = (ROOT / "docs" / name).read_text("utf-8") == reference.PAGES[name]()
    assert is_current, "run: python -m tests.docs.reference"


def test_the_reference_has_every_promised_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    for line in (ROOT / "tests/promises.txt").read_text("utf-8").splitlines():
        kind, name, *_ = line.replace("(", " ").split()
        is_for_others = name.startswith(
            ("cli.", "AuditCallback.on_")
        )  # The shell and the Trainer call these.
        if kind in ("class", "function", "method", "property", "name") and not is_for_others:
            assert f"{name.rpartition('.')[2]}`" in page, line
