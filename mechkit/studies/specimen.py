"""A checkpoint as the studies see it: its identity, tokenizer and engine, and its corner of the cache."""

from __future__ import annotations

import functools
import re
import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from mechkit import progress
from mechkit.errors import CheckpointError, MechkitError
from mechkit.methods.spelling import Speller
from mechkit.models.allocator import reuse_freed_memory
from mechkit.models.checkpoint import Checkpoint, resolve
from mechkit.models.devices import activation_budget
from mechkit.models.download_ahead import download_ahead
from mechkit.models.isolation import undisturbed
from mechkit.models.shape import Shape, load_config, shape_of
from mechkit.models.tokens import Tokens
from mechkit.paths import as_text
from mechkit.store.code import code_digest
from mechkit.store.digest import digest, library_versions
from mechkit.studies.bench import Bench

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.interface import Engine

T = TypeVar("T")

PRIMITIVE_CODE = "studies/primitives.py"
_MODEL_RUNS = ("activations", "logit_gaps", "outcomes")
_CHECK_PROMPT = "The quick brown fox jumps over the lazy dog, and then it"


class Specimen:
    """Each part is made on first use, so that what the cache can answer loads nothing."""

    def __init__(self, name: str, bench: Bench) -> None:
        self.name = as_text(name)
        self.bench = bench
        self._load_failure: MechkitError | None = None
        self._failures: dict[str, MechkitError] = {}
        self._download: subprocess.Popen[bytes] | None = None

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return resolve(self.name, trusted=self.bench.trusted, digest_file=self.bench.digest_file)

    @functools.cached_property
    def shape(self) -> Shape:
        def read() -> Shape:
            shape = shape_of(load_config(self.checkpoint))
            for checkpoint in filter(None, (self.checkpoint, self.checkpoint.adapts)):
                checkpoint.weight_patterns()
            return shape

        return self.record(self.key("shape"), Shape, read)

    @functools.cached_property
    def tokens(self) -> Tokens:
        return self._of_these_files(lambda: Tokens.load(self.checkpoint, self.shape.context))

    @functools.cached_property
    def speller(self) -> Speller:
        return Speller(self.tokens.texts())

    @property
    def vocabulary_digest(self) -> str:
        return self.record(self.key("vocabulary"), str, lambda: self.tokens.vocabulary_digest())

    @property
    def engine(self) -> Engine:
        if self._load_failure:
            raise self._load_failure.with_traceback(None)
        try:
            return self.bench.engine(self.name, self._cleanly(self._start))
        except MechkitError as error:
            # Loading it again for each claim would take minutes to say the same.
            self._load_failure = type(error)(str(error))
            raise

    def key(self, step: str, *parts: Any) -> str:
        """A cache entry's name. Beside `parts` it covers the weights and the code that runs them."""
        placement = self.bench.placement
        stack = library_versions(), code_digest(PRIMITIVE_CODE), placement.kind, placement.dtype
        own_code = ["trusted"] * self.bench.trusted  # It may take the place of transformers' own.
        return f"{self._owner}/{step}/{digest(self.checkpoint.identity, stack, parts, *own_code)}"

    def record(self, key: str, kind: type[T], compute: Callable[[], T]) -> T:
        return self.bench.store.record(key, kind, self._cleanly(compute))

    def tensors(self, key: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        import torch

        if key in self._failures:
            raise self._failures[key].with_traceback(None)
        device = torch.device(self.bench.placement.device)
        try:
            return self.bench.store.tensors(key, self._cleanly(compute), device, activation_budget(device))
        except MechkitError as error:
            self._failures[key] = type(error)(str(error))
            raise

    def download_ahead(self) -> bool:
        """Start to fetch the weights if they are likely to be needed, and say whether that has begun now."""
        weights = self.checkpoint.adapts or self.checkpoint
        # A user may delete the weights of a checkpoint whose results are cached.
        measured = any(self.bench.store.has_any(f"{self._owner}/{step}") for step in _MODEL_RUNS)
        if self._download or measured or not weights.awaits_download:
            return False
        self._download = download_ahead(weights)
        return True

    def _cleanly(self, compute: Callable[[], T]) -> Callable[[], T]:
        """So that what it gives depends on nothing but its key."""

        def clean() -> T:
            with undisturbed(self.bench.placement.kind):
                return self._of_these_files(compute)

        return clean

    def _of_these_files(self, compute: Callable[[], T]) -> T:
        """Also after an error, which a half-written file may have caused."""
        self.checkpoint.refuse_if_changed()
        try:
            return compute()
        finally:
            self.checkpoint.refuse_if_changed()

    @functools.cached_property
    def _owner(self) -> str:
        name = self.checkpoint.repo or as_text(self.checkpoint.folder.resolve().name)
        return re.sub(r"[^\w.-]+", "--", name).encode()[:100].decode(errors="ignore")

    def _start(self) -> Engine:
        from mechkit.engine.start import start_engine
        from mechkit.models.loading import load_model

        if self.bench.placement.kind == "cpu":
            reuse_freed_memory()
        prompt = self.tokens.raw(_CHECK_PROMPT, bos=True)
        weights = self.checkpoint.adapts or self.checkpoint
        if self._download and self._download.poll() is None:
            progress.notice(f"{self.name}: waiting for its download, which began in the background.")
            self._download.wait()
        if self._download or weights.awaits_download:
            with progress.uncaptured():
                weights.fetch_weights()
        self.bench.before_work()
        model = load_model(self.checkpoint, self.bench.placement)
        if self.checkpoint.contents or weights.contents:
            _leave_the_files(model)
        return start_engine(model, self.name, prompt, self.tokens.tokenizer.eos_token_id)


def _leave_the_files(model: Any) -> None:
    """Memory-mapped weights would change with their file, and kill the process if it were cut short."""
    for weight in (*model.parameters(), *model.buffers()):
        if weight.is_cpu:
            weight.data = weight.data.clone()


def check_pair(tuned: Specimen, base: Specimen) -> None:
    """Refuse a base that cannot be the tuned model's. Tuning may add tokens, so the vocabulary may grow."""
    for part in ("layers", "width", "heads"):
        if (ours := getattr(tuned.shape, part)) != (theirs := getattr(base.shape, part)):
            raise CheckpointError(
                f"{base.name} is not the base of {tuned.name}: their shapes differ ({part}: {theirs} against "
                f"{ours}); name the matching base"
            )
    if tuned.vocabulary_digest != base.vocabulary_digest:
        raise CheckpointError(
            f"{base.name} is not the base of {tuned.name}: their tokenizers differ; name the matching base"
        )
