import dataclasses

import numpy as np
import pytest
from scipy import stats

from mechkit import Estimate, bootstrap_mean
from mechkit.methods import bootstrap, bootstrap_ratio, correlation, mean_difference, share, share_of
from mechkit.methods.estimate import KEPT_REPLICATES
from mechkit.store.store import Store

X, Y = np.random.default_rng(0).normal(3, 1, (2, 60))


def mean_of(x):
    return lambda drawn: x[drawn].mean(1)


def replicates(found):
    return np.array(found.replicates.values)


def test_many_units_have_scipys_percentile_interval():
    x = np.exp(np.random.default_rng(0).normal(size=400))
    theirs = stats.bootstrap((x,), np.std, method="percentile", rng=0).confidence_interval
    ours = bootstrap(lambda drawn: x[drawn].std(1), 400, "words", resamples=10_000)
    assert (ours.value, ours.n, ours.unit) == (x.std(), 400, "words")
    assert ours.interval == pytest.approx(tuple(theirs), rel=0.015)


def test_groups_stay_and_their_units_are_resampled():
    sizes, seen = [10, 20, 30], []
    group_of = np.repeat(range(3), sizes)
    found = bootstrap(
        lambda drawn: seen.append(drawn) or (X + 100 * group_of)[drawn].mean(1), sizes, "inputs"
    )
    assert (group_of[np.concatenate(seen)] == group_of).all()
    assert np.ptp(found.interval) == pytest.approx(4 * stats.sem(X), rel=0.15)
    assert (found.n, found.replicates.units, found.replicates.freedom) == (60, 60, 57)
    assert bootstrap(mean_of(X), [59, 1], "inputs").interval is None


def test_the_difference_of_replicates_is_the_paired_bootstrap():
    old, new = bootstrap_mean(X), bootstrap_mean(X + Y / 100, resamples=50)
    assert old.replicates.key == new.replicates.key
    assert len(old.replicates.values) == KEPT_REPLICATES
    assert replicates(new) - replicates(old) == pytest.approx(replicates(bootstrap_mean(Y / 100)))
    assert replicates(old).std() == pytest.approx(stats.sem(X, ddof=0), rel=0.1)


def test_every_method_keeps_its_own_statistic_on_the_same_resamples():
    drawn = []
    plain = bootstrap(lambda rows: drawn.append(rows) or X[rows].mean(1), 60, "units")
    rows = np.concatenate(drawn[1:])[:KEPT_REPLICATES]
    for found, statistic in (
        (bootstrap_mean(X), lambda x, y: x.mean()),
        (bootstrap_mean(X > 3), lambda x, y: np.mean(x > 3)),
        (share_of(X > 3, "units"), lambda x, y: np.mean(x > 3)),
        (bootstrap_ratio(X, Y), lambda x, y: x.mean() / y.mean()),
        (correlation(X, Y, "units"), lambda x, y: np.corrcoef(x, y)[0, 1]),
    ):
        assert found.replicates.key == plain.replicates.key
        assert replicates(found) == pytest.approx([*map(statistic, X[rows], Y[rows])])
    grouped = bootstrap(lambda rows: X[rows[:, :20]].mean(1) - X[rows[:, 20:]].mean(1), [20, 40], "units")
    assert mean_difference(X[:20], X[20:], "units").replicates == grouped.replicates
    assert share(3, 60, "unit").replicates is None


def test_other_units_groups_or_seeds_do_not_pair():
    drawn = [(60, 1), (60, 2), (59, 1), ([20, 40], 1), ([40, 20], 1)]
    assert len({bootstrap(mean_of(X), n, "units", seed=seed).replicates.key for n, seed in drawn}) == 5


def test_replicates_survive_the_cache_also_where_some_are_undefined(tmp_path):
    found = dataclasses.replace(bootstrap_ratio([1, 2, 3], [0, 0, 2]), unit="rows")
    assert None in found.replicates.values
    Store(tmp_path).record("step/key", Estimate, lambda: found)
    assert Store(tmp_path).record("step/key", Estimate, pytest.fail).replicates == found.replicates


def test_limits_bound_the_interval_and_say_that_a_rank_is_no_share():
    def first(drawn):
        return np.ones(len(drawn))

    assert bootstrap(first, 20, "units", limits=(1, 144)).interval == (1, 1)
    assert bootstrap(mean_of(np.array([0.1, 0.8])), 2, "units", limits=(0, 1)).interval == (0, 1)
