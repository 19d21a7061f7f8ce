"""The three decoders, on activations whose code is known."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fixtures.steering.translators import (
    Translator,
    fit_affine,
    fit_diagonal,
    hits,
    mse_reduction,
    split_rows,
)
from mechkit.methods import mlp_probe
from mechkit.methods.mlp_probe import mlp_top_k
from mechkit.models.readout import Readout

ROWS, WIDTH, VOCABULARY, ANSWERS = 400, 64, 1000, 100
TRAIN, TEST = split_rows(ROWS, 42)


def normal(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


# Every unembedding is orthogonal to MEAN, and stops being so once dimensions are scaled unequally.
MEAN = torch.ones(WIDTH)
UNEMBEDDING = normal(VOCABULARY, WIDTH, seed=0)
UNEMBEDDING -= UNEMBEDDING.mean(1, keepdim=True)
READOUT = Readout(nn.RMSNorm(WIDTH, elementwise_affine=False), UNEMBEDDING, None, 1.0, None)
ROTATION = torch.linalg.qr(normal(WIDTH, WIDTH, seed=1)).Q
LABELS = torch.arange(ROWS) % ANSWERS
WRITTEN = UNEMBEDDING[LABELS] + 0.3 * normal(ROWS, WIDTH, seed=2)


def lens_accuracy(residuals):
    return float(hits(READOUT.top(residuals[TEST], 10), LABELS[TEST, None]).double().mean())


def probe_accuracy(x, labels=LABELS, **options):
    data = x[TRAIN], labels[TRAIN], x[TEST], labels[TEST, None]
    return mlp_top_k(*(part[None] for part in data), classes=VOCABULARY, hidden=256, **options)[0]


def decoders_that_read(early, final):
    found = {
        "logit lens": lens_accuracy(early),
        "tuned lens": lens_accuracy(fit_diagonal(early, final)(early)),
        "probe": probe_accuracy(early),
    }
    assert all(accuracy > 0.8 or accuracy < 0.2 for accuracy in found.values()), found
    return {name for name, accuracy in found.items() if accuracy > 0.8}


def test_an_answer_along_its_unembedding_is_read_by_every_decoder():
    assert decoders_that_read(WRITTEN, 1.1 * WRITTEN) == {"logit lens", "tuned lens", "probe"}


def test_an_answer_hidden_by_a_scale_per_dimension_is_missed_by_the_logit_lens_and_read_by_the_tuned():
    final = WRITTEN + 100 * MEAN
    early = final / (1 + 0.1 * normal(WIDTH, seed=3).sign())
    assert lens_accuracy(early) < 0.1
    assert lens_accuracy(fit_diagonal(early, final)(early)) > 0.9


@pytest.mark.parametrize(
    "early",
    [WRITTEN @ ROTATION, WRITTEN.abs() - 0.8],
    ids=["rotated", "nonlinear"],
)
def test_an_answer_in_another_code_is_read_by_the_probe_alone(early):
    assert decoders_that_read(early, WRITTEN) == {"probe"}


def test_noise_is_read_by_no_decoder():
    assert decoders_that_read(normal(ROWS, WIDTH, seed=5), WRITTEN) == set()


def test_the_probe_seems_to_read_noise_when_the_answers_are_few():
    assert probe_accuracy(normal(ROWS, WIDTH, seed=5), LABELS % 8) > 0.9


def test_the_probe_depends_on_its_seed_and_not_on_the_global_generator():
    x, state = WRITTEN + 2 * normal(ROWS, WIDTH, seed=6), torch.get_rng_state()
    first, again, other = (probe_accuracy(x, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)


def plain_probe_logits(train, labels, test, classes, hidden):
    """Appendix M in torch's own layers, with the same random draws."""
    generator = torch.Generator().manual_seed(42)
    body = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, hidden), nn.GELU())
    head = nn.Linear(hidden, classes)
    for layer in (body[1], head):
        for tensor in layer.parameters():
            nn.init.uniform_(tensor, -(layer.in_features**-0.5), layer.in_features**-0.5, generator)
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], weight_decay=1e-4)
    for epoch in range(30):
        share = (epoch + 1) / 3 if epoch < 3 else (1 + math.cos(math.pi * (epoch - 3) / 27)) / 2
        optimizer.param_groups[0]["lr"] = 1e-3 * share
        kept = torch.rand(len(train), hidden, generator=generator) >= 0.1
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(body(train) * kept / 0.9), labels).backward()
        optimizer.step()
    return head(body(test)).detach()


