"""Records in which the four theses of "Steerable but Not Decodable" are true, at its printed figures.

The audited checkpoint is one of the paper's six, at random, and the pool is all six. A printed accuracy is
already the best of a sweep, so it is drawn as one setting's. "The default pair" is SmolLM2-135M and its tuned
twin under `quick`; "the grid" is that base under `paper`, on antonym, country_capital and first_letter.
"""

import itertools
import math
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from fixtures.printed import printed, read_figures
from fixtures.resampling import Array
from fixtures.steering import baselines
from fixtures.steering.cells import Cells
from fixtures.steering.chance import excess_columns
from fixtures.steering.choices import PROFILES, Choices
from fixtures.steering.geometry import Geometry, Points
from fixtures.steering.inputs import bundled_tasks, sized
from fixtures.steering.published import FOLDER, printed_table
from fixtures.steering.records import CELLS, INPUTS, Columns
from fixtures.steering.scoring import Score
from fixtures.steering.sweep import Setting, Sweep, where_it_steers
from fixtures.steering.testbed import OneTask, Steering, lens_layers, split, steering_layers
from fixtures.steering.transfer import Directed, Point, TaskTransfer, Transfer, summarised
from fixtures.steering.vocabulary import TOP_TOKENS, Projection, Vocabulary
from mechkit import Study, Subject
from mechkit.report.tables import TableSet

Hits = NDArray[np.bool_]

# Shares of the variance behind an outcome. They are the default pair's tetrachoric correlations: 0.50 between
# two templates, and 0.68 between two layers of one.
INPUT, INPUT_IN_TEMPLATE = 0.50, 0.18
# The variance of a task's templates' accuracies, as a share of the most that their mean allows (Table 13).
TEMPLATES_VARY = 0.22
# Of a vector's gain over zero-shot, what random vectors and another task's get too, and what is left on
# held-out inputs: on the default base, and on the grid. The grid tried no other task's, so there they lead
# random ones by as much as under `quick`.
CONTROLS = {"quick": (0.10, 0.44, 0.71), "paper": (0.34, 0.68, 0.92)}
# In depth: the deviations of cells' best layers and of their distances to the first decodable one, on the
# SmolLM2-360M pair (tests/fixtures/steering/smollm2-360m.json). There too, transfer at an average layer is
# this share of that at the best.
BEST_VARIES, DISTANCE_VARIES, AT_AVERAGE_LAYER = 0.10, 0.12, 0.76
# In depth. A fifth of the layers below its best, a vector of the default pair keeps under 0.4 of its gain.
PEAK_WIDTH = 0.15
# Of the lens's hits, those that guesses for another input would score too: about half on the default pair.
BY_CHANCE = 0.5
# The tuned lens reads one cell that the logit lens does not (Table 6), so at above the threshold.
CLOSED = 0.12


def draw(profile: str, rng: np.random.Generator) -> dict[str, dict[str, object]]:
    pool = [_Checkpoint(summary, profile, rng) for summary in printed_table("per_model")]
    audited, columns = pool[rng.integers(len(pool))], {each.name: each.columns() for each in pool}
    own = _cells({audited.name: [*columns[audited.name], audited.lens_chance()]})
    names = "zero_shot", "random_vector", "wrong_task", "held_out", "lens_chance"
    pooled = _cells(columns)
    return {
        "audited": {f"{name}_cells": own for name in names}
        | {
            "transfer": audited.transfer(),
            "geometry": audited.geometry(),
            "vocabulary": audited.vocabulary(),
        },
        "all": {"whole_pool": None, "lens_cells": pooled, "either_lens_cells": pooled},
    }


def _cells(by_subject: dict[str, list[Columns]]) -> Cells:
    tables = TableSet()
    for name, records in by_subject.items():
        for record in records:
            tables.add(name, record.tables())
    tidy = tables.tidy(list(by_subject))
    return Cells(tidy[CELLS], Choices(), tidy[INPUTS])


