import numpy as np
import pytest
import torch
from scipy.spatial import distance
from sklearn.decomposition import PCA
from torch.testing import assert_close

from fixtures.steering.geometry import first_component_share
from mechkit.methods import geometry


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_cosine_is_scipys_at_any_scale_and_zero_for_a_zero_vector():
    rows, direction = normal(5, 8), normal(8, seed=1)
    theirs = [1 - distance.cosine(row, direction) for row in rows.numpy()]
    assert geometry.cosine(1e-12 * rows, 1e6 * direction).tolist() == pytest.approx(theirs, abs=1e-6)
    assert geometry.cosine(torch.zeros(8), direction) == 0


def test_principal_directions_are_those_of_the_centred_rows():
    rows = normal(20, 8) + 50
    theirs = PCA(4).fit(rows.double().numpy())
    overlap = geometry.principal_directions(rows, 4).numpy() @ theirs.components_.T
    np.testing.assert_allclose(np.abs(overlap), np.eye(4), atol=1e-5)
    assert first_component_share(rows) == pytest.approx(theirs.explained_variance_ratio_[0])


def test_principal_directions_keep_their_sign_when_the_rows_are_mirrored():
    rows = normal(20, 8)
    assert_close(geometry.principal_directions(-rows.flip(0), 3), geometry.principal_directions(rows, 3))


def test_no_direction_is_invented_where_the_rows_do_not_vary():
    assert geometry.principal_directions(normal(3, 8), 4).shape == (2, 8)
    assert geometry.principal_directions(normal(8).repeat(5, 1), 2).shape == (0, 8)
    assert geometry.principal_directions(normal(9, 1) * normal(8, seed=1), 3).shape == (1, 8)
    assert first_component_share(torch.ones(3, 8)) is None


@pytest.mark.parametrize("inside", [False, True], ids=["oblique", "within the basis"])
def test_an_orthogonalised_basis_avoids_the_direction_and_spans_the_rest(inside):
    basis = geometry.random_basis(4, 12, np.random.default_rng(0))
    direction = geometry.unit(basis[1] if inside else normal(12))
    found = geometry.orthogonalised(basis, 3 * direction)
    rest = basis - (basis @ direction)[:, None] * direction
    assert_close(found @ found.T, torch.eye(4 - inside))
    assert_close(found @ direction, torch.zeros(4 - inside))
    assert_close(rest @ found.T @ found, rest)


def test_random_bases_are_orthonormal_and_follow_the_generator():
    first, again, other = (geometry.random_basis(4, 12, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert_close(first @ first.T, torch.eye(4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_arrays_and_lists_give_what_tensors_give():
    rows = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
    for given in (rows.double().numpy(), rows.tolist(), list(rows)):
        assert torch.equal(geometry.cosine(given, given[0]), geometry.cosine(rows, rows[0]))
        assert torch.equal(
            geometry.principal_directions(given, np.int64(2)), geometry.principal_directions(rows, 2)
        )
        assert torch.equal(
            geometry.orthogonalised(given[1:3], given[0]), geometry.orthogonalised(rows[1:3], rows[0])
        )
