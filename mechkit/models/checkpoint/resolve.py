"""From a name to a checkpoint's identity and files, with a one-line error for each way that can fail.

Imports neither torch nor transformers, so that a warm run starts at once.
"""

import functools
import glob
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mechkit import progress
from mechkit.errors import CheckpointError
from mechkit.models.checkpoint.folder import (
    ADAPTER_CONFIG,
    Contents,
    files_below,
    files_in,
    holds_model,
    matching,
    model_files,
)
from mechkit.models.checkpoint.identity import identity_of
from mechkit.models.checkpoint.misnamed import (
    why_incomplete,
    why_no_checkpoint,
    why_no_config,
    why_no_weights,
)
from mechkit.models.checkpoint.snapshot import Snapshot, is_cached_as_whole_model
from mechkit.models.checkpoint.weight_files import first_weights, is_index, weight_files
from mechkit.paths import as_path, as_text, is_utf8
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
_TRUST = "pass --claims-trust-remote-code if you trust its source"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """As the user gave it: a hub id, `ID@REV` or a folder."""
    folder: Path
    snapshot: Snapshot | None = field(default=None, compare=False)
    """Of a hub repository."""
    trusted: bool = False
    """Whether its own code may run and pickled weights may be read."""
    is_adapter: bool = False
    adapts: "Checkpoint | None" = None
    """The model under a PEFT adapter."""
    contents: Contents | None = field(default=None, compare=False)
    """Of a local folder."""
    identity: str = ""
    """A digest of what makes the model, its tokenizer and an adapter's base included."""
    exact: str = ""
    """The commit, or a digest of those files' bytes. A stored baseline may know it by this."""
    weights_digest: str = ""
    """Of the weights' files alone."""

    @property
    def repo(self) -> str | None:
        return self.snapshot.repo if self.snapshot else None

    @property
    def commit(self) -> str | None:
        return self.snapshot.commit if self.snapshot else None

    @property
    def known_identities(self) -> list[str]:
        return list(dict.fromkeys([self.identity, self.exact]))

    def refuse_if_changed(self) -> None:
        """Raise unless the files are still those that `identity` stands for."""
        for part in (self, self.adapts):
            if part and part.contents:
                part.contents.refuse_if_changed()

    @property
    def weights(self) -> "Checkpoint":
        """The one that holds the whole model: this one, unless it is an adapter."""
        return self.adapts or self

    @property
    def names_another_base(self) -> bool:
        return adapter_base(self.folder) not in (None, self.repo)

    @property
    def may_include_adapter(self) -> bool:
        """Whether whole weights lie beside an adapter that was trained on another checkpoint."""
        return self.adapts is not None and self.adapts.folder == self.folder and self.names_another_base

    @property
    def awaits_download(self) -> bool:
        return bool(self.snapshot) and not all((self.folder / file).is_file() for file in self._weight_files)

    def fetch_text_files(self) -> Path:
        """The folder, with its configuration and tokenizer in place."""
        _ = self._text_files
        return self._readable

    def fetch_weights(self) -> Path:
        """The folder, with everything in place."""
        self.weight_patterns()
        if self.snapshot:
            self.snapshot.fetch(self._weight_files)
        return self.fetch_text_files()

    def weight_patterns(self) -> Sequence[str]:
        """Which files hold the weights. Refuses a checkpoint without readable ones, and downloads none."""
        weights, files = self._weight_files, self._files
        if not weights:
            expected = "adapter_model.safetensors" if self.is_adapter else "model.safetensors"
            below = files if self.snapshot else files_below(self.folder)
            raise CheckpointError(f"{self.name}: {why_no_weights(self.folder, below, expected)}")
        if not (shards := [file for file in weights if not is_index(file)]):
            read_config(self.folder / weights[0])
            raise CheckpointError(f"{self.name}: {weights[0]} names no shards; save it again")
        if not self.trusted and not all(file.endswith(".safetensors") for file in shards):
            raise CheckpointError(f"{self.name}: its weights are pickled, which can run code; {_TRUST}")
        if absent := [file for file in shards if file not in files and not (self.folder / file).is_file()]:
            raise CheckpointError(
                f"{self.name}: it lacks {absent[0]}, which {weights[0]} names; save or download it again"
            )
        return [glob.escape(file) for file in weights]

    @property
    def _files(self) -> list[str]:
        return self.snapshot.files if self.snapshot else files_in(self.folder)

    @functools.cached_property
    def _weight_files(self) -> list[str]:
        """Those of a copy that is here, as long as they may be read; else the repository's."""
        here = weight_files(self.folder, files_in(self.folder), adapter=self.is_adapter)
        if not self.snapshot or (here and (self.trusted or ".safetensors" in here[0])):
            return here
        first = first_weights(self.folder, self._files, adapter=self.is_adapter)
        if first and is_index(first):
            self.snapshot.fetch([first])
        return weight_files(self.folder, self._files, adapter=self.is_adapter)

    @functools.cached_property
    def _text_files(self) -> list[str]:
        """Fetches those of a hub repository that loading reads."""
        if not self.snapshot:
            return []
        self.snapshot.fetch(_ESSENTIAL_FILES, _FURTHER_FILES)
        configs = [self.folder / name for name in ("config.json", "tokenizer_config.json")]
        more = [] if (self.folder / "tokenizer.json").is_file() else matching(self._files, _TEXT_FILES)
        if self.trusted and any(path.is_file() and "auto_map" in read_config(path) for path in configs):
            more = matching(self._files, [*_TEXT_FILES, "*.py"])
        self.snapshot.fetch(more)
        return [*_ESSENTIAL_FILES, *_FURTHER_FILES, *more]

    @functools.cached_property
    def _readable(self) -> Path:
        """The folder, under a name that tokenizers and safetensors take: they refuse surrogates."""
        return (
            self.folder
            if is_utf8(self.folder)
            else Path(f"/proc/self/fd/{os.open(self.folder, os.O_RDONLY)}")
        )


