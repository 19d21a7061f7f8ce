"""What all subjects of a process share: the cache, the device, and room for one model."""

from __future__ import annotations

import gc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mechkit.models.devices import Placement
from mechkit.paths import as_text
from mechkit.store.digest import digest, file_digest, file_state
from mechkit.store.store import Store

if TYPE_CHECKING:
    from mechkit.engine.interface import Engine

_QUICK_TO_READ = 2**24


class Bench:
    def __init__(
        self,
        store: Store,
        placement: Placement,
        *,
        trusted: bool = False,
        before_work: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_work` is called when a checkpoint's weights have arrived and are about to be loaded."""
        self.store = store
        self.placement = placement
        self.trusted = trusted
        self.before_work = before_work
        self.model_loads = 0
        self.resident: str | None = None
        """The name of the checkpoint whose model is loaded."""
        self._engine: Engine | None = None
        self._gave_away = False

    def engine(self, name: str, start: Callable[[], Engine]) -> Engine:
        if self._engine is None or self.resident != name:
            self.unload()
            self._engine = start()
            self.resident = name
            self.model_loads += 1
        return self._engine

    def give_away(self) -> None:
        """The loaded model now belongs to a test. Whoever asks next gets a new one."""
        self._engine = self.resident = None
        self._gave_away = True

    def unload(self) -> None:
        if self._engine is not None or self._gave_away:
            import torch

            self._engine = self.resident = None
            self._gave_away = False
            self.store.release()
            gc.collect()
            if self.placement.kind == "cuda":
                torch.cuda.empty_cache()

    def digest_file(self, path: Path) -> str:
        """Remembered for large files."""
        if path.stat().st_size < _QUICK_TO_READ:
            return file_digest(path)
        state = digest(as_text(path.resolve()), *file_state(path))
        return self.store.record(f"local-files/digest/{state}", str, lambda: file_digest(path))
