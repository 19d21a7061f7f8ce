"""From a name to a checkpoint's identity and files, with a one-line error for each way that can fail.

Imports neither torch nor transformers, so that a warm run starts at once.
"""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from mechkit.errors import CheckpointError
from mechkit.models.folder import (
    ADAPTER_CONFIG,
    MOST_GUESSES,
    Contents,
    files_below,
    files_in,
    holds_model,
    matching,
)
from mechkit.models.hub_errors import hub_errors_explained, is_unreachable
from mechkit.models.misnamed import other_format, why_no_checkpoint, why_no_config
from mechkit.paths import as_path, is_utf8
from mechkit.store.digest import digest, file_digest

_TEXT_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
# What transformers itself downloads. Asking for more would fail offline on a copy that it made.
_ESSENTIAL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    ADAPTER_CONFIG,
)
# Fetched with them where the hub can be reached.
_FURTHER_FILES = ("chat_template.json", "modules.json")
# The safe files, then the pickled ones. The first pattern of each is the weights themselves.
_MODEL_WEIGHTS = (
    ("model*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model*.bin", "pytorch_model.bin.index.json"),
)
_ADAPTER_WEIGHTS = (("adapter_model.safetensors",), ("adapter_model.bin",))
_TRUST = "pass --claims-trust-remote-code if you trust its source"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """As the user gave it: a hub id, `ID@REV` or a folder."""
    identity: str
    """The commit hash, or a digest of the files that make a folder's model, its tokenizer among them."""
    folder: Path
    repo: str | None = None
    commit: str | None = None
    trusted: bool = False
    """Whether its own code may run and pickled weights may be read."""
    adapts: "Checkpoint | None" = None
    """The model under a PEFT adapter."""
    contents: Contents | None = field(default=None, compare=False)
    """Of a local folder."""

    def is_known_as(self, digest: str) -> bool:
        """Whether `digest`, from a report of this or an earlier release, stands for this very model."""
        return digest == self.identity or digest in self.known_identities

    def refuse_if_changed(self) -> None:
        """Raise unless the files are still those that `identity` stands for."""
        for part in (self, self.adapts):
            if part and part.contents:
                part.contents.refuse_if_changed()

    @functools.cached_property
    def known_identities(self) -> list[str]:
        own = self.contents.known_identities if self.contents else [self.folder.name]
        if not self.adapts:
            return own
        bases = self.adapts.known_identities
        return [digest(one, base) for n, one in enumerate(own, 1) for base in bases[: MOST_GUESSES // n]]

    @property
    def weights(self) -> "Checkpoint":
        """The one that holds the whole model: this one, unless it is an adapter."""
        return self.adapts or self

    @property
    def awaits_download(self) -> bool:
        return self.repo is not None and not any(self.folder.glob("*.safetensors"))

    def fetch_text_files(self) -> Path:
        """The folder, with its configuration and tokenizer in place."""
        self._fetch(_ESSENTIAL_FILES, _FURTHER_FILES)
        configs = [self.folder / name for name in ("config.json", "tokenizer_config.json")]
        if self.trusted and any(path.is_file() and "auto_map" in read_config(path) for path in configs):
            return self._fetch([*_TEXT_FILES, "*.py"])
        return self._readable if (self.folder / "tokenizer.json").is_file() else self._fetch(_TEXT_FILES)

    def fetch_weights(self) -> Path:
        """The folder, with everything in place."""
        self.fetch_text_files()
        return self._fetch(self.weight_patterns())

    def weight_patterns(self) -> Sequence[str]:
        """Which files hold the weights. Refuses a checkpoint without readable ones, downloading nothing."""
        safe, pickled = _ADAPTER_WEIGHTS if self.adapts else _MODEL_WEIGHTS
        files = files_in(self.folder)
        usable = [safe[0], pickled[0]] if self.trusted else [safe[0]]
        if self.repo is not None and not matching(files, usable):
            with hub_errors_explained(self.name):
                files = hub.list_repo_files(self.repo, revision=self.commit)
        if matching(files, safe[:1]):
            return safe
        if not matching(files, pickled[:1]):
            absent = f"it holds no weights; expected {safe[0].replace('*', '')} or its shards"
            why = other_format(files if self.repo else files_below(self.folder))
            raise CheckpointError(f"{self.name}: {why or absent}")
        if not self.trusted:
            raise CheckpointError(f"{self.name}: its weights are pickled, which can run code; {_TRUST}")
        return pickled

    @functools.cached_property
    def _readable(self) -> Path:
        """The folder, under a name that tokenizers and safetensors take: they refuse surrogates."""
        return (
            self.folder
            if is_utf8(self.folder)
            else Path(f"/proc/self/fd/{os.open(self.folder, os.O_RDONLY)}")
        )

    def _fetch(self, patterns: Sequence[str], if_online: Sequence[str] = ()) -> Path:
        if self.repo is None:
            return self._readable
        wanted: dict[str, Any] = {
            "revision": self.commit,
            "allow_patterns": list(patterns),
            "ignore_patterns": ["*/*"],
        }
        download = functools.partial(hub.snapshot_download, self.repo, **wanted)
        with hub_errors_explained(self.name):
            try:
                download(allow_patterns=[*patterns, *if_online])
            except Exception as error:
                if not is_unreachable(error):
                    raise
                download(local_files_only=True)  # Given a commit, older clients do not fall back to this.
        return self._readable


def resolve(
    name: str, *, trusted: bool = False, digest_file: Callable[[Path], str] = file_digest
) -> Checkpoint:
    """Pin `name` to exact weights. For a hub id this fetches a small file, or finds the copy offline."""
    checkpoint = _pin(name, trusted, digest_file)
    parent = adapter_base(checkpoint.folder)
    if parent is None:
        return checkpoint
    checkpoint.refuse_if_changed()
    try:
        adapts = _pin(parent, trusted, digest_file)
    except CheckpointError as error:
        raise CheckpointError(f"{name} is an adapter of {error}") from None
    if (adapts.folder / ADAPTER_CONFIG).is_file():
        raise CheckpointError(f"{name}: it adapts {parent}, another adapter; merge that one first")
    return replace(checkpoint, identity=digest(checkpoint.identity, adapts.identity), adapts=adapts)


def _pin(name: str, trusted: bool, digest_file: Callable[[Path], str]) -> Checkpoint:
    folder = as_path(name).expanduser().absolute()  # A test may change the working directory.
    if folder.is_dir():
        if not holds_model(folder):
            raise CheckpointError(f"{name}: {why_no_config(files_below(folder))}")
        contents = Contents(name, folder, digest_file)
        return Checkpoint(name, contents.identity, folder, trusted=trusted, contents=contents)
    if why := why_no_checkpoint(name, folder):
        raise CheckpointError(f"{name}: {why}")
    repo, _, revision = name.partition("@")
    folder = _snapshot_folder(name, repo, revision or None)
    return Checkpoint(name, folder.name, folder, repo, folder.name, trusted)


def adapter_base(folder: Path) -> str | None:
    """The checkpoint that the PEFT adapter in `folder` was trained on; None if it holds no adapter."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return None
    config = read_config(folder / ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not isinstance(base, str) or not base or as_path(base).resolve() == folder.resolve():
        raise CheckpointError(
            f"{folder}: set base_model_name_or_path in {ADAPTER_CONFIG} to the adapted model"
        )
    return f"{base}@{revision}" if revision and not as_path(base).is_dir() else base


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{path}: not a readable JSON file ({error})") from None
    if not isinstance(config, dict):
        raise CheckpointError(f"{path}: expected a JSON object")
    return config


def refuse_custom_code(checkpoint: Checkpoint) -> CheckpointError:
    return CheckpointError(f"{checkpoint.name}: it needs its own code to run; {_TRUST}")


def _snapshot_folder(name: str, repo: str, revision: str | None) -> Path:
    def local(file: str) -> Any:
        return hub.try_to_load_from_cache(repo, file, revision=revision)

    with hub_errors_explained(name):
        # Offline, a missing config.json looks like a missing network, so a local adapter comes first.
        if not isinstance(local(ADAPTER_CONFIG), str):
            with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
                known = local("config.json")
                config = Path(hub.hf_hub_download(repo, "config.json", revision=revision))
                if not isinstance(known, str) or Path(known).parent.name != config.parent.name:
                    # Just downloaded, so the hub is there to ask. Some adapters carry a config.json too.
                    with contextlib.suppress(hub_errors.EntryNotFoundError):
                        hub.hf_hub_download(repo, ADAPTER_CONFIG, revision=config.parent.name)
                return config.parent
        with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
            return Path(hub.hf_hub_download(repo, ADAPTER_CONFIG, revision=revision)).parent
        files = hub.list_repo_files(repo, revision=revision)
    raise CheckpointError(f"{name}: {why_no_config(files, repo)}")