def resolve(
    name: str, *, trusted: bool = False, digest_file: Callable[[Path], str] = file_digest
) -> Checkpoint:
    """Pin `name` to exact weights. For a hub id this fetches the small files, or finds the copy offline."""
    checkpoint = _identified(_found(name, trusted), digest_file)
    if not checkpoint.is_adapter:
        return checkpoint
    if _holds_whole_model(checkpoint):
        if not checkpoint.names_another_base:
            progress.notice(
                f"{name} holds a whole model and an adapter that names no other base, so the adapter is "
                f"applied. If it was merged into those weights, remove {ADAPTER_CONFIG}."
            )
        adapts = _identified(replace(checkpoint, is_adapter=False), digest_file)
    else:
        adapts = _identified(base_under(checkpoint), digest_file)
    checkpoint.refuse_if_changed()
    return replace(
        checkpoint,
        adapts=adapts,
        identity=digest(checkpoint.identity, adapts.identity),
        exact=digest(checkpoint.exact, adapts.exact),
        weights_digest=digest(checkpoint.weights_digest, adapts.weights_digest),
    )


def base_of(name: str, directory: Path) -> str | None:
    """What the adapter `name`, a folder or a hub id, was trained on. None for a model or a faulty name."""
    path = directory / as_path(name).expanduser()
    try:
        if os.path.isdir(path):  # noqa: PTH112 (Never raises.)
            return adapter_base(path)
        if why_no_checkpoint(name, path) or is_cached_as_whole_model(name):
            return None
        snapshot = Snapshot(name)
        snapshot.fetch([ADAPTER_CONFIG])
        base = adapter_base(snapshot.folder)
    except CheckpointError:
        return None  # It is reported when the checkpoint is resolved.
    return None if base == snapshot.repo else base


def adapter_base(folder: Path) -> str | None:
    """The other checkpoint that the PEFT adapter in `folder` names as its base, if any."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return None
    config = read_config(folder / ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not isinstance(base, str) or not base or as_path(base).resolve() == folder.resolve():
        return None
    return f"{base}@{revision}" if revision and not as_path(base).is_dir() else base


def _found(name: str, trusted: bool) -> Checkpoint:
    folder, snapshot = as_path(name).expanduser().absolute(), None  # A test may change the working directory.
    if folder.is_dir():
        if why := why_incomplete(folder):
            raise CheckpointError(f"{name}: {why}")
        if not holds_model(folder):
            raise CheckpointError(f"{name}: {why_no_config(files_below(folder))}")
    elif why := why_no_checkpoint(name, folder):
        raise CheckpointError(f"{name}: {why}")
    else:
        snapshot = Snapshot(name)
        snapshot.fetch(_ESSENTIAL_FILES)
        folder = snapshot.folder
    return Checkpoint(name, folder, snapshot, trusted, (folder / ADAPTER_CONFIG).is_file())


def _identified(found: Checkpoint, digest_file: Callable[[Path], str]) -> Checkpoint:
    folder, contents = found.folder, None
    if found.snapshot:
        # Not whatever else was downloaded, which differs from one machine to the next.
        read = set(found._text_files).intersection(model_files(folder, adapter=found.is_adapter))
        digests = {file: digest_file(folder / file) for file in read}
        for file in found._weight_files:
            digests[file] = (
                digest_file(folder / file) if is_index(file) else found.snapshot.hash_of(file, digest_file)
            )
    else:
        contents = Contents(found.name, folder, digest_file, adapter=found.is_adapter)
        digests = contents.digests
    identity = identity_of(folder, digests)
    weights = [digests.get(as_text(file)) for file in found._weight_files if not is_index(file)]
    if contents:
        contents.refuse_if_changed()
    exact = found.commit or digest(digests)
    return replace(found, contents=contents, identity=identity, exact=exact, weights_digest=digest(weights))


def _holds_whole_model(adapter: Checkpoint) -> bool:
    has_weights = first_weights(adapter.folder, adapter._files, adapter=False) is not None
    return has_weights and (adapter.folder / "config.json").is_file()


def base_under(adapter: Checkpoint) -> Checkpoint:
    """The checkpoint that an adapter names."""
    if (name := adapter_base(adapter.folder)) is None:
        raise CheckpointError(
            f"{adapter.name}: set base_model_name_or_path in {ADAPTER_CONFIG} to the adapted model"
        )
    try:
        base = _found(name, adapter.trusted)
    except CheckpointError as error:
        place = f"that name is base_model_name_or_path in its {ADAPTER_CONFIG}"
        raise CheckpointError(f"{adapter.name} is an adapter of {str(error).rstrip('.')}; {place}") from None
    if base.is_adapter:
        raise CheckpointError(f"{adapter.name}: it adapts {name}, another adapter; merge that one first")
    return base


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
