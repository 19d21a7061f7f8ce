import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from mechkit.models import loading
from mechkit.models.checkpoint import resolve
from mechkit.models.tokens import Tokens
from tests.models.helpers import edit_json, edit_weights, load, refusal
from tests.tiny import save_tiny, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = torch.arange(20, 32)[None]


def save_adapter(base, folder, targets=("q_proj", "down_proj")):
    """Returns the logits of the adapted model, unmerged."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = LoraConfig(r=2, target_modules=list(targets), init_lora_weights=False)
        # Fused attention drops the soft-cap of Gemma-2 in some releases.
        model = AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager")
        adapted = get_peft_model(model, config).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted(IDS).logits.detach()


@pytest.fixture
def adapter(folder, tmp_path):
    save_adapter(folder, tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        ("llama", ["q_proj", "down_proj"]),
        ("gemma3", ["v_proj"]),
        ("gemma2", ["lm_head"]),  # Gemma's embedding and unembedding are one weight.
        ("gemma2", ["embed_tokens"]),
    ],
)
def test_a_merged_adapter_gives_the_adapted_logits(tmp_path, architecture, targets):
    base = save_tiny(architecture, tmp_path / "base")
    expected = save_adapter(base, tmp_path / "adapter", targets)
    torch.testing.assert_close(load(tmp_path / "adapter")(IDS).logits, expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(load(base)(IDS).logits, expected, atol=1e-2)


def test_an_adapter_reaches_offloaded_weights_too(adapter, tmp_path, monkeypatch):
    expected = load(adapter)(IDS).logits
    cramped = {"device_map": "auto", "max_memory": {"cpu": 180_000}, "offload_folder": tmp_path / "offload"}
    monkeypatch.setattr(loading, "device_options", lambda *_: cramped)
    model = load(adapter)
    assert {weight.device.type for weight in model.parameters()} == {"cpu", "meta"}
    torch.testing.assert_close(model(IDS).logits, expected)


def test_an_adapter_uses_its_own_tokenizer_or_else_its_bases(adapter):
    assert len(Tokens.load(resolve(str(adapter)), None).continuation(" zebra")) > 1
    tiny_tokenizer(words=["zebra"]).save_pretrained(adapter)
    assert len(Tokens.load(resolve(str(adapter)), None).continuation(" zebra")) == 1


def test_an_adapters_identity_covers_its_base(adapter, folder):
    before = resolve(str(adapter)).identity
    save_tiny("llama", folder, seed=1)
    assert resolve(str(adapter)).identity != before


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.popitem(),
        lambda w: w.update(
            {"base_model.model.model.layers.7.mlp.down_proj.lora_A.weight": torch.ones(2, 64)}
        ),
    ],
    ids=["missing", "extra"],
)
def test_adapter_weights_that_do_not_match_are_fatal(adapter, change):
    edit_weights(adapter / "adapter_model.safetensors", change)
    assert "cannot read its LoRA adapter" in refusal(adapter)


def test_a_pickled_adapter_is_refused_even_beside_safe_weights(adapter, folder):
    torch.save(load_file(adapter / "adapter_model.safetensors"), adapter / "adapter_model.bin")
    (adapter / "adapter_model.safetensors").unlink()
    shutil.copy(folder / "model.safetensors", adapter)
    assert "pickled" in refusal(adapter)


def test_an_adapter_without_a_usable_base_is_refused(adapter, tmp_path):
    other = shutil.copytree(adapter, tmp_path / "other")
    for base, cause in [
        (tmp_path / "gone", "is an adapter of"),
        (other, "another adapter"),
        ("", "set base_"),
    ]:
        edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(base))
        assert cause in refusal(adapter)