class _Task:
    """One task on one checkpoint: its printed figures, and how hard each of its test inputs is."""

    def __init__(self, study: OneTask, model: str, rng: np.random.Generator) -> None:
        self.study, self.name, self.templates, self._rng = study, study.data.name, study.data.templates, rng
        rows = (row for table in ("steering", "decoders") for row in printed_table(table))
        first, second = (row for row in rows if (row["model"], row["task"]) == (model, self.name))
        self.printed = first | second
        count, inputs = len(self.templates), len(split(study).test)
        self.iid = _scattered(self.printed["iid_mean"], TEMPLATES_VARY, count, rng)
        self._hard = rng.normal(0, INPUT**0.5, inputs) + rng.normal(
            0, INPUT_IN_TEMPLATE**0.5, (count, inputs)
        )

    def hits(self, accuracies: ArrayLike) -> Hits:
        """[..., templates, inputs], at `accuracies` [..., templates]."""
        level = special.ndtri(np.clip(accuracies, 0, 1))[..., None] - self._hard
        return np.asarray(self._rng.normal(0, (1 - INPUT - INPUT_IN_TEMPLATE) ** 0.5, level.shape) < level)

    def with_gain(self, share: ArrayLike) -> Hits:
        """Under vectors that give this share [..., 1] of the real ones' gain over zero-shot."""
        unaided = self.printed["zero_shot"] / self.printed["iid_mean"]
        return self.hits(self.iid * (unaided + np.multiply(share, 1 - unaided)))


