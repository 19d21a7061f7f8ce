"""Intervals against plain resampling, and against the truth in simulations."""

import numpy as np
import pytest
import torch
from scipy import stats

from fixtures.framing.influence import cosine_terms
from fixtures.framing.sample import NO_SAMPLE, Sample, ratios
from fixtures.framing.shares import mean_share, share_difference
from mechkit.methods.estimate import Estimate, Undefined

ROWS = np.random.default_rng(0).normal([1, 3], 1, (40, 2))


def test_the_interval_is_scipys_percentile_bootstrap():
    value = ROWS[:, 0].mean() / ROWS[:, 1].mean()
    found = Sample(ROWS.tolist()).around(value, lambda x: ratios(x[:, 0], x[:, 1]))
    expected = stats.bootstrap(
        ROWS.T, lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, method="percentile", rng=0
    )
    assert found.interval == pytest.approx(expected.confidence_interval, abs=0.01)
    assert (found.value, found.n, found.unit) == (value, 40, "triplets")


@pytest.mark.parametrize(("unit", "width"), [("triplets", 0), ("pairs", 2 * 1.96 * (2 / 40) ** 0.5)])
def test_only_samples_of_the_same_units_are_paired(unit, width):
    rows = stats.zscore(ROWS).tolist()
    low, high = Sample(rows).around(0, lambda x, y: x[:, 0] - y[:, 0], Sample(rows, unit)).interval
    assert high - low == pytest.approx(width, rel=0.07)


def test_what_cannot_be_resampled_gets_no_interval():
    sample = Sample(ROWS.tolist())
    assert sample.around(Undefined("why"), None) == Undefined("why")
    assert sample.around(2, None, NO_SAMPLE) == Sample([[2]]).around(2, None) == Estimate(2)
    assert sample.around(2, lambda x: ratios(x[:, 0], -x[:, 1])) == Estimate(2)


def test_the_interval_holds_its_value_and_keeps_to_the_limit():
    assert Sample(ROWS.tolist(), limit=1).around(0.5, lambda x: x[:, 1]).interval == (0.5, 1)


def test_a_term_is_the_cosine_plus_the_effect_of_weighing_its_pair_more():
    generator = torch.Generator().manual_seed(0)
    differences, directions = (
        torch.randn(6, 3, 5, generator=generator),
        torch.randn(2, 5, generator=generator),
    )

    def cosines(weights):
        mean = torch.einsum("p,plw->lw", weights, differences)
        return torch.cosine_similarity(mean[None], directions[:, None], dim=-1)

    even = torch.full((6,), 1 / 6)
    expected = cosines(even) + torch.autograd.functional.jacobian(cosines, even).permute(2, 0, 1)
    torch.testing.assert_close(cosine_terms(differences, directions), expected)
    assert not cosine_terms(torch.stack([differences[0], -differences[0]]), directions).any()


@pytest.mark.parametrize("signal", [0, 3, 12])
def test_the_interval_of_a_cosine_covers_its_mean_at_that_size_however_much_is_noise(signal):
    """With a signal of 3, half of the mean's squared length is noise."""
    differences = torch.randn(200, 32, 1, 300, generator=torch.Generator().manual_seed(signal))
    differences[..., :2] += signal * torch.tensor([0.8, 0.6])
    direction = torch.eye(300)[:1]
    values = torch.cosine_similarity(differences.mean(1)[:, 0], direction).tolist()
    samples = (Sample(cosine_terms(each, direction).flatten(1).tolist()) for each in differences)
    low, high = np.array([s.around(v, np.ravel).interval for s, v in zip(samples, values, strict=True)]).T
    assert 0.9 <= np.mean((low <= np.mean(values)) & (np.mean(values) <= high)) <= 0.99


def test_a_share_of_triplets_has_wilsons_interval_over_triplets():
    expected = stats.binomtest(27, 32).proportion_ci(method="wilson")
    assert mean_share(27, 32, "triplets").interval == pytest.approx(expected)
    assert mean_share(27.5, 32, "triplets").value == 55 / 64


@pytest.mark.parametrize("chances", [(0.3, 0.1, 0, 0.6), (0.05, 0.05, 0, 0.9), (0.15, 0.05, 0.6, 0.2)])
def test_a_difference_of_paired_shares_covers_the_truth(chances):
    """The chances are of the first alone, the second alone, both and neither."""
    covered = []
    for kinds in np.random.default_rng(0).choice(4, (400, 32), p=chances):
        first, second = np.isin(kinds, (0, 2)) * 1.0, np.isin(kinds, (1, 2)) * 1.0
        low, high = share_difference(first.tolist(), second.tolist(), "triplets").interval
        covered.append(low <= chances[0] - chances[1] <= high)
    assert 0.92 <= np.mean(covered) < 1


def test_a_difference_is_uncertain_where_all_units_agree_and_its_baseline_can_have_a_floor():
    assert share_difference([1] * 32, [1] * 32, "triplets").interval == pytest.approx(
        (-0.107, 0.107), abs=1e-3
    )
    assert share_difference([1, 0] * 16, [1, 0] * 16, "triplets").interval[1] > 0.03
    assert share_difference([1, 0.5] * 16, [0] * 32, "triplets", second_at_least=0.5).value == 0.25
