"""What the logit lens reads from a task's prompts, before and after steering."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.inputs.tasks import Task
from mechkit.methods.resampling import difference_of_shares
from mechkit.models.tokens import Ids
from mechkit.progress import track
from mechkit.studies import primitives
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.sweep import (
    STEERING,
    Sweep,
    accuracies,
    best_steer,
    function_vectors,
    iid_sweeps,
    injections,
    swept_tasks,
)
from mechkit.studies.steering.testbed import (
    TARGETS,
    OneTask,
    Steering,
    bare_prompts,
    each_task,
    lens_layers,
    lens_targets,
)
from mechkit.studies.steps import Study, step

if TYPE_CHECKING:
    from torch import Tensor

TOP = 10
POLARITY_TASK = "sentiment_flip"
_POLARITY_NOTE = (
    f"In the 2×2 matrix, {POLARITY_TASK} is read by a polarity score, which counts only beyond its own null."
)


@dataclass(frozen=True)
class Readings:
    top10: list[list[float]]
    """By template, then lens layer."""
    by_input: list[list[float]]
    """The same hits by template, then pair: their mean over the layers."""
    polarity: list[list[float]] | None = None


def read_layers(study: OneTask | Steering) -> list[int]:
    """The lens layers, and the last one, which the tuned lens aims at."""
    return sorted({*lens_layers(study), study.specimen.shape.layers - 1})


def unsteered(study: OneTask) -> Tensor:
    """[templates, pairs, read layers, width], over all the task's pairs."""
    found = primitives.stacked(
        study.specimen, _prompts(study), "resid_post", read_layers(study), keep_prefix=True
    )
    return found.unflatten(0, (len(study.data.templates), -1))


def _prompts(study: OneTask) -> list[Ids]:
    task = study.data
    return [ids for template in task.templates for ids in bare_prompts(study, template, task.pairs)]


def top10_hits(study: OneTask, residuals: Tensor, targets: Tensor) -> Tensor:
    """[..., pairs, layers] of `residuals` [..., pairs, layers, width], `targets` [..., pairs, answers]."""
    return study.specimen.engine.readout.among_top(residuals, targets[..., None, :], TOP).cpu().double()


@step("position", TARGETS)
def task_lens(study: OneTask) -> Readings:
    residuals = unsteered(study)[:, :, : len(lens_layers(study))]
    hits = top10_hits(study, residuals, lens_targets(study))
    polarity = _polarity(study, residuals) if study.data.name == POLARITY_TASK else None
    return Readings(hits.mean(1).tolist(), hits.mean(2).tolist(), polarity)


@step(task_lens, "threshold")
def logit_lens(study: Steering) -> Columns:
    cells, details, layers = [], [], lens_layers(study)
    for one in each_task(study, "logit lens"):
        name, found = one.data.name, task_lens(one)
        means = (round(statistics.fmean(column), 9) for column in zip(*found.top10, strict=True))
        reached = (
            n for n, mean in zip(layers, means, strict=True) if mean >= float(study.protocol.threshold)
        )
        cells.append(
            {"task": name, "lens": max(map(max, found.polarity or found.top10))}
            | {"lens_first_token": max(map(max, found.top10)), "first_decodable_layer": next(reached, None)}
        )
        details += [
            {"task": name, "template": template.id, "layer": layer, "top10": found.top10[t][i]}
            | {"polarity": found.polarity[t][i] if found.polarity else None}
            for t, template in enumerate(one.data.templates)
            for i, layer in enumerate(layers)
        ]
    has_polarity = any(task.name == POLARITY_TASK for task in study.data)
    return Columns(cells, {"steering.lens": details}, [_POLARITY_NOTE] if has_polarity else [])


@dataclass(frozen=True)
class Delta:
    template: str
    layer: int
    steered: float
    delta: float


@step(task_lens, STEERING)
def task_deltas(swept: Study[tuple[Task, list[Sweep]]]) -> list[Delta]:
    """Top-10 accuracy under each template's best steering, at the layers that the vector reaches."""
    task, own = swept.data
    study = swept.on(task)
    layers, found = lens_layers(study), []
    steers = [best_steer(study, *each) for each in zip(function_vectors(study), own, strict=True)]
    edits, targets, before = injections(study, steers, len(task.pairs)), lens_targets(study), task_lens(study)
    # All templates in one list, as the lens read them, so that its prefill serves again.
    residuals = primitives.stacked(
        study.specimen, _prompts(study), "resid_post", layers, edits=edits, keep_prefix=True
    )
    for t, steered in enumerate(residuals.split(len(task.pairs))):
        first = layers.index(steers[t].layer)
        for i, after in enumerate(top10_hits(study, steered[:, first:], targets[t]).mean(0).tolist(), first):
            found.append(Delta(task.templates[t].id, layers[i], after, after - before.top10[t][i]))
    return found


def passes_gate(study: OneTask, own: list[Sweep]) -> bool:
    """Deltas and patching are measured where the best template steers."""
    return max(accuracies(own)) > float(study.protocol.threshold)


@step(task_deltas, iid_sweeps, "threshold")
def deltas(study: Steering) -> Columns:
    cells, details = [], []
    for one, own in track(swept_tasks(study), f"{study.specimen.name}: post-steering lens"):
        found = task_deltas(study.on((one.data, own))) if passes_gate(one, own) else []
        largest = low = high = None
        if found:
            best, n = max(found, key=lambda row: row.delta), len(one.data.pairs)
            largest = best.delta
            low, high = difference_of_shares(best.steered, n, best.steered - largest, n)
        cells.append(
            {"task": one.data.name, "largest_delta": largest}
            | {"largest_delta_low": low, "largest_delta_high": high}
        )
        details += [{"task": one.data.name} | vars(row) for row in found]
    return Columns(cells, {"steering.deltas": details})


def differing_tokens(study: OneTask) -> list[tuple[int, int]]:
    """The first token in which each input differs from its output, and the output's token there."""
    differing = []
    for pair in study.data.pairs:
        positive, negative = (study.specimen.tokens.continuation(f" {x}") for x in (pair.input, pair.output))
        differing += [(p, n) for p, n in zip(positive, negative, strict=False) if p != n][:1]
    return differing


def _polarity(study: OneTask, residuals: Tensor) -> list[list[float]] | None:
    """The share of prompts whose normed residual leans toward the negative words' embeddings."""
    import torch

    if not (differing := differing_tokens(study)):
        return None
    engine = study.specimen.engine
    means = engine.architecture.embed(torch.tensor(differing, device=engine.device)).float().mean(0)
    leaning: Tensor = engine.readout.normed(residuals) @ (means[1] - means[0]) > 0
    return leaning.cpu().double().mean(1).tolist()
