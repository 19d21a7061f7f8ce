import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fixtures import resampling
from fixtures.resampling import ACCURACY, DIFFERENCE
from mechkit.methods.stats import bootstrap_mean


def scipys_wilson(hits, n):
    return pytest.approx(tuple(stats.binomtest(hits, n).proportion_ci(method="wilson")))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=6, max_size=6).filter(lambda x: np.count_nonzero(x) > 1))
def test_a_weight_counts_as_that_many_copies_of_its_row(copies):
    x, y = np.random.default_rng(0).random((2, 6))
    weights, (a, b) = np.array([copies], float), (np.repeat(each, copies) for each in (x, y))
    assert resampling.weighted_mean(weights, x) == pytest.approx(a.mean())
    assert resampling.weighted_median(weights, x) == pytest.approx(np.median(a))
    assert resampling.weighted_max(weights, x) == a.max()
    assert resampling.weighted_r(weights, x, y) == pytest.approx(np.corrcoef(a, b)[0, 1])


def test_more_copies_of_a_task_do_not_narrow_its_interval():
    x = np.random.default_rng(0).random(12)
    found = resampling.over_tasks(
        lambda weights: resampling.weighted_mean(weights, np.tile(x, 6)), np.tile(np.arange(12), 6), 0
    )
    assert (found.n, found.unit) == (12, "tasks")
    assert found.interval == pytest.approx(bootstrap_mean(x).interval, abs=0.015)


def test_few_tasks_resample_their_inputs_and_many_resample_themselves():
    rng = np.random.default_rng(0)
    outcomes = [(rng.random(50) < chance).astype(float) for chance in (0.2, 0.8, 0.4, 0.6, 0.5)]
    means = [x.mean() for x in outcomes]
    many, few = (resampling.mean_of_tasks(means[:n], outcomes[:n], ACCURACY, 42) for n in (5, 2))
    assert (many.interval, many.n, many.unit) == (bootstrap_mean(means).interval, 5, "tasks")
    plain = np.mean([rng.choice(x, (5000, 50)).mean(1) for x in outcomes[:2]], axis=0)
    assert few.interval == pytest.approx(np.percentile(plain, [2.5, 97.5]), abs=0.015)
    assert (few.n, few.unit) == (100, "inputs")


@pytest.mark.parametrize("tasks", [1, 12])
def test_inputs_that_all_agree_are_no_certainty(tasks):
    low, high = resampling.mean_of_tasks([0.0] * tasks, [np.zeros(10)] * tasks, DIFFERENCE, 42).interval
    assert low < 0 < high


@pytest.mark.parametrize("tasks", [1, 3])
def test_gains_that_are_noise_seldom_have_an_interval_above_zero(tasks):
    rng = np.random.default_rng(0)
    gains = (rng.random((200, tasks, 10)) < 0.4).astype(float) - (rng.random((200, tasks, 10)) < 0.4)
    lows = [resampling.mean_of_tasks(x.mean(1), list(x), DIFFERENCE, 42).interval[0] for x in gains]
    assert np.mean(np.greater(lows, 0)) <= 0.05


@pytest.mark.parametrize("hits", [0, 3, 12])
def test_checkpoints_that_agree_on_every_task_are_worth_one_checkpoint(hits):
    for checkpoints in (1, 6):
        found = resampling.share_by_task(
            np.tile(np.arange(12) < hits, checkpoints), [1] * 12 * checkpoints, [*range(12)] * checkpoints, ""
        )
        assert (found.value, found.n, found.interval) == (hits / 12, 12, scipys_wilson(hits, 12))


def test_cells_count_singly_where_tasks_do_not_differ():
    assert resampling.share_by_task([2] * 12, [6] * 12, range(12), "").interval == scipys_wilson(24, 72)


def test_a_difference_of_shares_has_newcombes_interval():
    # The first example of Newcombe (1998).
    assert resampling.difference_of_shares(56 / 70, 70, 48 / 80, 80) == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )
