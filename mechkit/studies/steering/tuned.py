"""The tuned lens: what it reads, how much it had to correct, and what both lenses make of the vectors."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mechkit.methods.estimate import Estimate, Quantity
from mechkit.methods.stats import bootstrap_mean, correlation
from mechkit.progress import track
from mechkit.studies.protocol import Protocol
from mechkit.studies.steering.lens import task_lens, top10_accuracy, unsteered
from mechkit.studies.steering.records import CELLS
from mechkit.studies.steering.sweep import function_vectors
from mechkit.studies.steering.testbed import (
    PROMPTS,
    Steering,
    each_task,
    lens_layers,
    lens_targets,
    steering_layers,
)
from mechkit.studies.steps import Tables, rows, step, tensor_step

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.methods.lenses import Translator

DIALECT = "steering.dialect"
_VOCABULARY_TOP = 50


@dataclass(frozen=True)
class Dialect:
    """One layer. The last is left out: it has no error to reduce."""

    layer: int
    depth: float
    mse_reduction: float
    top10_change: float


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

    @property
    def dialect_against_depth(self) -> Quantity:
        return correlation([d.depth for d in self.dialect], [d.mse_reduction for d in self.dialect], "layers")

    def tables(self) -> Tables:
        best: dict[str, float] = {}
        for reading in self.readings:
            best[reading.task] = max(reading.top10, best.get(reading.task, 0.0))
        return {
            CELLS: [{"task": task, "tuned_lens": value} for task, value in best.items()],
            "steering.tuned_lens": rows(self.readings),
            DIALECT: rows(self.dialect),
        }


@dataclass(frozen=True)
class Dialects:
    """Rows of `steering.dialect`, pooled over checkpoints."""

    rows: list[dict[str, Any]]
    protocol: Protocol

    @property
    def correction_against_readability(self) -> Quantity:
        return correlation(
            [r["mse_reduction"] for r in self.rows], [r["top10_change"] for r in self.rows], "layers"
        )


@dataclass(frozen=True)
class Projection:
    """The share of a vector's top 50 tokens that begin one of the task's answers."""

    task: str
    template: str
    layer: int
    logit_lens: float
    tuned_lens: float


@dataclass(frozen=True)
class Vocabulary:
    projections: list[Projection]

    @property
    def coherence(self) -> float:
        """The mean over all vectors, under the lens that makes it higher."""
        both = [(p.logit_lens, p.tuned_lens) for p in self.projections]
        return max(map(statistics.fmean, zip(*both, strict=True)))

    def tables(self) -> Tables:
        return {"steering.vocabulary": rows(self.projections)}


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
    readings, changes = [], []
    for one in each_task(study, "tuned lens"):
        residuals = unsteered(one)
        moved = torch.stack([_translator(fitted, n)(residuals[:, :, i]) for i, n in enumerate(layers)], dim=2)
        top10 = top10_accuracy(one, moved, lens_targets(one))
        changes.append(top10 - torch.tensor(task_lens(one).top10, dtype=torch.float64))
        for template, row in zip(one.data.templates, top10.tolist(), strict=True):
            readings += [
                TunedReading(one.data.name, template.id, *at) for at in zip(layers, row, strict=True)
            ]

    by_template = torch.cat(changes)
    dialect = [
        Dialect(layer, (layer + 1) / study.specimen.shape.layers, float(fitted[f"reduction.{layer}"]), change)
        for layer, change in zip(layers, by_template.mean(0).tolist(), strict=True)
        if f"reduction.{layer}" in fitted
    ]
    return TunedLens(readings, dialect, bootstrap_mean(by_template.mean(1).tolist(), seed=study.seed))


@step(translators)
def vocabulary(study: Steering) -> Vocabulary:
    import torch

    tokens, fitted, found = study.specimen.tokens, translators(study), []
    for one in each_task(study, "vocabulary projection"):
        answers = {answer for pair in one.data.pairs for answer in pair.answers}
        forms = (
            ids for answer in answers for ids in (tokens.bare(answer), tokens.continuation(f" {answer}"))
        )
        vectors = function_vectors(one)
        beginnings = torch.tensor(sorted(set(map(tokens.first_visible, forms))), device=vectors.device)
        for i, layer in enumerate(steering_layers(study)):
            both = torch.stack([vectors[:, i], _translator(fitted, layer)(vectors[:, i])], dim=1)
            top = study.specimen.engine.readout.top(both, _VOCABULARY_TOP)
            shares = torch.isin(top, beginnings).cpu().double().mean(-1).tolist()
            found += [
                Projection(one.data.name, t.id, layer, *s)
                for t, s in zip(one.data.templates, shares, strict=True)
            ]
    return Vocabulary(found)


def _translator(fitted: dict[str, Tensor], layer: int) -> Translator:
    from mechkit.methods.lenses import Translator

    return Translator(fitted[f"weight.{layer}"], fitted[f"bias.{layer}"])
