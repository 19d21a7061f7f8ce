"""The steering study's nulls and intervals, on constructed outcomes."""

import dataclasses
import json
from statistics import fmean

import numpy as np
import pytest
import torch
from mechkit.studies.protocol import PROFILES, Protocol
from scipy import stats

from fixtures.steering import baselines, geometry, patching, probe, sweep, transfer, vocabulary
from fixtures.steering.cells import Cells
from fixtures.steering.dialect import Dialects
from fixtures.steering.inputs import bundled_tasks
from fixtures.steering.scoring import Score
from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Undefined
from mechkit.methods.stats import r_squared
from tests.claims.judging import judge
from tests.claims.steering_records import BOTH, ECHO, SAND, cells, tracking
from tests.harness import ROOT
from tests.studies import material
from tests.studies.test_summaries import outcomes, sweep_of, task_transfer

STORED = json.loads((ROOT / "reports/smollm2-360m/claims.json").read_bytes())["tables"]


def plainly_by_task(tasks, statistic):
    """The interval of `statistic` over lists of tasks drawn with replacement."""
    rng = np.random.default_rng(0)
    draws = [statistic([tasks[n] for n in rng.integers(len(tasks), size=len(tasks))]) for _ in range(1500)]
    return np.nanpercentile(draws, [2.5, 97.5])


def column(tasks, name):
    return np.array([getattr(row, name) for task in tasks for row in task])


def r_of(first, second):
    return lambda tasks: np.corrcoef(column(tasks, first), column(tasks, second))[0, 1]


def task_r2(tasks, *more):
    identity = np.concatenate([[column([task], "accuracy").mean()] * len(task) for task in tasks])
    return r_squared(column(tasks, "accuracy"), identity, *(column(tasks, name) for name in more))


@pytest.fixture
def stored_grid(monkeypatch):
    """SmolLM2-360M-Instruct's transfer grid, which the two summaries then read."""

    def records(kind, table, task):
        rows = (r for r in STORED[table] if r["subject"].endswith("Instruct") and r["task"] == task.name)
        return [kind(*(row[field.name] for field in dataclasses.fields(kind))) for row in rows]

    tables = (transfer.Directed, "steering.transfer"), (transfer.Point, "steering.geometry")
    grid = [task_transfer(*(records(*table, task) for table in tables)) for task in bundled_tasks()]
    for module in (transfer, geometry):
        monkeypatch.setattr(module, "grid", lambda study: grid)
    return grid


def test_summaries_of_template_pairs_resample_tasks(steering, stored_grid):
    def style(tasks):
        accuracy, same = column(tasks, "accuracy"), column(tasks, "same_style")
        return accuracy[same].mean() - accuracy[~same].mean()

    pairs, points = [task.pairs for task in stored_grid], [task.points for task in stored_grid]
    moved, shape = transfer.transfer.function(steering), geometry.geometry.function(steering)
    within = [r_of("cosine", "accuracy")([task]) for task in points if np.ptp(column([task], "accuracy"))]
    for found, tasks, statistic in [
        (moved.source_quality, pairs, r_of("source_iid", "accuracy")),
        (moved.style_difference, pairs, style),
        (shape.cosine_r, points, r_of("cosine", "accuracy")),
        (shape.norm_r, points, r_of("source_norm", "accuracy")),
        (shape.task_r2, points, task_r2),
        (shape.cosine_added_r2, points, lambda tasks: task_r2(tasks, "cosine") - task_r2(tasks)),
        (shape.cosine_r_within_tasks, within, fmean),
    ]:
        plain = plainly_by_task(tasks, statistic)
        assert (found.value, found.n, found.unit) == (pytest.approx(statistic(tasks)), 12, "tasks")
        assert found.interval == pytest.approx(plain, abs=0.12 * np.ptp(plain))


def test_summaries_of_one_tasks_template_pairs_resample_its_inputs(steering, stored_grid):
    del stored_grid[1:]
    moved, shape = transfer.transfer.function(steering), geometry.geometry.function(steering)
    for found in (moved.gap, moved.style_difference, shape.cosine_r, shape.cosine_r_within_tasks):
        assert (found.n, found.unit) == (10, "inputs")
        assert found.interval[0] < found.value < found.interval[1]


def test_the_dialects_correlation_resamples_tasks_across_checkpoints():
    rng, where = np.random.default_rng(0), [{"subject": s, "layer": n} for s in "ab" for n in range(4)]
    # [tasks, error before and after and the change in top-10, layers of both checkpoints]
    parts = rng.random((8, 3, 8)) + np.array([2, 0, 0])[:, None] + np.array([0, 0.1, 0.1])[:, None] * range(8)

    def layers(tasks):
        before, after, change = np.mean(tasks, axis=0)
        return 1 - after / before, change

    rows = [
        at | {"mse_reduction": x, "top10_change": y} for at, x, y in zip(where, *layers(parts), strict=True)
    ]
    by_task = [
        at | {"task": str(n), "templates": 3, "error_before": a, "error_after": b, "top10_change": c}
        for n, task in enumerate(parts)
        for at, (a, b, c) in zip(where, task.T, strict=True)
    ]
    found = Dialects(rows, Protocol(), by_task).correction_against_readability
    plain = plainly_by_task(parts, lambda tasks: np.corrcoef(*layers(tasks))[0, 1])
    assert (found.n, found.unit, found.interval) == (8, "tasks", pytest.approx(plain, abs=0.04))
    assert Dialects(rows, Protocol(), by_task[:-4]).correction_against_readability.unit == "layers"


