import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fixtures.steering.nulls import contrast_p, matching_p

_DEALS = np.array(list(itertools.permutations(range(6))))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, (6, 6)), st.booleans())
def test_the_bound_is_never_below_the_exact_permutation_p(matches, all_right):
    matches = matches | np.eye(6, dtype=bool) & all_right
    exact = np.mean(matches[np.arange(6), _DEALS].sum(1) >= matches.trace())
    assert exact - 1e-12 <= matching_p(matches) <= 1


def test_the_bound_is_exact_for_perfect_guesses():
    assert matching_p(np.eye(10, dtype=bool)) == pytest.approx(1 / math.factorial(10))


def test_guesses_that_ignore_the_input_earn_nothing_however_often_they_are_right():
    assert matching_p(np.tile(np.arange(80) < 70, (80, 1))) == 1


def test_a_contrasts_p_is_that_of_its_best_reading_over_every_shuffle():
    rng = np.random.default_rng(0)
    readings, embeddings = rng.standard_normal((4, 8)), rng.standard_normal((6, 8))
    weights = np.array([3.0, 1, 1, -1, -2, -2])

    def peak(order):
        direction = weights[order] @ embeddings
        return max(readings @ direction) / np.linalg.norm(direction)

    exact = np.mean([peak(order) >= peak(_DEALS[0]) - 1e-9 for order in _DEALS])
    assert 0.1 < exact < 0.9
    assert contrast_p(readings, embeddings, weights, rng) == pytest.approx(exact, abs=0.05)
