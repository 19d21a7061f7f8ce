import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from fixtures.framing.surface import surface_hits
from mechkit.errors import InputError
from mechkit.methods import logistic, probes
from mechkit.methods.probes import held_out_margins, probe_accuracy

# Unequal classes and groups, in no order, so that the intercept and the folds both matter.
LABELS = np.array([1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0, 1, 0])
GROUPS = np.array([7, 7, 3, 3, 3, 9, 9, 0, 4, 4, 4, 0, 7, 12, 12, 12, 0, 9, 3, 4])


def features(kind):
    """[rows, 2 layers, width]. The first layer holds a weak signal and the second a strong one."""
    rng = np.random.default_rng(0)
    width = 4 if kind == "tall" else 60
    x = rng.standard_normal((len(LABELS), 2, width))
    x += LABELS[:, None, None] * np.array([0.3, 2.0])[:, None] * rng.standard_normal(width)
    x = x * np.exp(rng.standard_normal(width)) + 3 * rng.standard_normal(width)
    if kind == "constant":
        x[..., :2] = [0.0, 1000.1]
        x[..., 2] = GROUPS[:, None] == 7  # Constant in one fold only.
    if kind == "duplicated":
        x[..., 5:] = np.tile(x[..., :5], 11)
        x[2] = x[0]
    return x


def scikit_margins(x, c, scale):
    model = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10)
    x = StandardScaler().fit_transform(x) if scale == "all_rows" else x
    model = make_pipeline(StandardScaler(), model) if scale == "in_fold" else model
    return cross_val_predict(
        model, x, LABELS, groups=GROUPS, cv=LeaveOneGroupOut(), method="decision_function"
    )


@pytest.mark.parametrize("scale", ["all_rows", "in_fold", "none"])
@pytest.mark.parametrize(
    ("kind", "c"), [("wide", 0.01), ("wide", 1.0), ("tall", 1.0), ("constant", 0.01), ("duplicated", 0.01)]
)
def test_margins_and_accuracies_are_scikit_learns(kind, c, scale):
    x = features(kind)
    theirs = np.stack([scikit_margins(x[:, layer], c, scale) for layer in range(2)])
    problem = torch.from_numpy(x), LABELS.tolist(), GROUPS.tolist()
    np.testing.assert_allclose(held_out_margins(*problem, c=c, scale=scale), theirs, atol=2e-4)
    accuracies = probe_accuracy(*problem, c=c, scale=scale)
    assert accuracies.tolist() == ((theirs > 0) == LABELS).mean(1).tolist()


@pytest.mark.parametrize("scale", ["all_rows", "in_fold"])
def test_folds_solved_a_few_at_a_time_give_the_same_margins(scale, monkeypatch):
    problem = torch.from_numpy(features("tall")), LABELS.tolist(), GROUPS.tolist()
    together = held_out_margins(*problem, c=1.0, scale=scale)
    monkeypatch.setattr(logistic, "NUMBERS_AT_ONCE", 4 * len(LABELS))
    monkeypatch.setattr(probes, "NUMBERS_AT_ONCE", 5)
    np.testing.assert_allclose(held_out_margins(*problem, c=1.0, scale=scale), together, atol=1e-4)


@pytest.mark.parametrize("rank", [2, 32])
def test_sparse_features_give_scikit_learns_margins(rank, monkeypatch):
    monkeypatch.setattr(logistic, "_SPARSE_RANK", rank)
    x = normalize(np.random.default_rng(0).poisson(0.1 + 0.3 * LABELS[:, None] * (np.arange(60) < 9)))
    y, fold = torch.from_numpy(LABELS).double(), torch.from_numpy(np.unique(GROUPS, return_inverse=True)[1])
    (ours,) = logistic.held_out_logits(logistic.Sparse(sparse.csr_matrix(x)), y, fold, 1.0)
    np.testing.assert_allclose(ours, scikit_margins(x, 1.0, "none"), atol=2e-4)


def test_the_default_is_the_papers_probe():
    x = features("wide")
    theirs = [((scikit_margins(x[:, n], 0.01, "all_rows") > 0) == LABELS).mean() for n in range(2)]
    assert probe_accuracy(torch.from_numpy(x).float(), LABELS, GROUPS).tolist() == theirs
    assert theirs[0] < theirs[1]


def test_a_layer_that_is_the_same_for_every_row_reads_at_chance():
    assert probe_accuracy(torch.ones(8, 1, 20), [0, 1] * 4, [0, 0, 1, 1, 2, 2, 3, 3]).tolist() == [0.5]


@pytest.mark.parametrize(
    "change",
    [
        {"features": torch.zeros(4, 3)},
        {"labels": [0, 1, 2, 1]},
        {"labels": [1, 1, 1, 1]},
        {"groups": [0, 0, 1]},
        {"groups": [5, 5, 5, 5]},
        {"scale": "robust"},
    ],
    ids=str,
)
def test_a_malformed_problem_is_refused(change):
    problem = {"features": torch.zeros(4, 1, 3), "labels": [0, 1, 0, 1], "groups": [0, 0, 1, 1]}
    with pytest.raises(InputError):
        probe_accuracy(**problem | change)


@pytest.mark.parametrize(
    ("first", "second", "telling"),
    [
        ("a kind act", "a vile act", {"tfidf"}),
        ("we did it", "he did it", {"tfidf", "pronouns"}),
        ("so", "so so so", {"length"}),
    ],
)
def test_each_surface_baseline_sees_its_own_kind_of_giveaway(first, second, telling):
    hits = surface_hits([first] * 6 + [second] * 6, [1] * 6 + [0] * 6, [*range(6)] * 2)
    found = {name: float(right.mean()) for name, right in hits.items()}
    assert found == {name: 1.0 if name in telling else 0.5 for name in ("tfidf", "length", "pronouns")}


@pytest.mark.parametrize(
    "named",
    [
        lambda values: [f"name {value}" for value in values],
        lambda values: np.array([f"name {value}" for value in values]),
        lambda values: [(None, value) if value else "first" for value in values.tolist()],
        lambda values: list(torch.from_numpy(values) * 2 - 1),
    ],
    ids=["names", "array of names", "mixed", "tensor scalars"],
)
def test_labels_and_groups_may_be_of_any_kind(named):
    x = features("wide")
    theirs = [((scikit_margins(x[:, n], 0.01, "all_rows") > 0) == LABELS).mean() for n in range(2)]
    assert probe_accuracy(x, named(LABELS), named(GROUPS), c=np.float32(0.01)).tolist() == theirs
