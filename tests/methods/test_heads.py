from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mechkit.errors import InputError
from mechkit.methods.heads import matched_random_heads, top_heads


def draw(chosen, layers=6, heads=4, seed=0):
    return matched_random_heads(chosen, layers, heads, np.random.default_rng(seed))


def per_layer(heads):
    return Counter(layer for layer, _ in heads)


def test_top_heads_are_ranked_by_signed_score_and_ties_keep_their_order():
    scores = torch.tensor([[0.0, 2.0, -9.0], [3.0, 2.0, 1.0]])
    assert top_heads(scores, 3, first_layer=10) == [(11, 0), (10, 1), (11, 1)]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=12, unique=True), st.integers(0, 9))
def test_a_random_set_has_other_heads_and_borrows_only_what_a_layer_lacks(chosen, seed):
    drawn, borrowed = draw(chosen, seed=seed)
    assert len(set(drawn) - set(chosen)) == len(drawn) == len(chosen)
    assert borrowed == sum(max(0, 2 * count - 4) for count in per_layer(chosen).values())
    assert all(per_layer(drawn)[layer] >= min(count, 4 - count) for layer, count in per_layer(chosen).items())


def test_a_crowded_layer_borrows_from_the_nearest_that_has_heads_to_spare():
    drawn, borrowed = draw([(5, 0), (5, 1), (5, 2), (4, 0), (4, 1)])
    assert (per_layer(drawn), borrowed) == ({5: 1, 4: 2, 3: 2}, 2)


def test_every_other_head_of_the_layer_can_be_drawn():
    assert {draw([(2, 1)], seed=seed)[0][0] for seed in range(30)} == {(2, 0), (2, 2), (2, 3)}


def test_a_model_with_too_few_heads_is_refused():
    with pytest.raises(InputError, match="too few"):
        draw([(0, 0), (0, 1), (0, 2)], layers=1)


@pytest.mark.parametrize("container", [np.array, torch.tensor, list])
def test_heads_and_scores_may_come_in_any_container(container):
    assert top_heads(container([[0.0, 3.0], [2.0, 1.0]]), np.int64(2)) == [(0, 1), (1, 0)]
    for seed in range(5):
        drawn = matched_random_heads(container([[0, 1], [1, 0]]), 2, 2, np.random.default_rng(seed))
        assert drawn == ([(0, 0), (1, 1)], 0)
