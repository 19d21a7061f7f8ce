"""What the studies make of their inputs and finer results, where a random model would not reach the edges."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
from mechkit.studies.protocol import PROFILES
from scipy import stats
from torch.testing import assert_close

from fixtures.framing import testbed as framing_testbed
from fixtures.steering import baselines, geometry, lens, patching, scoring, sweep, testbed, transfer
from fixtures.steering.geometry import first_component_share
from mechkit.methods.estimate import Undefined
from tests.studies import material


def outcomes(accuracy, inputs=10):
    return tuple(n < round(accuracy * inputs) for n in range(inputs))


def sweep_of(*by_layer, layers=(1, 3), inputs=6):
    trials = zip(layers, by_layer, strict=True)
    return sweep.Sweep([sweep.Trial(layer, 1, x, x, outcomes(x, inputs)) for layer, x in trials])


def task_transfer(pairs=(), points=()):
    by_pair = [(outcomes(pair.source_iid), outcomes(pair.accuracy)) for pair in pairs]
    return transfer.TaskTransfer(pairs, points, by_pair, [outcomes(point.accuracy) for point in points])


def test_the_quick_profile_takes_triplets_evenly_from_the_subsets():
    rows = [dataclasses.replace(t, subset=str(n < 50)) for n, t in enumerate(material.triplets(70))]
    whole = framing_testbed.Testbed(tuple(rows), style=tuple(rows), is_the_papers=True)
    quick = whole.sized(PROFILES["quick"])
    assert (list(quick.triplets), len(quick.style), quick.is_the_papers) == (
        rows[:16] + rows[50:66],
        10,
        False,
    )
    assert whole.sized(PROFILES["paper"]) == whole


@pytest.mark.parametrize(("layers", "scaled"), [(34, [20, 25, 28]), (24, [14, 18, 20]), (2, [1, 1, 1])])
def test_the_papers_layers_scale_with_depth(layers, scaled):
    assert [framing_testbed.scaled_layer(layer, layers) for layer in (20, 25, 28)] == scaled


@pytest.mark.parametrize(("profile", "layers"), [("paper", list(range(1, 32, 2))), ("quick", [9, 15, 21])])
def test_steering_layers_follow_the_profile(profile, layers):
    study = SimpleNamespace(
        specimen=SimpleNamespace(shape=SimpleNamespace(layers=32)), sizes=PROFILES[profile]
    )
    assert testbed.steering_layers(study) == layers


def test_the_best_layer_is_that_of_the_mean_over_templates_and_the_earliest_of_a_tie(steering):
    assert sweep.best_layer(steering, [sweep_of(0.9, 0.6), sweep_of(0.0, 0.4)]) == 3
    assert sweep.best_layer(steering, [sweep_of(0.3, 0.1), sweep_of(0.0, 0.2)]) == 1


def test_the_first_decodable_layer_is_where_the_mean_over_templates_reaches_the_threshold(
    steering, monkeypatch
):
    monkeypatch.setattr(lens, "task_lens", lambda one: lens.Readings([[0.25, 0.1], [0, 0.1], [0, 0.1]], []))
    (cell,) = lens.logit_lens.function(steering.on(steering.data[:1])).cells
    assert (cell["lens"], cell["first_decodable_layer"]) == (0.25, 3)


@pytest.mark.parametrize(("best", "measured"), [(0.1, False), (0.12, True)])
def test_deltas_and_patching_are_gated_on_the_best_template(steering, monkeypatch, best, measured):
    own = [sweep_of(0, best), sweep_of(0, 0), sweep_of(0, 0)]
    monkeypatch.setattr(sweep, "iid_sweeps", lambda study: [own, own[:2]])
    for step, column in ((lens.deltas, "largest_delta"), (patching.patching, "recovery")):
        assert (step.function(steering).cells[0][column] is not None) is measured


def test_the_transfer_gap_is_gated_on_the_mean_over_templates(steering, monkeypatch):
    def task(*own):
        return task_transfer([transfer.Directed("a", "T1", "T2", True, x, 0.5) for x in own])

    monkeypatch.setattr(transfer, "grid", lambda study: [task(0.2, 0.0), task(0.9, 0.7)])
    assert transfer.transfer.function(steering).gap.value == pytest.approx(-0.3)
    monkeypatch.setattr(transfer, "grid", lambda study: [task(0.2, 0.0)])
    assert isinstance(transfer.transfer.function(steering).gap, Undefined)


def test_dissociation_counts_alike_vectors_that_fail_and_tests_them_within_each_task(steering, monkeypatch):
    scores = [(0.9, 0.3)] * 4 + [(0.9, 0.4)] * 2 + [(0.8, 0.3)] + [(0.5, 0.9)] * 5
    points = [transfer.Point("a", "T1", "T2", 1, cosine, 1.0, accuracy) for cosine, accuracy in scores]
    monkeypatch.setattr(geometry, "grid", lambda study: [task_transfer(points=points)] * 5)
    found = geometry.geometry.function(steering)
    first = found.dissociations[0]
    assert found.dissociation_rate.value == 4 / 6
    assert first.p == pytest.approx(stats.hypergeom.sf(3, 12, 5, 6), abs=0.03)
    assert first.p_bonferroni == min(1, 5 * first.p)
    assert found.failure_rate == 5 / 12
    assert found.cosine_added_r2.value == pytest.approx(found.cosine_r.value**2)


def test_the_first_component_is_of_the_templates_vectors_at_the_best_layer(steering):
    one = steering.on(steering.data[0])
    vectors = sweep.function_vectors(one)[
        :, [1, 3].index(sweep.best_layer(one, sweep.iid_sweeps(steering)[0]))
    ]
    shares = [cell["pc1_share"] for cell in geometry.first_components(steering).cells]
    assert shares == [first_component_share(vectors), None]


def test_control_vectors_have_the_real_ones_norms_and_other_directions(steering, monkeypatch):
    tried = []
    monkeypatch.setattr(
        baselines, "own_sweeps", lambda study, vectors, label: tried.extend(vectors) or [[sweep_of(0, 0)]] * 2
    )
    baselines.random_vectors.function(steering)
    baselines.wrong_task_vectors.function(steering)
    first, own = (sweep.function_vectors(steering.on(task)) for task in steering.data)
    _, random, _, wrong = tried
    for vectors in (random, wrong):
        assert_close(vectors.norm(dim=-1), own.norm(dim=-1))
    assert torch.cosine_similarity(random, own, dim=-1).abs().max() < 0.6
    assert_close(torch.cosine_similarity(wrong, first[:2], dim=-1), torch.ones(2, 2))


def test_a_sweep_is_the_same_whether_templates_run_together_or_apart(steering, store, monkeypatch):
    together, before = (sweep.iid_sweeps(steering), transfer.grid(steering)), len(store.computed)
    monkeypatch.setattr(scoring, "_TOKENS_IN_A_GROUP", 1)
    assert (sweep.iid_sweeps.function(steering), transfer.grid.function(steering)) == together
    # Five templates, each saved by itself: its grid, its refinement and its transfer.
    assert [name.split("/")[1] for name in store.computed[before:]] == ["outcomes"] * 15