class _Checkpoint:
    def __init__(self, summary: dict[str, Any], profile: str, rng: np.random.Generator) -> None:
        self.name, self._summary, self._profile, self._rng = summary["model"], summary, profile, rng
        self._layers = next(int(r["n_layers"]) for r in printed_table("decoders") if r["model"] == self.name)
        subject = cast(Subject, SimpleNamespace(shape=SimpleNamespace(layers=self._layers)))
        sizes = PROFILES[profile]
        self._study: Steering = Study(subject, sized(bundled_tasks(), sizes), Choices(), sizes)
        self._tasks = [_Task(self._study.on(task), self.name, rng) for task in self._study.data]

    def columns(self) -> list[Columns]:
        study, (random, wrong, held_out) = self._study, CONTROLS[self._profile]
        steered = [task.with_gain(1) for task in self._tasks]

        def scores(share: float) -> list[list[Score]]:
            return [_scores(task.with_gain(share)) for task in self._tasks]

        cells = [
            {"task": task.name, "iid_best": x.mean(1).max(), "test_inputs": x.shape[1]}
            | self._readings(task)
            | self._steering_and_reading_layers(task)
            for task, x in zip(self._tasks, steered, strict=True)
        ]
        return [
            baselines.columns(study, "iid_mean", [*map(_scores, steered)]),
            baselines.columns(study, "zero_shot", scores(0)),
            baselines.columns(study, "wrong_task_mean", scores(wrong)),
            baselines.against_random(study, [x.mean(0) for x in steered], scores(random)),
            baselines.columns(
                study.varied(selection="held_out"),
                "held_out_gain",
                [_scores((1.0 * t.with_gain(held_out) - t.with_gain(0))[:, ::2]) for t in self._tasks],
            ),
            Columns(cells),
        ]

    def lens_chance(self) -> Columns:
        cells, readings = [], sum(len(task.templates) for task in self._tasks) * len(lens_layers(self._study))
        for task in self._tasks:
            own = np.eye(len(task.study.data.pairs), dtype=bool)
            matches = self._rng.random(own.shape) < task.printed["logit_lens"] * np.where(own, 1, BY_CHANCE)
            cells.append({"task": task.name} | excess_columns(task.name, matches, readings, self._study.seed))
        return Columns(cells)

    def vocabulary(self) -> Vocabulary:
        """Table 25's shares. Those of templates scatter by their mean, about as on the default pair."""
        found, layers = [], steering_layers(self._study)
        means = [self._summary[f"vocab_{lens}_fraction"] for lens in ("logit", "tuned")]
        for task in self._tasks:
            for template, factor in zip(
                task.templates, self._rng.exponential(size=len(task.iid)), strict=True
            ):
                hits = self._rng.binomial(
                    TOP_TOKENS, np.minimum(factor * np.array(means), 1), (len(layers), 2)
                )
                shares = zip(layers, (hits / TOP_TOKENS).tolist(), strict=True)
                found += [Projection(task.name, template.id, layer, *both) for layer, both in shares]
        return Vocabulary(found)

    def transfer(self) -> Transfer:
        return summarised(self._study, [*map(self._pairs, self._tasks)])

    def geometry(self) -> Any:
        """Only what the thesis needs, as each figure costs a bootstrap over ten thousand points."""
        layers, templates = steering_layers(self._study), len(self._tasks[0].templates)
        means = AT_AVERAGE_LAYER * np.array([task.printed["iid_mean"] for task in self._tasks])
        within = means.var() * (1 / self._summary["r2_task"] - 1) / (means * (1 - means)).mean()
        shape = templates - 1, len(layers), templates
        accuracies = np.stack([_scattered(x, within, math.prod(shape), self._rng) for x in means])
        tasks = []
        for task, own, cosines in zip(self._tasks, accuracies, self._cosines(accuracies), strict=True):
            hits = task.hits(own.reshape(shape)).reshape(len(own), -1)
            points = zip(cosines.tolist(), hits.mean(1).tolist(), strict=True)
            found = [Point(task.name, "", "", 0, cosine, 1.0, x) for cosine, x in points]
            tasks.append(TaskTransfer([], found, [], [*map(tuple, hits.tolist())]))
        all_ = Points(tasks, self._study.seed)
        return printed(
            Geometry, {"cosine_r": all_.against(all_.cosines), "cosine_added_r2": all_.cosine_added_r2()}
        )

    def _readings(self, task: _Task) -> dict[str, Any]:
        pairs, rate = len(task.study.data.pairs), task.printed["logit_lens"]
        hard = self._rng.random(pairs)
        either = max(rate, CLOSED * self._summary["tuned_closed"])
        read = {"lens": float((hard < rate).mean()), "either_lens": float((hard < either).mean())}
        return read | {"pairs": pairs, "polarity_p": 0.0}

    def _steering_and_reading_layers(self, task: _Task) -> dict[str, Any]:
        """Appendix O's best layer for the checkpoint, and its median distance to the first decodable one."""
        text, layers, total = read_figures(FOLDER), steering_layers(self._study), self._layers
        best = self._rng.normal(text["best_layer"][self.name] - 1, BEST_VARIES * total)
        first = best + self._rng.normal(text["pooled"]["median_gap_in_layers"], DISTANCE_VARIES * total)
        share = np.exp(-0.5 * ((np.array(layers) - best) / total / PEAK_WIDTH) ** 2)
        sweeps = [
            Sweep([Setting(layer, 1, *score) for layer, score in zip(layers, _scores(hits), strict=True)])
            for hits in task.with_gain(share[:, None]).swapaxes(0, 1)
        ]
        read = min(lens_layers(self._study), key=lambda layer: abs(layer - first))
        is_read = task.printed["logit_lens"] > float(Choices.threshold)
        return where_it_steers(task.study, sweeps) | {"first_decodable_layer": read if is_read else None}

    def _pairs(self, task: _Task) -> TaskTransfer:
        """A vector transfers at its own accuracy, less the printed gap in proportion (Table 15)."""
        mean = np.mean([x for each in self._tasks if (x := each.printed["iid_mean"]) > 0.1])
        kept, count = 1 + self._summary["ood_gap"] / mean, len(task.templates)
        own, other = _scores(task.hits(task.iid)), task.hits(np.tile(kept * task.iid[:, None], count))
        found = TaskTransfer([], [], [], [])
        for (s, source), (t, target) in itertools.permutations(enumerate(task.templates), 2):
            (score,), names = _scores(other[s, [t]]), (task.name, source.id, target.id)
            same_style = source.style == target.style
            found.pairs.append(Directed(*names, same_style, own[s].accuracy, score.accuracy))
            found.pair_outcomes.append((own[s].correct, score.correct))
        return found

    def _cosines(self, accuracies: Array) -> Array:
        """[tasks, points], up to scale, with the printed pooled r and ΔR² (§4.3, Table 4)."""
        between = np.broadcast_to(accuracies.mean(1, keepdims=True), accuracies.shape) - accuracies.mean()
        within = accuracies - accuracies.mean(1, keepdims=True)
        r2, added = between.var() / accuracies.var(), self._summary["delta_r2"]
        partial = math.copysign(added**0.5, self._summary["cosine_coef"])
        # Where no r is printed, the cosine is unrelated to the task.
        r = self._summary["pooled_r"] or partial
        by_task = optimize.brentq(lambda x: x * r2**0.5 + partial * (1 - x * x) ** 0.5 - r, -0.9, 0.9)
        by_point = partial * ((1 - by_task**2) / (1 - r2)) ** 0.5
        noise = self._rng.normal(size=accuracies.shape)
        for part in (between, within):
            noise -= part * (noise * part).sum() / (part * part).sum()
        weights = by_task, by_point, (1 - by_task**2 - by_point**2) ** 0.5
        parts = zip(weights, (between, within, noise), strict=True)
        return np.asarray(sum(weight * part / part.std() for weight, part in parts))


def _scattered(mean: float, share: float, count: int, rng: np.random.Generator) -> Array:
    """Accuracies around `mean`, whose variance is this `share` of the most that it allows."""
    return rng.beta(*(max(x * (1 / share - 1), 1e-9) for x in (mean, 1 - mean)), size=count)


def _scores(hits: NDArray[Any]) -> list[Score]:
    """Of each row."""
    return [Score(x, x, tuple(row)) for x, row in zip(hits.mean(1).tolist(), hits.tolist(), strict=True)]
