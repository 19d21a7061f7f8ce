"""Every public interval covers at least 93% of the time, at every size that it accepts.

For hits and misses the rate is summed exactly over all outcomes. Giving no interval is no miss.
"""

import itertools

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from mechkit import Estimate, bootstrap_mean
from mechkit.methods import bootstrap, bootstrap_ratio, correlation, mean_difference, share, share_of

MOST_MISSES = 0.07
RATES = np.linspace(0.001, 0.999, 999)


def any_statistic(x):
    return bootstrap(lambda drawn: x[drawn].mean(1), len(x), "units", resamples=500)


MEANS = {"bootstrap_mean": lambda x: bootstrap_mean(x, resamples=500), "bootstrap": any_statistic}
SHARES = MEANS | {
    "share": lambda x: share(x.sum(), len(x), "case"),
    "share_of": lambda x: share_of(x, "cases"),
}


def misses(found, truths):
    """[found, truths]"""
    ends = np.array([getattr(each, "interval", None) or (np.nan, np.nan) for each in found])
    return (ends[:, :1] > np.add(truths, 1e-12)) | (ends[:, 1:] < np.subtract(truths, 1e-12))


def hits(count, n):
    return (np.arange(n) < count).astype(float)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.mark.parametrize("method", SHARES)
def test_of_hits_at_any_rate(method):
    for n in (*range(2, 14), 20, 50, 120):
        found = [SHARES[method](hits(count, n)) for count in range(n + 1)]
        assert all(each.interval for each in found)
        chances = binom.pmf(np.arange(n + 1)[:, None], n, RATES)
        assert (chances * misses(found, RATES)).sum(0).max() <= MOST_MISSES


@pytest.mark.parametrize("method", SHARES)
def test_one_observation_gives_no_interval_and_four_hits_no_certainty(method):
    one = SHARES[method](np.ones(1))
    assert (one.value, one.interval, one.n, one.replicates) == (1, None, 1, None)
    assert SHARES[method](np.ones(4)).interval == pytest.approx((0.025**0.25, 1))


def test_hits_that_are_counted_in_percent_are_no_more_certain():
    assert bootstrap_mean([100] * 4).interval == pytest.approx((100 * 0.025**0.25, 100))
    assert bootstrap_mean(100 * hits(1, 20)).interval[1] == pytest.approx(100 * share(1, 20, "").interval[1])


@pytest.mark.parametrize("method", MEANS)
@pytest.mark.parametrize("n", [2, 3, 5, 12])
def test_of_a_normal_mean_and_at_12_an_effect_of_one_deviation_is_found(method, n):
    found = [*map(MEANS[method], normal(1000, n))]
    assert misses(found, 0).mean() <= MOST_MISSES
    assert n < 12 or np.mean([each.interval[0] + 1 > 0 for each in found]) >= 0.8


@pytest.mark.parametrize("sizes", [(2, 2), (2, 30), (3, 3), (12, 12)])
@pytest.mark.parametrize("spread", [1, 10])
def test_of_a_difference_between_groups_of_any_spread(sizes, spread):
    def grouped(x):
        def difference(drawn):
            return x[drawn[:, : sizes[0]]].mean(1) - x[drawn[:, sizes[0] :]].mean(1)

        return bootstrap(difference, sizes, "units", resamples=400)

    samples = normal(500, sum(sizes)) * np.repeat([spread, 1], sizes)
    assert (
        misses([mean_difference(*np.split(x, sizes[:1]), "units") for x in samples], 0).mean() <= MOST_MISSES
    )
    assert misses(map(grouped, samples), 0).mean() <= MOST_MISSES


@pytest.mark.parametrize("sizes", [(2, 2), (3, 20), (12, 12)])
def test_of_a_difference_between_shares(sizes):
    counts = np.array([*itertools.product(*(range(n + 1) for n in sizes))])
    found = [mean_difference(*map(hits, each, sizes), "units") for each in counts]
    rates = np.array([*itertools.product(RATES[9::20], repeat=2)])
    chances = binom.pmf(counts[:, None], sizes, rates).prod(-1)
    assert (chances * misses(found, rates[:, 0] - rates[:, 1])).sum(0).max() <= MOST_MISSES


@pytest.mark.parametrize("n", [2, 4, 5, 12])
def test_of_a_ratio_and_a_correlation_of_normal_pairs(n):
    pairs = [(2 + 0.8 * x + 0.6 * y, 4 + x) for x, y in normal(700, 2, n)]
    assert misses([bootstrap_ratio(*pair) for pair in pairs], 0.5).mean() <= MOST_MISSES
    assert misses([correlation(*pair, "units", minimum=2) for pair in pairs], 0.8).mean() <= MOST_MISSES


@pytest.mark.parametrize("n", [2, 5, 10])
def test_of_a_ratio_and_a_correlation_of_paired_hits(n):
    tables = [(*some, n - sum(some)) for some in itertools.product(range(n + 1), repeat=3) if sum(some) <= n]
    pairs = [(np.repeat([0, 0, 1, 1], table), np.repeat([0, 1, 0, 1], table)) for table in tables]
    rates = np.random.default_rng(0).dirichlet([0.5] * 4, 300)
    chances, (a, b, c, d) = multinomial.pmf(np.array(tables)[:, None], n, rates), rates.T
    phi = (a * d - b * c) / np.sqrt((a + b) * (c + d) * (a + c) * (b + d))
    for found, truths in (
        ([bootstrap_ratio(*pair) for pair in pairs], (c + d) / (b + d)),
        ([correlation(*pair, "units", minimum=2) for pair in pairs], phi),
    ):
        assert all(each.interval for each in found if isinstance(each, Estimate))
        assert (chances * misses(found, truths)).sum(0).max() <= MOST_MISSES
