import os
import time

import pytest
import torch
from safetensors.torch import save_file

from mechkit.store.files import write_atomically
from mechkit.store.store import Store
from mechkit.store.upkeep import DAY, entries, prune


@pytest.fixture
def cache(tmp_path):
    """Entries of one size, named after their idle days."""
    for days in (1, 5, 9):
        Store(tmp_path).record(f"model/step/{days}", int, int)
        os.utime(tmp_path / f"entries/model/step/{days}.json", (time.time() - days * DAY,) * 2)
    return tmp_path


def names(found):
    return [entry.path.stem for entry in found]


def test_pruning_by_age_spares_what_was_read_since(cache):
    Store(cache).record("model/step/9", int, int)
    assert names(prune(cache, idle_days=3)) == ["5"]
    assert names(entries(cache)) == ["1", "9"]
    assert not list(cache.rglob("5.*"))


def test_pruning_by_size_removes_the_least_recently_used(cache):
    assert names(prune(cache, max_bytes=entries(cache)[0].size)) == ["9", "5"]
    assert prune(cache) == []


def test_pruning_removes_killed_writes_and_no_foreign_file(cache):
    step, weights = cache / "entries/model/step", {"x": torch.ones(2)}
    Store(cache).tensors("model/step/tensors", lambda: weights, torch.device("cpu"), 0)
    texts = ["notes.txt", "diary.json", f"{'a' * 64}.json", "film.partial", "text.safetensors"]
    foreign = [cache / "notes.json", *(step / name for name in texts)]
    for path in [*foreign, step / f".{'a' * 32}.partial"]:
        path.write_text('{"checksum": "mine", "value": 1}')
    foreign.append(step / "model.safetensors")
    save_file(weights, foreign[-1])
    (step / "folder.json").mkdir()
    prune(cache, max_bytes=0)
    assert {path for path in cache.rglob("*") if path.is_file()} == set(foreign)


def test_an_interrupted_write_leaves_the_old_content(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", lambda descriptor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
