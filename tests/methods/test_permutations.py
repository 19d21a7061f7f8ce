import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import scale

from mechkit.methods import permutations


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_p_of_a_group_is_that_of_counting_every_choice_of_as_many():
    values = normal(10).numpy() + 1.5 * (np.arange(10) < 3)
    gaps = [abs(values[list(rows)].mean() - values.mean()) for rows in itertools.combinations(range(10), 3)]
    found = permutations.group_difference_p(values.tolist(), [True] * 3 + [False] * 7, seed=1)
    assert found == pytest.approx(np.mean(np.array(gaps) >= gaps[0]), abs=0.01)


def test_the_swapped_peak_counts_every_way_of_swapping_a_few_pairs():
    differences, direction = normal(7, 3, 5) * torch.tensor([1, 10, 100])[:, None], normal(5, seed=1)
    swaps = itertools.product([1, -1], repeat=7)
    sums = torch.stack([(torch.tensor(signs)[:, None, None] * differences).sum(0) for signs in swaps])
    peaks = (sums @ direction / sums.square().sum(-1).mean(0).sqrt()).amax(1)
    assert permutations.swapped_peak_p(differences, direction) == (peaks >= peaks[0]).sum() / 128


@pytest.mark.parametrize("noise", [1, 1e-3])
def test_the_swapped_peak_tells_an_alignment_from_its_opposite_also_where_the_pairs_agree(noise):
    differences, direction = noise * normal(40, 3, 30), normal(30, seed=1)
    differences[:, 1] += 0.3 * direction
    assert permutations.swapped_peak_p(differences, direction) == 1 / 10_001
    assert permutations.swapped_peak_p(differences, -direction) > 0.05


@pytest.mark.parametrize(("layers", "width"), [(4, 30), (12, 5)])
def test_random_directions_are_those_of_a_plain_draw(layers, width):
    vectors = normal(layers, width).cumsum(0)
    direction = vectors[0] + 6 * normal(width, seed=1)
    peaks = torch.cosine_similarity(vectors, normal(20_000, 1, width, seed=2), dim=-1).amax(1)
    expected = float((peaks >= torch.cosine_similarity(vectors, direction).max()).double().mean())
    assert 0.005 < expected < 0.9
    assert permutations.random_direction_p(vectors, direction) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("width", [3, 200])
def test_each_swaps_accuracy_is_that_of_refitting_without_each_pair(width):
    both = normal(2, 9, 2, width) + normal(9, 2, width, seed=1) + 5
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, 9))

    def accuracy(layer, swap):
        x, y = scale(both[:, :, layer].flatten(0, 1).double().numpy()), np.concatenate([swap, -swap])
        held_out = cross_val_predict(Ridge(alpha=40), x, y, groups=[*range(9)] * 2, cv=LeaveOneGroupOut())
        return np.mean(held_out * y > 0)

    expected = [[accuracy(layer, swap) for swap in signs] for layer in range(2)]
    assert permutations.swapped_accuracies(both, signs, 0.1) == pytest.approx(np.array(expected))


def test_the_best_of_many_layers_of_noise_does_not_beat_its_null_and_one_telling_layer_does():
    noise = [permutations.peak_accuracy_p(normal(2, 9, 10, 20, seed=seed)) for seed in range(60)]
    assert stats.ks_1samp(noise, stats.uniform.cdf, alternative="greater").pvalue > 0.05
    both = normal(2, 16, 10, 20)
    both[0, :, 4] += 1.5
    both[:, :, 0] = 1
    assert permutations.peak_accuracy_p(both) < 0.005
