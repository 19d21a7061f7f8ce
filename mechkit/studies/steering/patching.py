"""Patching the last prompt token from a run with the right template's vector into one with another's."""

from __future__ import annotations

import itertools
import statistics
from typing import Any, NamedTuple

import numpy as np

from mechkit.engine.sites import Site
from mechkit.inputs.tasks import Template
from mechkit.methods.stats import rng_for
from mechkit.studies import primitives
from mechkit.studies.steering.lens import passes_gate
from mechkit.studies.steering.records import INPUTS, Columns
from mechkit.studies.steering.scoring import Attempt, Score, input_rows, scores
from mechkit.studies.steering.sweep import (
    Sweep,
    Trial,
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
    unpatched: Attempt | None
    """None where the attempt's first variant is the unpatched run."""
    steered: Trial
    """The target's best layer and strength."""


class _Patched(NamedTuple):
    """What one pair of templates scored."""

    plan: _Patches
    by_layer: dict[int, Score]
    unpatched: Score

    @property
    def best(self) -> Score:
        return max(self.by_layer.values(), key=lambda score: score.accuracy)

    @property
    def has_room(self) -> bool:
        """A patch from a steered run can be expected to restore no more than that run scores."""
        from_vectors = self.plan.attempt.study.protocol.steering_patch == "vectors"
        return self.unpatched.accuracy < (self.plan.steered.accuracy if from_vectors else 1)

    @property
    def distance(self) -> float:
        """In layers, from the steered one to the peak. Of a plateau, the middle counts and not the start."""
        peak = statistics.fmean(n for n, x in self.by_layer.items() if x.accuracy == self.best.accuracy)
        return abs(peak - self.plan.steered.layer)


@step(iid_sweeps, "steering_patch", "threshold")
def patching(study: Steering) -> Columns:
    """Recovery is the share of correct outputs."""
    planned = [
        each for one, own in swept_tasks(study) if passes_gate(one, own) for each in _patches(one, own)
    ]
    unpatched = iter(scores([each.unpatched for each in planned if each.unpatched], "unpatched runs"))
    by_task: dict[str, list[_Patched]] = {task.name: [] for task in study.data}
    details = []
    for plan, found in zip(planned, scores([each.attempt for each in planned], "patching"), strict=True):
        name, before = plan.attempt.study.data.name, (next(unpatched) if plan.unpatched else found)[0]
        by_task[name].append(_Patched(plan, {n: found[v] for n, v in plan.variant_at.items()}, before))
        where: dict[str, Any] = {"task": name, "source": plan.source.id, "target": plan.target.id}
        where |= {"steered_layer": plan.steered.layer, "unpatched": before.accuracy}
        details += [where | {"layer": n, "recovery": found[v].accuracy} for n, v in plan.variant_at.items()]

    cells, inputs = [], []
    for task in study.data:
        pairs = by_task[task.name]
        best = max((pair.best for pair in pairs), key=lambda score: score.accuracy, default=None)
        gains = [np.subtract(x.best.correct, x.unpatched.correct, dtype=float) for x in pairs if x.has_room]
        gain = np.mean(gains, axis=0) if gains else None
        cells.append(
            {"task": task.name, "recovery": best and best.accuracy}
            | {"recovery_gain": None if gain is None else float(gain.mean())}
            | _peak(pairs, study.specimen.shape.layers)
        )
        inputs += input_rows(study.on(task), recovery=best and best.correct, recovery_gain=gain)
    return Columns(cells, {"steering.patching": details, INPUTS: inputs})


def _peak(pairs: list[_Patched], layers: int) -> dict[str, float | None]:
    """In depth, over the pairs that a patch improves: their mean, and their range with a layer to spare."""
    names = "patch_distance", "patch_distance_low", "patch_distance_high"
    if not (found := [pair.distance for pair in pairs if pair.best.accuracy > pair.unpatched.accuracy]):
        return dict.fromkeys(names)
    values = statistics.fmean(found), max(min(found) - 1, 0), max(found) + 1
    return {name: value / layers for name, value in zip(names, values, strict=True)}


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
        unpatched = None if equal else attempt._replace(variants=[edits])
        found.append(_Patches(templates[s], templates[t], attempt, variant_at, unpatched, own[t].best()))
    return found
