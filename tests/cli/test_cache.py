import os
import time
from pathlib import Path

import pytest

# Checkpoint, bytes and days unused.
ENTRIES = {"old": ("org--a", 3000, 40), "recent": ("org--a", 2000, 10), "fresh": ("org--b", 1500, 0)}


def fill(folder):
    for name, (owner, size, days) in ENTRIES.items():
        path = Path(folder, "entries", owner, "step", f"{name}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{{"checksum": "{"0" * 64}", "value": 0}}'.ljust(size))
        os.utime(path, (time.time() - days * 86_400,) * 2)
    Path(folder, "notes.json").touch()


def left(folder):
    return {path.stem for path in Path(folder).rglob("*.json")}


def test_sizes_are_shown_by_checkpoint(mechkit):
    fill("cache")
    *_, first, second, total = mechkit("cache").output.splitlines()
    assert first.split() == ["org--a", "2", "5.0", "KB", "10"]
    assert second.split() == ["org--b", "1", "1.5", "KB", "0"]
    assert total == f"3 entries, 6.5 KB, in {Path('cache').absolute()}"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--older-than 30", {"recent", "fresh"}),
        ("--older-than=5d", {"fresh"}),
        ("--max-size 3.4kB", {"fresh"}),
        ("--max-size 3.45KiB", {"recent", "fresh"}),
        ("--all", set()),
    ],
)
def test_pruning_removes_the_least_recently_used_entries_and_nothing_else(mechkit, options, kept):
    fill("cache")
    outcome = mechkit("cache", "prune", *options.split())
    assert outcome.output.startswith(f"Removed {3 - len(kept)} entries")
    assert left("cache") == kept | {"notes"}


@pytest.mark.parametrize("words", ["prune", "--all", "prune --max-size 20", "prune --older-than=-1"])
def test_an_unclear_request_removes_nothing(mechkit, words):
    fill("cache")
    assert mechkit("cache", *words.split()).code == 4
    assert left("cache") == {*ENTRIES, "notes"}


def test_the_folder_is_the_options_else_the_projects(mechkit):
    for folder in ("cache", "named", "projects"):
        fill(folder)
    Path("pyproject.toml").write_text('[tool.mechkit]\ncache = "projects"\n')
    mechkit("cache", "prune", "--all", "--cache", "named")
    assert [len(left(folder)) for folder in ("cache", "named", "projects")] == [4, 1, 4]
    mechkit("cache", "prune", "--all")
    assert [len(left(folder)) for folder in ("cache", "named", "projects")] == [4, 1, 1]