@pytest.mark.parametrize(("own", "random", "p"), [(5, 0, 1 / 32), (6, 2, 1 / 16), (6, 6, 1), (0, 6, 1)])
def test_a_cell_beats_random_vectors_by_a_sign_test_on_its_inputs(steering, monkeypatch, own, random, p):
    monkeypatch.setattr(baselines, "iid_sweeps", lambda study: [[sweep_of(0, own / 6)]] * 2)
    monkeypatch.setattr(baselines, "own_sweeps", lambda *given: [[sweep_of(random / 6, 0)]] * 2)
    cell = baselines.random_vectors.function(steering).cells[0]
    assert (cell["random_p"], cell["beats_random"]) == (p, p < 0.05)


def test_an_unproven_lead_over_random_vectors_is_no_sand_cell_but_widens_both_shares():
    def shares(random):
        echo = ECHO | {"random_mean": random}
        found = cells(*[BOTH] * 6, *[SAND | echo] * 3, *[BOTH | echo] * 3)
        assert found.matrix == {"both": 6, "decodable only": 3, "steerable only": 0, "neither": 3}
        assert found.no_better_than_random == 6
        return found.share_of("steerable only").interval, found.share_of("decodable only").interval

    none, three = (stats.binomtest(hits, 12).proportion_ci(method="wilson") for hits in (0, 3))
    assert np.allclose(shares(random=0.8), [none, three])
    assert np.allclose(shares(random=0.7), [(0, three.high)] * 2)


def test_a_task_that_steers_is_sand_where_its_polarity_is_within_chance():
    flip = BOTH | {"task": "sentiment_flip", "lens": 0.99}
    assert [len(cells(flip | {"polarity_p": p}).sand()) for p in (0.049, 0.05)] == [0, 1]


@pytest.mark.parametrize(
    "asked",
    [
        lambda old: old.share_of("steerable only"),
        lambda old: old.largest_steered_gap,
        lambda old: old.lens_wins(),
        lambda old: old.read_after_steer,
        lambda old: old.sand_persisting,
        lambda old: old.sand_closed_by_probe,
        lambda old: old.patch_peak_distance,
    ],
)
def test_cells_stored_without_the_controls_give_no_value(asked):
    added = "beats_random", "polarity_p", "whole_grid"
    rows = [{name: x for name, x in row.items() if name not in added} for row in STORED["steering.cells"]]
    with pytest.raises(NotApplicable, match=r"SmolLM2-360M is from an earlier release.*run that checkpoint"):
        asked(Cells(rows, Protocol()))


def test_the_random_vectors_correlation_stands_beside_the_real_ones():
    _, evidence = judge("steering.tracks-zero-shot", tracking("zero_shot", 0.7))
    assert evidence.notes == ["With random vectors in place of the real ones, r is -0.70."]


def test_an_extreme_resamples_tasks_and_with_one_task_allows_for_its_inputs():
    gaps = np.linspace(0.2, 0.8, 12)
    found = cells(*({"iid_best": gap + 0.1, "lens": 0.1} for gap in gaps)).largest_steered_gap
    assert found.interval == pytest.approx(plainly_by_task(gaps, max), abs=0.06)
    low, high = cells({"iid_best": 0.9, "lens": 0.1}).largest_steered_gap.interval
    assert (low, high) == pytest.approx((0.484, 0.896), abs=1e-3)


@pytest.mark.parametrize(
    ("depths", "best", "at_edge"),
    [
        ((0.3, 0.5, 0.7), 9, True),
        ((0.3, 0.5, 0.7), 15, False),
        ((0.3, 0.5, 0.7), 21, True),
        (None, 31, False),
    ],
)
def test_a_best_layer_is_at_an_edge_only_of_a_partial_grid(steering, monkeypatch, depths, best, at_edge):
    monkeypatch.setattr(steering.specimen, "shape", dataclasses.replace(steering.specimen.shape, layers=32))
    study = dataclasses.replace(steering, sizes=dataclasses.replace(steering.sizes, steering_depths=depths))
    layers = sweep.steering_layers(study)
    clear = sweep_of(*(float(n == best) for n in layers), layers=layers)
    close = sweep_of(*(1.0 if n == best else 5 / 6 for n in layers), layers=layers)
    monkeypatch.setattr(sweep, "iid_sweeps", lambda study: [[clear] * 3, [close] * 2])
    sure, unsure = sweep.iid.function(study).cells
    assert (sure["best_layer_at_edge"], sure["whole_grid"]) == (at_edge, depths is None)
    assert [cell["best_steering_layer_low"] for cell in (sure, unsure)] == [best - 1, layers[0] - 1]


