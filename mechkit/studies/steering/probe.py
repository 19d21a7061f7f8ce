"""The MLP probe and its control task, in which the answers are shuffled over the inputs."""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mechkit.studies.steering.lens import TOP, read_layers, unsteered
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.testbed import (
    PROMPTS,
    TARGETS,
    OneTask,
    Steering,
    each_task,
    lens_targets,
    steering_layers,
)
from mechkit.studies.steps import step

CONTROL_SEED = 1234


@dataclass(frozen=True)
class Probed:
    """Top-10 accuracy on inputs that the probe never saw in any template."""

    layer: int
    real: float
    control: float


@step(PROMPTS, TARGETS)
def task_probe(study: OneTask) -> list[Probed]:
    import torch

    from mechkit.methods.lenses import split_rows
    from mechkit.methods.mlp_probe import mlp_top_k

    residuals, targets, classes = unsteered(study), lens_targets(study), study.specimen.shape.vocabulary
    layers = steering_layers(study)
    if (others := study.sizes.probe_other_tokens) is not None:
        layers = sorted({*layers, study.specimen.shape.layers - 1})
        answers = targets[targets >= 0].unique()
        distractors = torch.from_numpy(np.random.default_rng(0).permutation(classes)).to(answers)
        kept = torch.cat([answers, distractors[~torch.isin(distractors, answers)][:others]]).sort().values
        targets, classes = torch.where(targets >= 0, torch.searchsorted(kept, targets), -1), len(kept)

    pairs = len(study.data.pairs)
    train, test = split_rows(pairs, study.seed)
    shuffled = targets[:, _shuffle(pairs)]

    # Each layer twice: with the real answers, then with the shuffled ones.
    x = torch.stack([residuals[:, :, read_layers(study).index(layer)] for layer in layers for _ in range(2)])
    labels = torch.stack([targets, shuffled] * len(layers))
    seen = x[:, :, train].flatten(1, 2), labels[:, :, train, 0].flatten(1, 2)
    unseen = x[:, :, test].flatten(1, 2), labels[:, :, test].flatten(1, 2)
    hidden, unload = study.sizes.probe_hidden, study.specimen.bench.unload
    found = mlp_top_k(*seen, *unseen, classes=classes, hidden=hidden, seed=study.seed, make_room=unload)
    return list(map(Probed, layers, found[::2], found[1::2]))


def room(targets: Sequence[Sequence[int]], seed: int) -> dict[str, float]:
    """What bounds a probe on `targets` [pairs, answers], whatever the features.

    It can at best name the answers that training holds, and its control can always give the ten commonest.
    """
    from mechkit.methods.lenses import split_rows

    train, test = split_rows(len(targets), seed)

    def covered(answers: Sequence[Sequence[int]], guesses: int | None) -> float:
        known = {token for token, _ in Counter(answers[n][0] for n in train).most_common(guesses)}
        return statistics.fmean(not known.isdisjoint(answers[n]) for n in test)

    return {
        "mlp_ceiling": covered(targets, None),
        "mlp_constant": covered([targets[n] for n in _shuffle(len(targets))], TOP),
        "mlp_inputs": len(test),
    }


@step(task_probe)
def mlp_probe(study: Steering) -> Columns:
    cells, details = [], []
    for one in each_task(study, "MLP probe"):
        task = dataclasses.replace(one.data, pairs=one.data.probe_pairs or one.data.pairs, probe_pairs=())
        (targets,) = lens_targets(one.on(dataclasses.replace(task, templates=task.templates[:1]))).tolist()
        bounds = room(targets, study.seed)
        # With no test answer in training there is nothing to learn, and a score of 0 would mislead.
        found = task_probe(one.on(task)) if bounds["mlp_ceiling"] else []
        best = max(found, key=lambda row: row.real, default=None)
        scores = {f"mlp_{name}": best and getattr(best, name) for name in ("real", "control", "layer")}
        cells.append({"task": task.name} | scores | bounds)
        details += [{"task": task.name} | vars(row) for row in found]
    return Columns(cells, {"steering.probe": details})


def _shuffle(pairs: int) -> list[int]:
    order: list[int] = np.random.default_rng(CONTROL_SEED).permutation(pairs).tolist()
    return order
