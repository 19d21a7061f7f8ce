"""A folder's identity comes from the files that make its model, and older digests stay recognised."""

import hashlib
import json
import os

import pytest

from mechkit.errors import CheckpointError
from mechkit.models.checkpoint import resolve
from mechkit.store.digest import file_digest

UNRELATED = [
    "eval_results.json",
    "trainer_state.json",
    "notes.txt",
    "train.py",
    "optimizer.safetensors",
    "model.old.safetensors",
    "pytorch_model.bin",
    "tokenizer_stats.json",
    "report.jinja",
    "README.md",
]


def sha(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def as_first_released(folder):
    suffixes = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py", ".safetensors", ".bin")
    files = [path for path in folder.iterdir() if path.suffix in suffixes]
    return sha({path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def add(folder, names):
    return write(folder, {name: name for name in names})


def identity(folder):
    return resolve(str(folder)).identity


def test_unrelated_files_leave_the_identity_as_it_was_released(folder):
    released = as_first_released(folder)
    assert identity(folder) == released
    assert identity(add(folder, UNRELATED)) == released


@pytest.mark.parametrize(
    "files",
    [
        {"model.safetensors.index.json": {"weight_map": {"a": "x.safetensors"}}, "x.safetensors": ""},
        {"pytorch_model.bin.index.json": {"weight_map": {"a": "x.bin"}}, "x.bin": ""},
        {"pytorch_model.bin": ""},
        {"config.json": {"transformers_weights": "x.safetensors"}, "x.safetensors": ""},
        {"tokenizer_config.json": {"fast_tokenizer_files": ["tokenizer.4.json"]}, "tokenizer.4.json": ""},
        {"vocab.json": "", "merges.txt": "", "tokenizer.model.v3": "", "generation_config.json": ""},
        {"additional_chat_templates/default.jinja": ""},
        {
            "config.json": {"auto_map": {"AutoConfig": "novel.Config"}},
            "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["words.Words", None]}},
            "novel.py": "from .parts import Block\nfrom . import (\n    norms,\n)",
            "parts.py": "import torch",
            "norms.py": "",
            "words.py": "FILE = 'words.dat'",
            "words.dat": "",
        },
    ],
    ids=["shards", "pickled shards", "pickled", "named", "versioned", "tokenizer", "templates", "code"],
)
def test_every_file_that_makes_the_model_counts(tmp_path, files):
    write(tmp_path, {"config.json": {}} | files)
    seen = {identity(tmp_path)}
    assert identity(add(tmp_path, UNRELATED[:6])) in seen
    for name in files:
        with (tmp_path / name).open("a") as file:
            file.write("\n")
        seen.add(identity(tmp_path))
    assert len(seen) == len(files) + 1


@pytest.mark.parametrize("then", [0, 1, 4, len(UNRELATED)])
def test_a_released_digest_is_recognised_whatever_the_folder_gained(folder, then):
    released = as_first_released(add(folder, UNRELATED[:then]))
    for path in add(folder, UNRELATED[then:]).iterdir():
        os.utime(path, (0, 0))  # As after a copy.
    assert resolve(str(folder)).is_known_as(released)
    assert not resolve(str(add(folder, ["model.safetensors"]))).is_known_as(released)


def test_among_many_files_the_dates_lead_to_a_released_digest(folder):
    released = as_first_released(add(folder, [f"eval-{n}.json" for n in range(0, 60, 2)]))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert resolve(str(add(folder, [f"eval-{n}.json" for n in range(1, 60, 2)]))).is_known_as(released)


def test_an_adapters_released_digest_is_recognised(folder, tmp_path):
    files = {"adapter_config.json": {"base_model_name_or_path": str(folder)}, "adapter_model.safetensors": ""}
    adapter = write(tmp_path / "adapter", files)
    clean = sha(as_first_released(adapter), as_first_released(folder))
    cluttered = sha(as_first_released(add(adapter, UNRELATED[:2])), as_first_released(add(folder, ["a.txt"])))
    add(adapter, [*UNRELATED, "model.safetensors"]), add(folder, UNRELATED[:3])
    assert identity(adapter) == clean
    assert resolve(str(adapter)).is_known_as(cluttered)
    add(folder, ["tokenizer.json"])
    assert not resolve(str(adapter)).is_known_as(cluttered)


def test_a_folder_written_to_while_it_is_digested_has_no_identity(folder):
    def while_saving(path):
        if path.name == "tokenizer.json":
            add(folder, ["model.safetensors"])
        return file_digest(path)

    with pytest.raises(CheckpointError, match=r"model\.safetensors changed during the run"):
        resolve(str(folder), digest_file=while_saving)
