"""The self-check, the choice of path, and numbers that are not finite."""

import pytest
import torch

from mechkit.engine import branches
from mechkit.engine.edits import Add
from mechkit.engine.plain import PlainEngine
from mechkit.engine.shared import SharedPrefixEngine
from mechkit.engine.start import start_engine
from mechkit.errors import CheckpointError, NumericalError
from mechkit.models.architecture import Architecture
from mechkit.models.readout import Readout
from tests.engine.helpers import PROMPTS, noise, plain_twin, prompt, start
from tests.models.helpers import edit_weights, load
from tests.tiny import ARCHITECTURES, FAST_ARCHITECTURES, save_tiny


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_known_families_get_the_fast_path_and_others_the_plain_one(engine_of, architecture):
    expected = SharedPrefixEngine if architecture in FAST_ARCHITECTURES else PlainEngine
    assert type(engine_of(architecture)) is expected


def test_rotary_scaling_that_depends_on_length_gets_the_plain_path(tmp_path):
    rope = {"rope_type": "dynamic", "rope_theta": 10_000.0, "factor": 2.0}
    assert type(start(save_tiny("llama", tmp_path, rope_parameters=rope))) is PlainEngine


@pytest.mark.parametrize("architecture", ["gemma3", "gemma3_text"])
def test_gemma3s_logit_cap_applies_only_where_transformers_applies_it(tmp_path, architecture):
    engine = start(save_tiny(architecture, tmp_path, final_logit_softcapping=0.5))
    largest = engine.readout.logits(noise(8, 32)).abs().max()
    assert (largest <= 0.5) == (architecture == "gemma3_text")


def test_the_stop_tokens_are_the_checkpoints_and_the_tokenizers(llama):
    model = llama.architecture.model
    assert llama.stop_tokens == set(model.generation_config.eos_token_id) == {0, 3}
    assert start_engine(model, "tiny", prompt(9), end_token=5).stop_tokens == {0, 3, 5}


def without(field):
    attend = branches.attend_to_prefix_and_self
    return branches, "attend_to_prefix_and_self", lambda x, *rest: attend(x._replace(**{field: None}), *rest)


def positions_doubled():
    rotary = Architecture.rotary
    return Architecture, "rotary", lambda self, hidden, positions: rotary(self, hidden, 2 * positions)


@pytest.mark.parametrize(
    ("sabotage", "culprit"),
    [
        pytest.param((Readout, "normed", lambda self, x: x), "the last layer's lens", id="final norm"),
        pytest.param((Architecture, "logit_cap", None), "the last layer's lens", id="logit cap"),
        pytest.param(without("cap"), "the fast path", id="attention cap"),
        pytest.param(without("window"), "the fast path", id="window"),
        pytest.param(positions_doubled(), "the fast path", id="positions"),
    ],
)
def test_the_self_check_catches_sabotage(engine_of, monkeypatch, sabotage, culprit):
    model = engine_of("gemma2").architecture.model
    monkeypatch.setattr(*sabotage)
    with pytest.raises(CheckpointError, match=f"tiny: self-check failed: {culprit}"):
        start_engine(model, "tiny", prompt(9))


def test_a_nan_weight_fails_at_the_start(tmp_path):
    weights = save_tiny("llama", tmp_path) / "model.safetensors"
    edit_weights(weights, lambda w: w["model.layers.1.mlp.up_proj.weight"][0].fill_(torch.nan))
    with pytest.raises(NumericalError):
        start(tmp_path)


def test_weights_that_overflow_fp16_fail_in_fp16_only(tmp_path):
    def inflate(weights):
        for name in ("up_proj", "down_proj"):
            weights[f"model.layers.1.mlp.{name}.weight"] *= 1e3

    edit_weights(save_tiny("llama", tmp_path) / "model.safetensors", inflate)
    start(tmp_path)
    with pytest.raises(NumericalError, match="--claims-dtype=float32"):
        start(tmp_path, dtype="float16")


@pytest.mark.parametrize(("dtype", "scale"), [("float32", torch.nan), ("float16", 1e6)])
def test_a_variant_that_is_not_finite_is_an_error_on_both_paths(folder_of, dtype, scale):
    architecture = Architecture.of(load(folder_of("llama"), dtype))
    fast = SharedPrefixEngine(architecture)
    variants = [(), [Add("resid_post.1", noise(32), scale)]]
    for engine in (fast, plain_twin(fast)):
        with pytest.raises(NumericalError):
            engine.generate(PROMPTS, variants, 2)
        with pytest.raises(NumericalError):  # Token ids would hide it.
            engine.capture(PROMPTS, variants, [fast.final], reduce=lambda x: fast.readout.top(x, 2))
