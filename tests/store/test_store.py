import errno
import math
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch

from mechkit.store.store import CacheWarning, Store, default_folder
from mechkit.store.upkeep import entries

pytestmark = pytest.mark.filterwarnings("error::mechkit.store.store.CacheWarning")

CPU = torch.device("cpu")
NAME = "model/step/key"
# It says when it asks and when it computes, and computes until its input closes.
WORKER = """
import pathlib, sys
from mechkit.store.store import Store
def compute():
    print("computing", flush=True)
    sys.stdin.read()
    return sys.argv[2]
print("asking", flush=True)
print(Store(pathlib.Path(sys.argv[1])).record("model/step/key", str, compute))
"""


@dataclass(frozen=True)
class Record:
    values: tuple[float, ...]
    by_layer: dict[int, str]


RECORD = Record((1 / 3, 1e-300, math.inf), {10: "é", 2: "NA"})


def get_record(store, name=NAME):
    assert store.record(name, Record, lambda: RECORD) == RECORD


def get_tensors(store, name=NAME, budget=2**20):
    x = torch.arange(64.0)
    assert torch.equal(store.tensors(name, lambda: {"x": x}, CPU, budget)["x"], x)


@pytest.fixture(params=[get_record, get_tensors], ids=["record", "tensors"])
def get(request):
    return request.param


def computes(get, folder, name=NAME):
    store = Store(folder)
    get(store, name)
    return len(store.computed)


def flip_a_bit(content):
    at = content.index(b"0.333") + 2 if b"0.333" in content else len(content) - 5
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_an_entry_is_computed_once_across_runs(get, tmp_path):
    assert [computes(get, tmp_path), computes(get, tmp_path), computes(get, tmp_path, "a/b/c")] == [1, 0, 1]


def test_a_nan_survives_in_a_record(tmp_path):
    Store(tmp_path).record(NAME, list[float], lambda: [math.nan])
    assert math.isnan(Store(tmp_path).record(NAME, list[float], list)[0])


def test_views_shared_memory_and_any_dtype_survive(tmp_path):
    x = torch.arange(6.0).view(2, 3)
    values = {"a": x, "b": x, "c": x.T, "d": x[0, 1], "e": x.bfloat16(), "f": x > 2, "g": x[:0]}
    Store(tmp_path).tensors(NAME, lambda: values, CPU, 0)
    torch.testing.assert_close(Store(tmp_path).tensors(NAME, dict, CPU, 0), values, rtol=0, atol=0)


@pytest.mark.parametrize(
    "damage", [lambda c: c[:-9], lambda c: b"", flip_a_bit], ids=["truncated", "emptied", "bit flipped"]
)
def test_a_damaged_entry_is_recomputed_with_a_warning_and_repaired(get, tmp_path, damage):
    computes(get, tmp_path)
    (entry,) = entries(tmp_path)
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    with pytest.warns(CacheWarning, match="recomputing the damaged"):
        assert computes(get, tmp_path) == 1
    assert computes(get, tmp_path) == 0


def test_an_entry_copied_under_another_key_is_not_read(get, tmp_path):
    computes(get, tmp_path)
    (entry,) = entries(tmp_path)
    entry.path.with_stem("other").write_bytes(entry.path.read_bytes())
    with pytest.warns(CacheWarning, match="wrong checksum"):
        assert computes(get, tmp_path, "model/step/other") == 1


def test_a_full_disk_warns_once_and_leaves_nothing_behind(get, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    store = Store(tmp_path)
    with pytest.warns(CacheWarning, match="No space left"):
        get(store)
    get(store, "a/b/c")
    assert entries(tmp_path) == []


def test_a_folder_that_cannot_be_made_costs_no_result(get, tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    with pytest.warns(CacheWarning, match="cannot write to the cache"):
        assert computes(get, tmp_path / "file" / "cache") == 1


def test_a_failed_computation_stores_nothing_and_frees_the_lock(tmp_path):
    with pytest.raises(FileNotFoundError):
        Store(tmp_path).record(NAME, Record, (tmp_path / "absent").read_text)
    assert computes(get_record, tmp_path) == 1


def test_a_record_may_be_computed_from_tensors_of_the_same_name(tmp_path):
    store = Store(tmp_path)
    assert store.record(NAME, int, lambda: get_tensors(store) or 7) == 7


def worker(folder, value):
    command = [sys.executable, "-c", WORKER, folder, value]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "asking\n"
    return process


@pytest.mark.parametrize(("killed", "expected"), [(False, "first\n"), (True, "computing\nsecond\n")])
def test_a_second_process_waits_for_the_first_and_computes_only_if_that_dies(tmp_path, killed, expected):
    with worker(tmp_path, "first") as first:
        assert first.stdout.readline() == "computing\n"
        with worker(tmp_path, "second") as second:
            second.stdin.close()
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(0.3)
            if killed:
                first.kill()
            first.stdin.close()
            assert second.stdout.read() == expected


def test_the_most_recently_used_tensors_stay_on_the_device_within_the_budget(tmp_path):
    store = Store(tmp_path)

    def get(key):
        return store.tensors(f"m/s/{key}", lambda: {"x": torch.zeros(25)}, torch.device("meta"), 200)["x"]

    a, b, _, _ = get("a"), get("b"), get("a"), get("c")
    assert a.is_meta
    assert get("a") is a
    assert get("b") is not b
    store.release()
    assert get("a") is not a
    assert len(store.computed) == 3


def test_the_environment_names_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MECHKIT_CACHE", str(tmp_path))
    assert default_folder() == tmp_path