def test_a_partial_grid_names_the_profile_that_would_settle_it():
    edge = BOTH | {"best_layer_at_edge": True, "first_decodable_layer": 30, "whole_grid": False}
    assert cells(edge).read_after_steer.settled_by == "--claims-profile=paper"
    for name in ("best_depth", "patch_peak_distance"):
        with pytest.raises(NotApplicable) as refusal:
            getattr(cells(edge), name)
        assert refusal.value.settled_by == "--claims-profile=paper"


@pytest.mark.parametrize(
    ("clean", "unpatched", "patched", "gain", "distance"),
    [
        (1, 0.5, (1, 0.5), 0.5, 0),
        (1, 0.5, (0.5, 1), 0.5, 2 / 4),
        (1, 0, (1, 1), 1, 1 / 4),
        (1, 0.5, (0.5, 0.5), 0, None),
        (0.5, 0.5, (0.5, 0.5), None, None),
    ],
)
def test_a_patch_is_compared_with_the_unpatched_run_where_the_clean_one_is_better(
    steering, monkeypatch, clean, unpatched, patched, gain, distance
):
    def scores(attempts, label):
        found = patched if label == "patching" else [unpatched]
        return [[Score(x, x, outcomes(x, 6)) for x in found]] * len(attempts)

    monkeypatch.setattr(sweep, "iid_sweeps", lambda study: [[sweep_of(clean, 0)] * n for n in (3, 2)])
    monkeypatch.setattr(patching, "scores", scores)
    cell = patching.patching.function(steering).cells[0]
    assert (cell["recovery"], cell["recovery_gain"], cell["patch_distance"]) == (max(patched), gain, distance)


def test_strong_vectors_steer_above_nine_tenths_in_a_task_that_beats_random_vectors(steering, monkeypatch):
    def strong(*beats_random):
        control = baselines.Columns([{"beats_random": each} for each in beats_random])
        monkeypatch.setattr(vocabulary, "random_vectors", lambda study: control)
        return vocabulary.strong_vectors.function(steering)

    own = [sweep_of(0.9, 0.92), sweep_of(1, 0), sweep_of(0, 0)]
    monkeypatch.setattr(sweep, "iid_sweeps", lambda study: [own, own[:2]])
    found = strong(True, False)
    assert [(p.task, p.template, p.layer) for p in found.projections] == [
        ("antonym", "T2", 1),
        ("antonym", "T1", 3),
    ]
    assert found.strong_coherence.value == vocabulary.Vocabulary(found.projections).coherence
    assert isinstance(strong(False, False).strong_coherence, Undefined)


def test_a_probe_succeeds_wherever_it_is_judged_if_the_features_encode_the_answer(steering, monkeypatch):
    words = sorted({x for t in bundled_tasks() for pair in t.pairs + t.probe_pairs for x in pair.answers})
    codes = torch.randn(len(words), 128, generator=torch.Generator().manual_seed(0))

    def targets(one):
        most = max(len(pair.answers) for pair in one.data.pairs)
        ids = [[*map(words.index, p.answers), *[-1] * (most - len(p.answers))] for p in one.data.pairs]
        return torch.tensor([ids])

    shape = dataclasses.replace(steering.specimen.shape, layers=2, vocabulary=len(words))
    monkeypatch.setattr(steering.specimen, "shape", shape)
    monkeypatch.setattr(probe, "lens_targets", targets)
    monkeypatch.setattr(probe, "unsteered", lambda one: codes[targets(one)[:, :, :1]])
    monkeypatch.setattr(probe, "task_probe", probe.task_probe.function)
    study = dataclasses.replace(steering.on(bundled_tasks()), sizes=PROFILES["quick"])
    found = Cells(probe.mlp_probe.function(study).cells, Protocol())
    judged = {row["task"]: found.probe_decodes(row) for row in found.rows if found.probe_can_succeed(row)}
    assert all(judged.values()), judged
    assert {"hypernym", "first_letter"} <= judged.keys()
    assert judged.keys().isdisjoint({"object_color", "country_capital", "reverse_word"})


def test_a_probe_with_no_test_answer_in_training_is_not_trained(steering, monkeypatch):
    monkeypatch.setattr(probe, "lens_targets", lambda one: torch.arange(14).view(1, 14, 1))
    (cell,) = probe.mlp_probe.function(steering.on((material.task("mine"),))).cells
    assert (cell["mlp_ceiling"], cell["mlp_real"]) == (0, None)
    with pytest.raises(NotApplicable, match="could not succeed on mine"):
        Cells([cell], Protocol()).probed("mine")
