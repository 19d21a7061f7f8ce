"""Patching the last prompt token from a run with the right template's vector into one with another's."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from mechkit.engine.sites import Site
from mechkit.methods.stats import rng_for
from mechkit.studies import primitives
from mechkit.studies.steering.lens import passes_gate
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import (
    best_steer,
    correct,
    function_vectors,
    injections,
    prompts_under_test,
    task_iid,
)
from mechkit.studies.steering.testbed import (
    OneTask,
    Steering,
    each_task,
    halves,
    split,
    steering_layers,
)
from mechkit.studies.steps import step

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
    """At each steering layer in turn, the corrupt run gets the clean run's residual."""
    from mechkit.engine.edits import Replace

    templates, layers = study.data.templates, steering_layers(study)
    directed = list(itertools.permutations(range(len(templates)), 2))
    drawn = rng_for(study.seed, "patching", study.data.name).permutation(len(directed))[:PAIRS_PER_TASK]
    if not (pairs := sorted(directed[i] for i in drawn)):
        return []
    sources, targets = ([templates[number] for number in side] for side in zip(*pairs, strict=True))

    if study.protocol.steering_patch == "vectors":
        vectors, inputs, donors, limit = function_vectors(study), len(split(study).test), targets, None
        clean = injections(study, [best_steer(study, vectors, t, t) for _, t in pairs], inputs)
        corrupt = injections(study, [best_steer(study, vectors, s, t) for s, t in pairs], inputs)
    else:
        clean, corrupt, donors, limit = [], [], sources, 1
    prompts = prompts_under_test(study, donors)
    residuals = primitives.stacked(study.specimen, prompts, "resid_post", layers, edits=clean)
    variants = [[*corrupt, Replace(Site("resid_post", n), residuals[:, i])] for i, n in enumerate(layers)]
    recoveries = correct(study, targets, variants, limit)[:, halves(study)[1]].mean(1).tolist()
    return [
        Patched(source.id, target.id, layer, recovery)
        for source, target, by_layer in zip(sources, targets, recoveries, strict=True)
        for layer, recovery in zip(layers, by_layer, strict=True)
    ]


@step(task_patching, "threshold")
def patching(study: Steering) -> Columns:
    cells, details = [], []
    for one in each_task(study, "patching"):
        found = task_patching(one) if passes_gate(one) else []
        cells.append({"task": one.data.name, "recovery": max((row.recovery for row in found), default=None)})
        details += [{"task": one.data.name} | vars(row) for row in found]
    return Columns(cells, {"steering.patching": details})
