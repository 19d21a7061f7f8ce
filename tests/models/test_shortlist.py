import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mechkit.models import shortlist
from mechkit.models.readout import Readout
from mechkit.models.shortlist import Shortlist

TOKENS, WIDTH, ROWS = 8300, 256, 16
with_int8 = pytest.mark.skipif(not shortlist._multiplies_int8(), reason="this processor lacks VNNI")


def drawn(seed, tokens=TOKENS, width=WIDTH, offset=3.0):
    """Like a trained model's: a part that all share, and dimensions of very unlike sizes."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    weight = (normal(tokens, width) + offset * normal(width)) * (normal(tokens, 1) / 4).exp()
    rows = (normal(2 * ROWS, width) + offset * normal(width)) * normal(width).exp()
    return weight, 5 * normal(tokens), rows[:ROWS], rows[ROWS:]


def exact(weight, bias, rows):
    return rows.double() @ weight.double().T + bias


@given(
    seed=st.integers(0, 99),
    width=st.sampled_from([2, 3, 8, 64]),
    offset=st.sampled_from([0, 3, 1e4]),
    scale=st.sampled_from([1e-6, 1, 1e4]),
)
def test_no_logit_is_above_its_ceiling(seed, width, offset, scale):
    """Few dimensions, since there the bound is nearly reached."""
    weight, bias, sample, rows = drawn(seed, 1100, width, offset)
    listed = Shortlist(weight, bias, scale * sample)
    ceilings, _, unit = listed._ceilings(scale * rows)
    logits = exact(weight, bias, scale * rows)[:, listed._tokens].transpose(0, 1)
    assert (logits <= ceilings.double() * unit[:, None]).all()


@pytest.mark.parametrize("biased", [False, True])
def test_it_tells_apart_tokens_that_int8_cannot(biased):
    weight, bias, sample, rows = drawn(0, offset=0)
    bias *= biased
    # Each row's best gets two near twins, one of them among the last tokens.
    best = exact(weight, bias, rows).argmax(-1)
    for twins in (slice(1000, 1000 + ROWS), slice(-ROWS, None)):
        weight[twins], bias[twins] = weight[best] + 1e-3 * weight[twins], bias[best]
    wanted = exact(weight, bias, rows).argmax(-1)
    assert (wanted == best).any()
    assert (wanted >= TOKENS - ROWS).any()
    assert torch.equal(Shortlist(weight, bias if biased else None, sample).likeliest(rows), wanted)


def test_the_first_of_equal_tokens_wins():
    weight, _, sample, rows = drawn(1, TOKENS // 2, offset=0)
    wanted = exact(weight, 0, rows).argmax(-1)
    assert torch.equal(Shortlist(weight.repeat(2, 1), None, sample).likeliest(rows), wanted)


@with_int8
def test_greedy_makes_no_whole_product(monkeypatch):
    weight, bias, _, rows = drawn(2)
    readout = Readout(nn.Identity(), weight, bias, 1.0, None)
    monkeypatch.setattr(readout, "_unembed_spans", None)
    assert torch.equal(readout.greedy(rows), exact(weight, bias, rows).argmax(-1))


@pytest.mark.parametrize("part", [0, 1], ids=["weight", "bias"])
def test_greedy_follows_a_change_in_place(part):
    weight, bias, _, rows = drawn(3)
    readout = Readout(nn.Identity(), weight, bias, 1.0, None)
    assert readout.greedy(rows)[0] != 7
    (weight, bias)[part][7] = (10 * rows[0], 1e6)[part]
    assert readout.greedy(rows)[0] == 7


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_greedy_flags_only_the_row_that_is_not_finite(bad):
    weight, bias, sample, rows = drawn(4)
    wanted, readout = exact(weight, bias, rows).argmax(-1), Readout(nn.Identity(), weight, bias, 1.0, None)
    readout.greedy(sample)
    rows[3, 0], wanted[3] = bad, -1
    assert torch.equal(readout.greedy(rows), wanted)


def test_it_gives_up_where_all_tokens_tie():
    _, _, sample, rows = drawn(5)
    assert Shortlist(torch.zeros(TOKENS, WIDTH), None, sample).likeliest(rows) is None


@with_int8
def test_it_is_not_used_where_int8_sums_saturate():
    code = "from mechkit.models.shortlist import _multiplies_int8 as asked; print(asked())"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "False\n"
