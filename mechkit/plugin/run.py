"""One process's view of a claims run: its settings, subjects, device, cache and baseline."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path

from mechkit import progress
from mechkit.errors import InputError, MechkitError
from mechkit.models import devices
from mechkit.paths import as_text
from mechkit.plugin.options import Settings
from mechkit.plugin.preflight import Preflight
from mechkit.plugin.selection import Subjects, Target
from mechkit.plugin.suite import Suite
from mechkit.report.compare import Guard, refuse_incomparable
from mechkit.report.schema import DataInfo, Report, RunInfo, SubjectInfo
from mechkit.report.storage import load_report
from mechkit.store.digest import library_versions
from mechkit.store.store import Store, default_folder
from mechkit.studies.bench import Bench
from mechkit.studies.protocol import PROFILES, Protocol
from mechkit.studies.specimen import Specimen

_LIKELY_DIGESTS = 4


class Run:
    def __init__(
        self,
        settings: Settings,
        suite: type[Suite],
        *,
        program: list[str],
        mark_expression: str = "",
        merged: Report | None = None,
        workers: int = 0,
    ) -> None:
        """`merged` supplies the measurements in place of models. `workers` is how many share this machine."""
        self.settings, self.merged = settings, merged
        self.protocol = Protocol(**merged.run.protocol) if merged else Protocol().varied(*settings.vary)  # type: ignore[arg-type]
        self.subjects = Subjects(settings, mark_expression, merged)
        self.store = Store(settings.path(settings.cache) if settings.cache else default_folder())
        self.suite = suite(self)
        self.revision = 1
        """The highest of the collected claims'."""
        self.ungated = merged.run.ungated if merged else settings.ungated
        self._program, self._workers = program, workers
        self._specimens: dict[str, Specimen] = {}
        self.preflight = Preflight(self.specimen, self.suite)

    @property
    def runs_models(self) -> bool:
        return not (self.settings.published or self.merged)

    @functools.cached_property
    def profile(self) -> str:
        if self.settings.published:
            return "published"
        named_on_gpu = (
            not self.settings.profile and not self.subjects.is_default and self.placement.kind == "cuda"
        )
        return self.settings.profile or ("paper" if named_on_gpu else "quick")

    @functools.cached_property
    def placement(self) -> devices.Placement:
        dtype = self.settings.dtype or ("float32" if self.subjects.is_default else None)
        placement = devices.choose_placement(self.settings.device, dtype)
        if placement.note:
            progress.announce(placement.note)
        return placement

    @functools.cached_property
    def bench(self) -> Bench:
        placement = self.placement
        if self._workers > 1 and placement.device == "cuda":
            placement = dataclasses.replace(
                placement, device=f"cuda:{devices.lease_gpu(devices.gpu_count())}"
            )
        if self._workers > 1 and "OMP_NUM_THREADS" not in os.environ:
            import torch

            torch.set_num_threads(max(1, torch.get_num_threads() // self._workers))
        return Bench(
            self.store, placement, trusted=self.settings.trust_remote_code, before_work=self._download_next
        )

    def _download_next(self) -> None:
        """Not under xdist, where each worker fetches its own checkpoints while the others work."""
        for target in () if self._workers else self.preflight.usable():
            if self.specimen(target).download_ahead():
                return

    def check_settings(self, *, measures: bool, reports: bool) -> None:
        """Raise for what would otherwise fail only after the work is done."""
        if self.runs_models and measures:
            _ = self.placement
        _ = self.baseline
        if reports:
            self._check_outputs()

    def _check_outputs(self) -> None:
        save = self.settings.path(self.settings.save) if self.settings.save else None
        if save and save.is_dir():
            raise InputError(f"--claims-save: {save} is a folder; name a file")
        for folder in (self.settings.path(self.settings.report), *([save.parent] if save else [])):
            nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise InputError(
                    f"cannot write to {folder}, as {nearest} is not a writable folder; name another"
                )

    def specimen(self, target: Target) -> Specimen:
        if (name := target.checkpoint) not in self._specimens:
            # A remote worker starts in another folder than the user's.
            elsewhere = self.settings.directory != Path.cwd() and self.settings.path(name).is_dir()
            self._specimens[name] = Specimen(str(self.settings.path(name)) if elsewhere else name, self.bench)
        return self._specimens[name]

    def info(self) -> RunInfo:
        if self.merged:
            return self.merged.run
        info = self._conditions(self.preflight.data)
        info.seed, info.versions = int(self.protocol.seed), library_versions()
        info.published, info.ungated, info.revision = self.settings.published, self.ungated, self.revision
        info.terms = dict(self.suite.terms)
        info.command = [*self._program, *self.subjects.family_arguments, *self.settings.as_arguments()]
        own = [target for target in self.preflight.needed if target not in self.subjects.targets]
        usual = self.subjects.targets if len(own) < len(self.preflight.needed) or not own else []
        info.stand_in = self.subjects.is_default and bool(usual)
        info.subjects = [
            SubjectInfo(
                name=t.name,
                role=t.role,
                base=t.base.name if t.base else None,
                weights=self.preflight.weights.get(t.name),
                also_known_as=self._other_digests(t),
            )
            for t in usual + own
        ]
        if self.runs_models:
            info.device, info.dtype, info.model_loads = (
                self.placement.kind,
                self.placement.dtype,
                self.bench.model_loads,
            )
        return info

    def _other_digests(self, target: Target) -> list[str]:
        """The likeliest, for `mechkit compare`, and any that this run's baseline uses."""
        if target.name not in self.preflight.weights:
            return []
        _, *others = self.specimen(target).checkpoint.known_identities
        stored = {subject.weights for subject in self.baseline[1].run.subjects} if self.baseline else set()
        return [
            digest for number, digest in enumerate(others) if number < _LIKELY_DIGESTS or digest in stored
        ]

    @functools.cached_property
    def baseline(self) -> tuple[str, Report] | None:
        """Its name and content. One that cannot be compared with is refused here, before any work."""
        settings, default = self.settings, self.suite.default_baseline
        own_data = settings.triplets not in (None, "bundled") or settings.tasks or settings.behaviour
        as_default = self.subjects.is_default and not own_data and self.protocol == Protocol()
        if settings.compare:
            name, path = settings.compare, settings.path(settings.compare)
        elif default and default.is_file() and as_default and self.profile == "quick" and not settings.save:
            name, path = as_text(os.path.relpath(default, settings.directory)), default
        else:
            return None
        baseline, data = load_report(path, table_files=False), {}
        if self.merged:
            refuse_incomparable(baseline.run, self.merged.run, name)
            return name, baseline
        for kind in baseline.run.data:
            with contextlib.suppress(MechkitError):  # The claims that read it will say so.
                data[kind] = self.suite.data(kind)
        refuse_incomparable(
            baseline.run, self._conditions({k: info for k, info in data.items() if info}), name
        )
        return name, baseline

    def guard(self, info: RunInfo) -> Guard | None:
        if self.baseline is None:
            return None
        name, baseline = self.baseline
        return Guard(baseline, info, name, self.settings.guard, self.settings.tolerances)

    def _conditions(self, data: dict[str, DataInfo]) -> RunInfo:
        sizes = vars(PROFILES[self.profile]) if self.profile in PROFILES else {}
        listed = {name: list(size) if isinstance(size, tuple) else size for name, size in sizes.items()}
        return RunInfo(
            profile=self.profile, protocol=vars(self.protocol), sizes=listed, data=dict(sorted(data.items()))
        )
