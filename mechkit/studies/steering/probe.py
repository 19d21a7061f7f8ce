"""The MLP probe and its control task, in which the answers are shuffled over the inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechkit.studies.steering.lens import read_layers, unsteered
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
    shuffled = targets[:, np.random.default_rng(CONTROL_SEED).permutation(pairs).tolist()]

    # Each layer twice: with the real answers, then with the shuffled ones.
    x = torch.stack([residuals[:, :, read_layers(study).index(layer)] for layer in layers for _ in range(2)])
    labels = torch.stack([targets, shuffled] * len(layers))
    seen = x[:, :, train].flatten(1, 2), labels[:, :, train, 0].flatten(1, 2)
    unseen = x[:, :, test].flatten(1, 2), labels[:, :, test].flatten(1, 2)
    found = mlp_top_k(*seen, *unseen, classes=classes, hidden=study.sizes.probe_hidden, seed=study.seed)
    return list(map(Probed, layers, found[::2], found[1::2]))


@step(task_probe)
def mlp_probe(study: Steering) -> Columns:
    cells, details = [], []
    for one in each_task(study, "MLP probe"):
        name, found = one.data.name, task_probe(one)
        best = max(found, key=lambda row: row.real)
        cells.append(
            {"task": name, "mlp_real": best.real, "mlp_control": best.control, "mlp_layer": best.layer}
        )
        details += [{"task": name} | vars(row) for row in found]
    return Columns(cells, {"steering.probe": details})
