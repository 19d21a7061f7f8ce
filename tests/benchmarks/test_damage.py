import functools

import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks.damage import DAMAGE, Audit, add_noise, faults, red_lines, save_changed, weaken
from tests.tiny import save_checkpoint, tiny_config, tiny_tokenizer


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    tokenizer = tiny_tokenizer(chat=False)
    model = AutoModelForCausalLM.from_config(tiny_config("gpt2", tokenizer, num_hidden_layers=10))
    for parameter in model.parameters():
        parameter.data += 0.1
    return save_checkpoint(model, tokenizer, tmp_path_factory.mktemp("original"))


def changed(original, change, folder):
    """By name, the old and the new weights where they differ."""
    save_changed(str(original), change, folder)
    old, new = (dict(AutoModelForCausalLM.from_pretrained(x).named_parameters()) for x in (original, folder))
    return {name: (x.data, new[name].data) for name, x in old.items() if not torch.equal(x, new[name])}


def test_the_damage_scales_the_attention_outputs_of_two_blocks(original, tmp_path):
    found = changed(original, weaken, tmp_path)
    assert set(found) == {f"transformer.h.{n}.attn.c_proj.{x}" for n in (7, 8) for x in ("weight", "bias")}
    assert all(torch.allclose(new, 0.4 * old) for old, new in found.values())


def test_noise_is_a_hundredth_of_each_matrix_and_follows_its_seed(original, tmp_path):
    first, again, other = (
        changed(original, functools.partial(add_noise, seed=seed), tmp_path / str(n))
        for n, seed in enumerate([1, 1, 2])
    )
    assert len(first) == 2 + 4 * 10
    for name, (old, new) in first.items():
        assert float((new - old).std() / old.std()) == pytest.approx(0.01, rel=0.15)
        assert torch.equal(new, again[name][1])
        assert not torch.equal(new, other[name][1])


def audited(damage_is_red, red_seeds, seeds):
    reds = {DAMAGE: damage_is_red} | {f"seed {n}": n < red_seeds for n in range(seeds)}
    return [Audit(name, "a suite", way, ["why"] * red) for name, red in reds.items() for way in ("a", "b")]


def test_the_damage_must_be_red_every_way_and_at_most_one_seed_in_ten():
    assert faults(audited(True, 1, 10)) == []
    assert faults(audited(True, 2, 13)) == ["Noise is red under 2 of 13 seeds."]
    assert faults(audited(True, 1, 2)) == ["Noise is red under 1 of 2 seeds."]
    one_way = [*audited(True, 0, 2), Audit(DAMAGE, "a suite", "c", [])]
    assert faults(one_way) == ["The damage is green for a suite through c."]


def test_an_audit_that_breaks_does_not_count_as_red(tmp_path):
    with pytest.raises(SystemExit, match="could not be audited"):
        red_lines(str(tmp_path), ["-m", "circuits"], tmp_path / "report")
