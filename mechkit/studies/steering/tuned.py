"""The tuned lens: what it reads, and how much it had to correct."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mechkit.methods.estimate import Estimate, Quantity
from mechkit.methods.resampling import DIFFERENCE, over_tasks_or_inputs, weighted_mean
from mechkit.progress import track
from mechkit.studies.steering.dialect import DIALECT, DIALECT_BY_TASK, Dialect, Dialects, TaskDialect
from mechkit.studies.steering.lens import task_lens, top10_hits, unsteered
from mechkit.studies.steering.records import CELLS
from mechkit.studies.steering.testbed import PROMPTS, Steering, each_task, lens_layers, lens_targets
from mechkit.studies.steps import Tables, rows, step, tensor_step

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.methods.lenses import Translator


@dataclass(frozen=True)
class TunedReading:
    task: str
    template: str
    layer: int
    top10: float


@dataclass(frozen=True)
class TunedLens:
    readings: list[TunedReading]
    dialect: list[Dialect]
    gain: Estimate
    """Tuned minus logit lens, over tasks, templates and layers."""
    dialect_by_task: list[TaskDialect]
    dialect_against_depth: Quantity

    def tables(self) -> Tables:
        best: dict[str, float] = {}
        for reading in self.readings:
            best[reading.task] = max(reading.top10, best.get(reading.task, 0.0))
        return {
            CELLS: [{"task": task, "tuned_lens": value} for task, value in best.items()],
            "steering.tuned_lens": rows(self.readings),
            DIALECT: rows(self.dialect),
            DIALECT_BY_TASK: rows(self.dialect_by_task),
        }


@tensor_step(PROMPTS, "tuned_lens")
def translators(study: Steering) -> dict[str, Tensor]:
    """Fitted to all tasks' prompts: `weight.N`, `bias.N` and any held-out `reduction.N` of lens layer N."""
    import torch

    from mechkit.methods.lenses import fit_affine, fit_diagonal, mse_reduction, split_rows

    pooled = torch.cat([unsteered(one).flatten(0, 1) for one in each_task(study, "unsteered prompts")])
    final, held_out = pooled[:, -1], split_rows(len(pooled), study.seed)[1]
    found: dict[str, Tensor] = {}
    for i, layer in enumerate(track(lens_layers(study), f"{study.specimen.name}: fitting the tuned lens")):
        early = pooled[:, i]
        if study.protocol.tuned_lens == "affine_kl" and layer < study.specimen.shape.layers - 1:
            logits, epochs = study.specimen.engine.readout.logits, study.sizes.affine_lens_epochs
            translator = fit_affine(early, final, logits, seed=study.seed, epochs=epochs)
        else:
            translator = fit_diagonal(early, final, seed=study.seed)
        found |= {f"weight.{layer}": translator.weight, f"bias.{layer}": translator.bias}
        if (reduction := mse_reduction(translator, early[held_out], final[held_out])) is not None:
            found[f"reduction.{layer}"] = torch.tensor([reduction])
    return found


@step(translators, task_lens)
def tuned_lens(study: Steering) -> TunedLens:
    import torch

    layers, fitted = lens_layers(study), translators(study)
    corrected = [(i, layer) for i, layer in enumerate(layers) if f"reduction.{layer}" in fitted]
    readings, changes, by_input, by_task = [], [], [], []
    for one, held_out in zip(each_task(study, "tuned lens"), _held_out(study), strict=True):
        name, residuals, plain = one.data.name, unsteered(one), task_lens(one)
        moved = torch.stack([translator_of(fitted, n)(residuals[:, :, i]) for i, n in enumerate(layers)], 2)
        hits = top10_hits(one, moved, lens_targets(one))
        changes.append(hits.mean(1).numpy() - plain.top10)
        by_input.append(hits.mean(2).numpy() - plain.by_input)
        for template, row in zip(one.data.templates, hits.mean(1).tolist(), strict=True):
            readings += [TunedReading(name, template.id, *at) for at in zip(layers, row, strict=True)]
        before, after = (
            (x - residuals[:, :, -1:]).square().mean(-1).flatten(0, 1)[held_out].sum(0).tolist()
            for x in (residuals, moved)
        )
        by_task += [
            TaskDialect(name, layer, len(hits), before[i], after[i], float(changes[-1][:, i].mean()))
            for i, layer in corrected
        ]

    change, total = np.concatenate(changes).mean(0).tolist(), study.specimen.shape.layers
    dialect = [Dialect(n, (n + 1) / total, float(fitted[f"reduction.{n}"]), change[i]) for i, n in corrected]
    gain = over_tasks_or_inputs(weighted_mean, by_input, DIFFERENCE, study.seed)
    against_depth = Dialects(rows(dialect), study.protocol, rows(by_task)).correction_against("depth")
    return TunedLens(readings, dialect, gain, by_task, against_depth)


def _held_out(study: Steering) -> list[list[int]]:
    """Each task's prompts that the translators were not fitted to, numbered within the task."""
    from mechkit.methods.lenses import split_rows

    ends = [0, *itertools.accumulate(len(task.templates) * len(task.pairs) for task in study.data)]
    held_out = split_rows(ends[-1], study.seed)[1]
    return [[n - start for n in held_out if start <= n < end] for start, end in itertools.pairwise(ends)]


def translator_of(fitted: dict[str, Tensor], layer: int) -> Translator:
    from mechkit.methods.lenses import Translator

    return Translator(fitted[f"weight.{layer}"], fitted[f"bias.{layer}"])
