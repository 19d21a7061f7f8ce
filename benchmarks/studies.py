"""The papers' studies as a claims run calls them, on an empty cache, without pytest."""

import contextlib
import dataclasses
import importlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fixtures.measurement import MEASUREMENTS
from fixtures.testbeds import DATA
from mechkit.studies.bench import Bench
from mechkit.studies.protocol import PROFILES, Protocol
from mechkit.studies.specimen import Specimen
from mechkit.studies.steps import Step

from benchmarks.measure import Timed, timed
from fixtures.framing.behaviour import shift
from fixtures.framing.inputs import Testbed, bundled_triplets
from fixtures.framing.testbed import Framing, checked_prompts
from fixtures.framing.triplets import read_contrasts
from mechkit import Study
from mechkit.errors import NotApplicable
from mechkit.models.devices import Placement
from mechkit.store.store import Store

PAPER = PROFILES["paper"]
TINY = dataclasses.replace(
    PAPER, triplets=8, control_rows=2, random_bases=2, extraction_inputs=6, test_inputs=2, strengths=(1, 4)
)


@contextlib.contextmanager
def loaded(
    model: str, device: str = "cpu", dtype: str = "float32", kind: type[Specimen] = Specimen
) -> Iterator[Specimen]:
    """Loaded, and warmed up on a long prompt that no study uses."""
    with tempfile.TemporaryDirectory() as cache:
        specimen = kind(model, Bench(Store(Path(cache)), Placement(device, dtype)))
        specimen.engine.capture([tuple(range(100, 300))], [()], [specimen.engine.final])
        yield specimen
        specimen.bench.unload()


def bundled_testbed(tiny: bool) -> Testbed:
    data, sentiment = bundled_triplets(), read_contrasts(DATA / "framing/sentiment.jsonl")
    return Testbed(data.triplets, data.style, data.anonymised, sentiment).sized(TINY if tiny else PAPER)


def framing_study(specimen: Specimen, testbed: Testbed, tiny: bool, *, base: bool = False) -> Framing:
    return Study(specimen, testbed, TINY if tiny else PAPER, Protocol(base_prompt="raw" if base else "chat"))


def time_framing(study: Framing, *, base: bool = False) -> Timed:
    """Every step that a framing claim or control asks of a subject, or of a base.

    The numbers are the sympathetic scores, then the condemning ones.
    """
    importlib.import_module("fixtures.framing")  # Declares the measurements.
    wanted = (m for m in MEASUREMENTS.values() if m.study == "framing" and (m.of == "base") == base)
    steps: list[Step[Any, Any]] = [checked_prompts, shift, *(step for m in wanted for step in m.steps)]
    seconds: dict[str, float] = {}

    def work() -> list[float]:
        for step in dict.fromkeys(steps):
            start = time.perf_counter()
            with contextlib.suppress(NotApplicable):
                step(study)
                seconds[step.name] = round(time.perf_counter() - start, 3)
        scores = shift(study).scores
        return [row.sympathetic for row in scores] + [row.condemning for row in scores]

    return timed(work, device=study.specimen.bench.placement.kind).noting(step_seconds=seconds)