@pytest.mark.parametrize(("side_by_side", "span"), [(1, ANSWERS), (2, ANSWERS), (3, ANSWERS), (1, 7), (3, 7)])
def test_probes_side_by_side_and_span_by_span_are_the_plain_ones(side_by_side, span, monkeypatch):
    monkeypatch.setattr(mlp_probe, "_NUMBERS_IN_A_SPAN", 40 * span)
    monkeypatch.setattr(mlp_probe, "_PARAMETERS_AT_ONCE", side_by_side * 16 * (WIDTH + ANSWERS))
    train, test = normal(3, 40, WIDTH, seed=7), normal(3, 50, WIDTH, seed=8)
    labels = LABELS[:120].view(3, 40)
    theirs = torch.stack(
        [plain_probe_logits(*each, ANSWERS, 16) for each in zip(train, labels, test, strict=True)]
    )
    # Each probe's plain favourite is the target of a different number of its rows.
    targets = torch.where(torch.arange(50) < torch.tensor([[10], [20], [50]]), theirs.argmax(-1), -1)
    assert mlp_top_k(train, labels, test, targets[..., None], classes=ANSWERS, hidden=16, k=1) == [
        0.2,
        0.4,
        1,
    ]
    spans = dict(mlp_probe._test_logits(train, labels, test, mlp_probe._draw(40, WIDTH, 16, ANSWERS, 42)))
    assert list(spans) == list(range(0, ANSWERS, span))
    assert_close(torch.cat([*spans.values()], -1), theirs, atol=1e-4, rtol=0)
    for rank, found in ((9, 1), (10, 0)):
        targets = theirs.argsort(descending=True)[..., [rank]]
        assert mlp_top_k(train, labels, test, targets, classes=ANSWERS, hidden=16) == [found] * 3


def test_all_probes_of_a_checkpoint_share_one_draw_of_their_weights(monkeypatch):
    drawn, uniform = [], torch.Tensor.uniform_
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda x, *a, **k: drawn.append(x) or uniform(x, *a, **k))
    monkeypatch.setattr(mlp_probe, "_PARAMETERS_AT_ONCE", 1)
    for rows in (5, 6):
        x, labels = normal(2, rows, WIDTH, seed=7), LABELS[:rows].expand(2, -1)
        mlp_top_k(x, labels, x, labels[..., None], classes=ANSWERS, hidden=3, seed=77)
    assert len(drawn) == 4  # Two layers' weights and biases.


def test_the_affine_lens_undoes_a_rotation():
    early = WRITTEN @ ROTATION
    translator = fit_affine(early, WRITTEN, lambda x: 0.1 * READOUT.logits(x), epochs=30)
    assert lens_accuracy(early) < 0.1 < 0.9 < lens_accuracy(translator(early))


def plain_diagonal_fit(early, final):
    """Appendix L, step by step. Returns the best state and the number of epochs run."""
    (train, held_out), x, y = split_rows(len(early), 42), early.double(), final.double()
    state = [torch.zeros(x.shape[1], dtype=torch.float64, requires_grad=True) for _ in range(2)]
    optimizer = torch.optim.AdamW(state, lr=1e-3, weight_decay=0.01)

    def loss(rows):
        return nn.functional.mse_loss((1 + state[0]) * x[rows] + state[1], y[rows])

    best, least, waited, epochs = [p.detach().clone() for p in state], loss(held_out).item(), 0, 0
    while epochs < 200 and waited < 15:
        optimizer.zero_grad()
        loss(train).backward()
        optimizer.step()
        epochs, waited = epochs + 1, waited + 1
        if loss(held_out).item() < least - 1e-7:
            best, least, waited = [p.detach().clone() for p in state], loss(held_out).item(), 0
    return [p.float() for p in best], epochs


@pytest.mark.parametrize(("scale", "stops_early"), [(2.0, False), (1.03, True)])
def test_the_diagonal_fit_is_plain_full_batch_adamw(scale, stops_early):
    early = 1 + normal(50, 6, seed=0)
    final = scale * early + 0.1 * normal(50, 6, seed=1)
    theirs, epochs = plain_diagonal_fit(early, final)
    assert (epochs < 200) is stops_early
    assert theirs[0].abs().max() > 0.01
    assert_close(list(fit_diagonal(early, final)), theirs)


def test_layers_fitted_together_each_stop_by_themselves():
    final = 1 + normal(50, 6, seed=0)
    layers = torch.stack([final / scale + 0.1 * normal(50, 6, seed=1) for scale in (2.0, 1.03, 0.98)])
    theirs, epochs = zip(*(plain_diagonal_fit(early, final) for early in layers), strict=True)
    assert len(set(epochs)) == 3
    assert_close(list(fit_diagonal(layers, final)), [torch.stack(part) for part in zip(*theirs, strict=True)])


def test_a_translator_that_cannot_improve_stays_the_identity():
    for translator in (
        fit_diagonal(WRITTEN, WRITTEN),
        fit_affine(WRITTEN, WRITTEN, READOUT.logits, epochs=1),
    ):
        assert_close(translator(WRITTEN), WRITTEN)
    assert mse_reduction(translator, WRITTEN, WRITTEN) is None


def test_mse_reduction_is_the_share_of_the_identitys_error_that_is_gone():
    halfway = Translator(torch.full((WIDTH,), 0.5), torch.zeros(WIDTH))
    assert mse_reduction(halfway, WRITTEN, 2 * WRITTEN) == pytest.approx(0.75)


def test_any_accepted_token_is_a_hit_and_padding_is_none():
    top = torch.tensor([[5, 0], [5, 0], [5, 0]])
    assert hits(top, torch.tensor([[5, -1], [3, 0], [3, -1]])).tolist() == [True, True, False]
