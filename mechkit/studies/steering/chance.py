"""Whether the logit lens reads more of a task than it would by chance."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from mechkit.methods.chance import contrast_p, matching_p
from mechkit.methods.resampling import DIFFERENCE, over_inputs
from mechkit.methods.stats import rng_for
from mechkit.studies.steering.lens import TOP, differing_tokens, task_lens, unsteered
from mechkit.studies.steering.records import Columns
from mechkit.studies.steering.testbed import OneTask, Steering, each_task, lens_layers, lens_targets
from mechkit.studies.steps import step


@step(task_lens, "seed")
def lens_chance(study: Steering) -> Columns:
    # Each cell's reading is the best of many, and the best cell is then picked from those.
    readings = sum(len(task.templates) for task in study.data) * len(lens_layers(study))
    return Columns(
        [
            {"task": one.data.name, "polarity_p": _polarity_p(one)} | _beyond_chance(one, readings)
            for one in each_task(study, "the lens by chance")
        ]
    )


def _beyond_chance(study: OneTask, readings: int) -> dict[str, Any]:
    """The best template and layer's top-10, against the same guesses scored on the other inputs' answers."""
    from mechkit.methods.lenses import hits

    top10 = task_lens(study).top10
    _, layer, template = max((x, i, t) for t, row in enumerate(top10) for i, x in enumerate(row))
    guesses = study.specimen.engine.readout.top(unsteered(study)[template, :, layer], TOP)
    matches = hits(guesses[:, None], lens_targets(study)[template][None]).cpu().numpy()
    by_input = matches.diagonal() - matches.mean(1)
    excess = over_inputs(lambda means: means[:, 0], [by_input[None]], DIFFERENCE, study.seed)
    low, high = excess.interval or DIFFERENCE
    return {"lens_excess": excess.value, "lens_excess_low": low, "lens_excess_high": high} | {
        "lens_p": min(1.0, readings * matching_p(matches)),
        "pairs": len(matches),
    }


def _polarity_p(study: OneTask) -> float | None:
    """Of the mean cosine, since prompts lean together and so any direction can score 1 by their signs."""
    import torch

    from mechkit.methods.geometry import unit

    if task_lens(study).polarity is None:
        return None
    weights: Counter[int] = Counter()
    for positive, negative in differing_tokens(study):
        weights.update({negative: 1, positive: -1})
    engine, residuals = study.specimen.engine, unsteered(study)[:, :, : len(lens_layers(study))]
    leanings = unit(engine.readout.normed(residuals)).mean(1).flatten(0, 1)
    embeddings = engine.architecture.embed(torch.tensor([list(weights)], device=engine.device))[0]
    return contrast_p(
        leanings.cpu().double().numpy(),
        embeddings.detach().cpu().double().numpy(),
        np.array(list(weights.values()), float),
        rng_for(study.seed, "polarity"),
    )
