"""Which files of a local folder make its model, and what they held when the run first saw them."""

import fnmatch
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mechkit.errors import CheckpointError
from mechkit.paths import as_text
from mechkit.store.digest import digest, file_state

ADAPTER_CONFIG = "adapter_config.json"
MODEL_CONFIGS = ("config.json", ADAPTER_CONFIG)
_CONFIGS = ("config.json", "tokenizer_config.json")
# Every name that a tokenizer of transformers reads, after the configurations and chat templates.
_FIXED_NAMES = (
    *_CONFIGS,
    ADAPTER_CONFIG,
    *"""generation_config.json preprocessor_config.json processor_config.json
    chat_template.jinja chat_template.json
    tokenizer.json tokenizer.model* *.model *.tiktoken *.tokenizer special_tokens_map.json added_tokens.json
    tekken.json vocab.json vocab.txt merges.txt vocab-src.json vocab-tgt.json target_vocab.json
    entity_vocab.json bpe.codes dict.txt byte_maps.json emoji.json normalizer.json
    word_pronunciation.json word_shape.json""".split(),  # noqa: SIM905
)
# In each, only the first that exists is loaded.
_MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Stored baselines hold digests over all of these, whether they made the model or not.
_ONCE_DIGESTED = (
    *("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"),
    *("*.safetensors", "pytorch_model*.bin", "adapter_model.bin"),
)
MOST_GUESSES = 2**12


class Contents:
    def __init__(self, name: str, folder: Path, digest_file: Callable[[Path], str]) -> None:
        self._name, self._folder, self._digest_file = name, folder, digest_file
        try:
            self._states = self._current_states()
            self._digests = {as_text(file): digest_file(folder / file) for file in self._states}
        except OSError as error:
            raise CheckpointError(f"{name}: cannot read {error.filename} ({error.strerror})") from None
        self.refuse_if_changed()
        self.identity = digest(self._digests)

    def refuse_if_changed(self) -> None:
        """Even if the old bytes are back, since others may have been read in between."""
        try:
            now = self._current_states()
        except OSError:
            now = {}
        if now != self._states:
            file = min(file for file, _ in now.items() ^ self._states.items())
            raise CheckpointError(
                f"{self._name}: {file} changed during the run; audit a copy that nothing writes to"
            )

    @functools.cached_property
    def known_identities(self) -> list[str]:
        """Today's, and what a stored baseline may call the same model. The likeliest come first."""
        own = {file: self._digests[file] for file in matching(self._digests, _ONCE_DIGESTED)}
        others, written = {}, {}
        for file in matching(files_in(self._folder), _ONCE_DIGESTED):
            if (name := as_text(file)) not in own:
                try:
                    written[name] = (self._folder / file).stat().st_mtime_ns
                    others[name] = self._digest_file(self._folder / file)
                except OSError:
                    continue
        guesses = itertools.islice(_likely_subsets(sorted(others, key=written.__getitem__)), MOST_GUESSES)
        earlier = (digest(own | {file: others[file] for file in guess}) for guess in guesses)
        return list(dict.fromkeys([self.identity, *earlier]))

    def _current_states(self) -> dict[str, tuple[int, ...]]:
        return {file: file_state(self._folder / file) for file in model_files(self._folder)}


def model_files(folder: Path) -> list[str]:
    """The weights that get loaded, the configurations, the tokenizer, the chat templates and its own code."""
    present = files_in(folder)
    templates = (f"{path.parent.name}/{path.name}" for path in folder.glob("additional_chat_templates/*"))
    config, tokenizer = (_stated(folder / name) for name in _CONFIGS)
    found = {*matching(present, _FIXED_NAMES), *templates, *_weights(folder, config)}
    found.update(set(present).intersection(map(str, tokenizer.get("fast_tokenizer_files") or ())))
    maps = json.dumps([config.get("auto_map"), tokenizer.get("auto_map")])
    unread = [f"{module}.py" for module in re.findall(r'"([\w.]+)\.\w+"', maps)]
    while unread:
        if (file := unread.pop()) not in found and (folder / file).is_file():
            found.add(file)
            if file.endswith(".py"):
                unread += _used_by((folder / file).read_text("utf-8", "replace"), present)
    return sorted(file for file in found if (folder / file).is_file())


def holds_model(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in MODEL_CONFIGS)  # noqa: PTH113 (Never raises.)


def files_below(folder: Path) -> list[str]:
    """Its own and those of its subfolders, as the hub lists them."""
    return [as_text(path.relative_to(folder).as_posix()) for path in (*folder.glob("*"), *folder.glob("*/*"))]


def files_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_file())


def matching(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    wanted = re.compile("|".join(map(fnmatch.translate, patterns)))
    return [file for file in files if "/" not in file and wanted.match(file)]


def _weights(folder: Path, config: dict[str, Any]) -> list[str]:
    names: Sequence[str] = _MODEL_WEIGHTS
    if (folder / ADAPTER_CONFIG).is_file():
        names = _ADAPTER_WEIGHTS
    elif config.get("transformers_weights"):
        names = [str(config["transformers_weights"])]
    for name in names:
        if (folder / name).is_file():
            shards = _stated(folder / name).get("weight_map") if name.endswith(".json") else None
            return [name, *map(str, shards.values() if isinstance(shards, dict) else ())]
    return []


def _used_by(code: str, present: Sequence[str]) -> list[str]:
    """The files that `code` imports from its own folder, or names."""
    imports = re.findall(r"^\s*(?:from|import)\s+\.(\w+)|^\s*from\s+\.\s+import\s+(\([^)]*|.*)", code, re.M)
    modules = re.findall(r"\w+", " ".join(itertools.chain.from_iterable(imports)))
    named = [file for file in present if f'"{file}"' in code or f"'{file}'" in code]
    return [f"{module}.py" for module in modules] + named


def _stated(path: Path) -> dict[str, Any]:
    """Empty for a missing or damaged file, which the loader will explain."""
    try:
        stated = _parsed(path, file_state(path))
    except (FileNotFoundError, ValueError):
        return {}
    return stated if isinstance(stated, dict) else {}


@functools.lru_cache(16)
def _parsed(path: Path, state: tuple[int, ...]) -> Any:
    """Remembered, as each measurement checks the folder, and Gemma's tokenizer_config.json is a megabyte."""
    return json.loads(path.read_bytes())


def _likely_subsets(oldest_first: Sequence[str]) -> Iterator[Iterable[str]]:
    """What the folder held at each moment; then, as a copy loses the dates, few files and nearly all."""
    sizes = range(len(oldest_first) + 1)
    yield from (oldest_first[:size] for size in sizes)
    for size in sizes[1 : len(oldest_first) // 2 + 1]:
        for few in itertools.combinations(oldest_first, size):
            yield few
            yield set(oldest_first).difference(few)
