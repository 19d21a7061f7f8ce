"""Function vectors, and steering with them over layers and strengths."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from mechkit.engine.sites import Site
from mechkit.inputs.tasks import Template
from mechkit.models.tokens import Ids
from mechkit.studies import primitives
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.testbed import (
    SCORING,
    OneTask,
    Steering,
    bare_prompts,
    each_task,
    expected,
    five_shot_prompts,
    halves,
    split,
    steering_layers,
)
from mechkit.studies.steering.workload import announce
from mechkit.studies.steps import fields_of, rows, step

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Edit, Variant

STEERING = fields_of(SCORING, "inject")
# With fewer rows, a decoding step spends its time reading weights, so small grids run and are saved together.
_ROWS_WORTH_A_PASS = 512


class Steer(NamedTuple):
    vector: Tensor
    """[width]"""
    layer: int
    strength: float


@dataclass(frozen=True)
class Trial:
    layer: int
    strength: float
    accuracy: float
    chosen_by: float
    """The accuracy on the inputs that choose; the same as `accuracy` unless selection is held out."""


@dataclass(frozen=True)
class Sweep:
    trials: list[Trial]

    def best(self, layer: int | None = None) -> Trial:
        """Overall or at one layer. A tie goes to the earliest layer, then the least strength."""
        trials = (trial for trial in self.trials if layer in (None, trial.layer))
        return min(trials, key=lambda trial: (-trial.chosen_by, trial.layer, trial.strength))


def function_vectors(study: OneTask) -> Tensor:
    """[templates, steering layers, width]: mean 5-shot residual minus mean bare residual."""
    templates, pairs = study.data.templates, split(study).extraction

    def mean(prompts: list[Ids]) -> Tensor:
        found = primitives.stacked(study.specimen, prompts, "resid_post", steering_layers(study))
        return found.unflatten(0, (len(templates), -1)).mean(1)

    shown = mean([ids for template in templates for ids in five_shot_prompts(study, template, pairs)])
    return shown - mean([ids for template in templates for ids in bare_prompts(study, template, pairs)])


def injections(study: OneTask, steers: Sequence[Steer], prompts_each: int) -> list[Edit]:
    """The edits that steer each run of `prompts_each` prompts by its own entry of `steers`."""
    import torch

    from mechkit.engine.edits import Add

    edits: list[Edit] = []
    for layer in sorted({steer.layer for steer in steers}):
        added = torch.stack([steer.vector * (steer.strength * (steer.layer == layer)) for steer in steers])
        vector = added[0] if len(steers) == 1 else added.repeat_interleave(prompts_each, dim=0)
        edits.append(Add(Site("resid_post", layer), vector, every_step=study.protocol.inject == "every_step"))
    return edits


def prompts_under_test(study: OneTask, templates: Sequence[Template]) -> list[Ids]:
    test = split(study).test
    return [ids for template in templates for ids in bare_prompts(study, template, test)]


def correct(
    study: OneTask, templates: Sequence[Template], variants: Sequence[Variant], limit: int | None = None
) -> Tensor:
    """[templates, test inputs, variants], on the host, as 0 or 1."""
    prompts, wanted = (
        prompts_under_test(study, templates),
        expected(study, split(study).test) * len(templates),
    )
    found = primitives.outcomes(study.specimen, prompts, wanted, variants, limit or study.data.max_new_tokens)
    return found["correct"].cpu().double().view(len(templates), -1, len(variants))


def sweeps(study: OneTask, sources: Tensor, *, refine: bool) -> list[list[Sweep]]:
    """Each template's prompts under each of its `sources` [templates, sources, steering layers, width]."""
    templates = study.data.templates
    rows_each = sources.shape[1] * sources.shape[2] * len(study.sizes.strengths) * len(split(study).test)
    together = max(1, _ROWS_WORTH_A_PASS // rows_each)
    units = (slice(first, first + together) for first in range(0, len(templates), together))
    return [found for unit in units for found in _sweep(study, templates[unit], sources[unit], refine)]


def _sweep(study: OneTask, templates: Sequence[Template], sources: Tensor, refine: bool) -> list[list[Sweep]]:
    layers, (choose, score), inputs = steering_layers(study), halves(study), len(split(study).test)
    found = [[Sweep([]) for _ in vectors] for vectors in sources]

    def attempt(grid: list[tuple[int, int, list[float]]]) -> None:
        """Each entry is a source, a layer, and each template's strength."""
        steers = [
            [Steer(sources[t, source, layers.index(layer)], layer, a) for t, a in enumerate(strengths)]
            for source, layer, strengths in grid
        ]
        outcomes = correct(study, templates, [injections(study, each, inputs) for each in steers])
        scored, choosing = outcomes[:, score].mean(1).tolist(), outcomes[:, choose].mean(1).tolist()
        for v, (source, layer, strengths) in enumerate(grid):
            for t, strength in enumerate(strengths):
                found[t][source].trials.append(Trial(layer, strength, scored[t][v], choosing[t][v]))

    cells = [(source, layer) for source in range(sources.shape[1]) for layer in layers]
    attempt([(s, n, [float(a)] * len(templates)) for s, n in cells for a in study.sizes.strengths])
    if refine and (margin := study.sizes.refinement):
        best = [(s, n, [by_source[s].best(n).strength for by_source in found]) for s, n in cells]
        attempt([(s, n, [a + change for a in each]) for s, n, each in best for change in (-margin, margin)])
    return found


def own_sweeps(study: OneTask, vectors: Tensor) -> list[Sweep]:
    """Each template steered by its own row of `vectors` [templates, steering layers, width]."""
    return [sweep for (sweep,) in sweeps(study, vectors[:, None], refine=True)]


def best_steer(study: OneTask, vectors: Tensor, source: int, target: int) -> Steer:
    """Template `source`'s vector, at the layer and strength that suit template `target` best."""
    best = task_iid(study)[target].best()
    return Steer(vectors[source, steering_layers(study).index(best.layer)], best.layer, best.strength)


@step(STEERING)
def task_iid(study: OneTask) -> list[Sweep]:
    return own_sweeps(study, function_vectors(study))


def accuracies(found: Sequence[Sweep]) -> list[float]:
    return [sweep.best().accuracy for sweep in found]


def best_layer(study: OneTask) -> int:
    """By the mean over templates, the earliest on a tie."""
    found = task_iid(study)
    return max(
        steering_layers(study), key=lambda n: round(statistics.fmean(s.best(n).chosen_by for s in found), 9)
    )


@step(task_iid)
def iid(study: Steering) -> Columns:
    announce(study, "the steering sweep", transfer=False)
    cells, templates, grid = [], [], []
    for one in each_task(study, "steering"):
        name, found = one.data.name, task_iid(one)
        scores = accuracies(found)
        cells.append(
            {"task": name, "iid_mean": statistics.fmean(scores), "iid_best": max(scores)}
            | {"best_steering_layer": best_layer(one), "layers": study.specimen.shape.layers}
        )
        for template, sweep in zip(one.data.templates, found, strict=True):
            where = {"task": name, "template": template.id}
            templates.append(where | {"style": template.style} | rows([sweep.best()])[0])
            grid += [where | trial for trial in rows(sweep.trials)]
    return Columns(cells, {"steering.iid": templates, "steering.sweep": grid})
