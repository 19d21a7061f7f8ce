"""Patching the last prompt token from a run with the right template's vector into one with another's."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.engine.sites import Site
from mechkit.methods.stats import rng_for
from mechkit.studies import primitives
from mechkit.studies.steering.lens import passes_gate
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import correct, function_vectors, injection, task_iid
from mechkit.studies.steering.testbed import (
    OneTask,
    Steering,
    bare_prompts,
    each_task,
    halves,
    split,
    steering_layers,
)
from mechkit.studies.steps import step

if TYPE_CHECKING:
    from mechkit.engine.edits import Variant

PAIRS_PER_TASK = 5


@dataclass(frozen=True)
class Patched:
    source: str
    target: str
    layer: int
    recovery: float
    """The share of correct outputs."""


@step(task_iid, "steering_patch")
def task_patching(study: OneTask) -> list[Patched]:
    templates, layers = study.data.templates, steering_layers(study)
    directed = list(itertools.permutations(range(len(templates)), 2))
    drawn = rng_for(study.seed, "patching", study.data.name).permutation(len(directed))[:PAIRS_PER_TASK]
    limit = 1 if study.protocol.steering_patch == "zero_shot" else None
    found = []
    for target, group in itertools.groupby(sorted(directed[i] for i in drawn), key=lambda pair: pair[0]):
        sources = [source for _, source in group]
        variants = [variant for source in sources for variant in _variants(study, source, target)]
        recovery = correct(study, templates[target], variants, limit)[halves(study)[1]].mean(0).tolist()
        for (source, layer), value in zip(itertools.product(sources, layers), recovery, strict=True):
            found.append(Patched(templates[source].id, templates[target].id, layer, value))
    return found


@step(task_patching, "threshold")
def patching(study: Steering) -> Columns:
    cells, details = [], []
    for one in each_task(study, "patching"):
        found = task_patching(one) if passes_gate(one) else []
        cells.append({"task": one.data.name, "recovery": max((row.recovery for row in found), default=None)})
        details += [{"task": one.data.name} | vars(row) for row in found]
    return Columns(cells, {"steering.patching": details})


def _variants(study: OneTask, source: int, target: int) -> list[Variant]:
    """The corrupt run with the clean one's residual written in, at each steering layer in turn."""
    from mechkit.engine.edits import Replace

    layers, donor = steering_layers(study), source
    clean: Variant = ()
    corrupt: Variant = ()
    if study.protocol.steering_patch == "vectors":
        best, donor = task_iid(study)[target].best(), target
        vectors = function_vectors(study)[:, layers.index(best.layer)]
        clean, corrupt = ([injection(study, vectors[t], best.layer, best.strength)] for t in (target, source))
    prompts = bare_prompts(study, study.data.templates[donor], split(study).test)
    residuals = primitives.stacked(study.specimen, prompts, "resid_post", layers, edits=clean)
    return [[*corrupt, Replace(Site("resid_post", n), residuals[:, i])] for i, n in enumerate(layers)]
