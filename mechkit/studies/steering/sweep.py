"""Function vectors, and steering with them over layers and strengths. Each template's grid is saved on its own."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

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


def injection(study: OneTask, vector: Tensor, layer: int, strength: float) -> Edit:
    from mechkit.engine.edits import Add

    return Add(Site("resid_post", layer), vector, float(strength), study.protocol.inject == "every_step")


def correct(
    study: OneTask, template: Template, variants: Sequence[Variant], limit: int | None = None
) -> Tensor:
    """[test inputs, variants], on the host, as 0 or 1."""
    test = split(study).test
    prompts, wanted = bare_prompts(study, template, test), expected(study, test)
    found = primitives.outcomes(study.specimen, prompts, wanted, variants, limit or study.data.max_new_tokens)
    return found["correct"].cpu().double()


def sweeps(study: OneTask, template: Template, sources: Tensor, *, refine: bool) -> list[Sweep]:
    """One sweep of `template`'s prompts for each of `sources` [sources, steering layers, width]."""
    layers, (choose, score) = steering_layers(study), halves(study)
    vectors = [dict(zip(layers, source, strict=True)) for source in sources]
    found = [Sweep([]) for _ in vectors]

    def attempt(grid: list[tuple[int, int, float]]) -> None:
        outcomes = correct(study, template, [[injection(study, vectors[s][n], n, a)] for s, n, a in grid])
        scored, choosing = outcomes[score].mean(0).tolist(), outcomes[choose].mean(0).tolist()
        for (source, layer, strength), *accuracies in zip(grid, scored, choosing, strict=True):
            found[source].trials.append(Trial(layer, strength, *accuracies))

    cells = [(source, layer) for source in range(len(vectors)) for layer in layers]
    attempt([(source, layer, strength) for source, layer in cells for strength in study.sizes.strengths])
    if refine and (margin := study.sizes.refinement):
        attempt(
            [(s, n, found[s].best(n).strength + change) for s, n in cells for change in (-margin, margin)]
        )
    return found


def own_sweeps(study: OneTask, vectors: Tensor) -> list[Sweep]:
    """Each template steered by its own row of `vectors` [templates, steering layers, width]."""
    pairs = zip(study.data.templates, vectors, strict=True)
    return [sweeps(study, template, vector[None], refine=True)[0] for template, vector in pairs]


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
