"""Patching the last prompt token from a run with the right template's vector into one with another's."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from mechkit.engine.sites import Site
from mechkit.inputs.tasks import Template
from mechkit.methods.stats import rng_for
from mechkit.studies import primitives
from mechkit.studies.steering.lens import passes_gate
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.scoring import Attempt, scores
from mechkit.studies.steering.sweep import (
    Sweep,
    best_steer,
    function_vectors,
    iid_sweeps,
    injections,
    prompts_under_test,
    swept_tasks,
)
from mechkit.studies.steering.testbed import OneTask, Steering, split, steering_layers
from mechkit.studies.steps import step

PAIRS_PER_TASK = 5


class _Patches(NamedTuple):
    source: Template
    target: Template
    attempt: Attempt
    variant_at: dict[int, int]
    """The attempt's variant that patches each layer."""


@step(iid_sweeps, "steering_patch", "threshold")
def patching(study: Steering) -> Columns:
    """Recovery is the share of correct outputs."""
    planned = [
        each for one, own in swept_tasks(study) if passes_gate(one, own) for each in _patches(one, own)
    ]
    recoveries: dict[str, list[float]] = {task.name: [] for task in study.data}
    details = []
    for patches, found in zip(planned, scores([each.attempt for each in planned], "patching"), strict=True):
        name = patches.attempt.study.data.name
        recoveries[name] += [score.accuracy for score in found]
        where = {"task": name, "source": patches.source.id, "target": patches.target.id}
        details += [
            where | {"layer": n, "recovery": found[v].accuracy} for n, v in patches.variant_at.items()
        ]
    cells = [{"task": name, "recovery": max(each, default=None)} for name, each in recoveries.items()]
    return Columns(cells, {"steering.patching": details})


def _patches(study: OneTask, own: list[Sweep]) -> list[_Patches]:
    """At each steering layer in turn, the corrupt run gets the clean run's residual."""
    from mechkit.engine.edits import Replace

    templates, layers, inputs = study.data.templates, steering_layers(study), len(split(study).test)
    directed = list(itertools.permutations(range(len(templates)), 2))
    drawn = rng_for(study.seed, "patching", study.data.name).permutation(len(directed))[:PAIRS_PER_TASK]
    if not (pairs := sorted(directed[i] for i in drawn)):
        return []

    if study.protocol.steering_patch == "vectors":
        vectors, donors, limit = function_vectors(study), [templates[t] for _, t in pairs], None
        clean = injections(study, [best_steer(study, vectors[t], own[t]) for _, t in pairs], inputs)
        corrupt = [injections(study, [best_steer(study, vectors[s], own[t])], inputs) for s, t in pairs]
    else:
        clean, corrupt, donors, limit = [], [[]] * len(pairs), [templates[s] for s, _ in pairs], 1
    donated = primitives.stacked(
        study.specimen, prompts_under_test(study, donors), "resid_post", layers, edits=clean
    )
    found = []
    for (s, t), edits, residuals in zip(pairs, corrupt, donated.split(inputs), strict=True):
        variants = [[*edits, Replace(Site("resid_post", n), residuals[:, i])] for i, n in enumerate(layers)]
        # Below the vectors the two runs are equal and a patch does nothing, so one run serves those layers.
        equal = layers.index(edits[0].where.layer) if edits else 0
        variants[:equal] = [edits] if equal else []
        variant_at = {n: max(0, i - len(layers) + len(variants)) for i, n in enumerate(layers)}
        attempt = Attempt(study, prompts_under_test(study, [templates[t]]), variants, limit)
        found.append(_Patches(templates[s], templates[t], attempt, variant_at))
    return found
