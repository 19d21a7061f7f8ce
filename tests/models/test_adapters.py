import copy
import shutil

import peft
import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from mechkit.models.checkpoint.resolve import resolve
from mechkit.models.loading import model as loading
from mechkit.models.tokenizer.tokens import Tokens
from tests.models.helpers import edit_json, edit_weights, load, refusal
from tests.subject.helpers import close, subject_of
from tests.tiny import save_checkpoint, save_tiny, tiny_tokenizer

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
    assert len(Tokens.load(resolve(str(adapter)), None).answer(" zebra")) > 1
    tiny_tokenizer(words=["zebra"]).save_pretrained(adapter)
    assert len(Tokens.load(resolve(str(adapter)), None).answer(" zebra")) == 1


@pytest.mark.parametrize("named", ["earlier", "model"])
def test_an_adapter_beside_whole_weights_is_applied_to_those(folder, tmp_path, monkeypatch, named):
    monkeypatch.setattr("mechkit.progress.notice", (said := []).append)
    save_tiny("llama", tmp_path / "earlier", seed=1)
    expected = save_adapter(folder, folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(tmp_path / named))
    torch.testing.assert_close(load(folder)(IDS).logits, expected, atol=1e-4, rtol=1e-4)
    assert ("do not include it" if named == "earlier" else "names no other base") in said[0]
    before = resolve(str(folder)).identity
    shutil.copy(tmp_path / "earlier/model.safetensors", folder)
    assert resolve(str(folder)).identity != before


def save_merged(adapter, folder, share=1.0, dtype=torch.float32):
    """The whole model, with `share` of the adapter in its weights, and the adapter beside it."""
    shutil.copytree(adapter, folder)
    adapted = AutoPeftModelForCausalLM.from_pretrained(adapter)
    for layer in adapted.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.scale_layer(share)
    adapted.merge_and_unload().to(dtype).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize(
    ("architecture", "targets"),
    [("llama", ["q_proj", "down_proj"]), ("gpt2", ["c_attn"]), ("gemma3", ["v_proj"])],
)
def test_an_adapter_counts_once_whether_the_weights_beside_it_include_it_or_not(
    tmp_path, architecture, targets, share
):
    base = save_tiny(architecture, tmp_path / "base")
    expected = save_adapter(base, tmp_path / "adapter", targets)
    both = save_merged(tmp_path / "adapter", tmp_path / "both", share)
    torch.testing.assert_close(load(both)(IDS).logits, expected, atol=1e-4, rtol=1e-4)


BLOCKS, ENDS = ["q_proj", "down_proj"], ["embed_tokens", "lm_head"]


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules=BLOCKS, modules_to_save=ENDS),
        LoraConfig(target_modules=BLOCKS + ENDS),
        LoraConfig(target_modules=BLOCKS, trainable_token_indices=[21, 22]),
        LoraConfig(target_modules=BLOCKS, use_dora=True),
        LoraConfig(target_modules=BLOCKS, init_lora_weights="pissa"),
        peft.IA3Config(),
    ],
    ids=["saved modules", "embeddings", "tokens", "dora", "pissa", "ia3"],
)
def test_it_counts_once_by_any_method_and_with_added_tokens(folder, tmp_path, config, is_merged):
    model, tokenizer, both = AutoModelForCausalLM.from_pretrained(folder), tiny_tokenizer(), tmp_path / "both"
    tokenizer.add_tokens(["<new>"])
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        save_checkpoint(model, tokenizer, both)
        adapted = get_peft_model(model, copy.deepcopy(config)).eval()
        for weight in (each for each in adapted.parameters() if each.requires_grad):
            weight += 0.2 * torch.randn_like(weight)
        expected = adapted(IDS).logits
    adapted.save_pretrained(both)
    if is_merged:
        adapted.merge_and_unload().save_pretrained(both)
    torch.testing.assert_close(load(both)(IDS).logits, expected, atol=1e-3, rtol=1e-3)


def test_a_merge_that_was_saved_in_bfloat16_is_found(adapter, tmp_path):
    both = save_merged(adapter, tmp_path / "both", dtype=torch.bfloat16)
    found = load(both)(IDS).logits
    (both / "adapter_config.json").unlink()
    assert torch.equal(found, load(both)(IDS).logits)


@pytest.mark.parametrize(
    ("share", "why"), [(0.5, "0.50 times the adapter"), (1, "base_model_name_or_path in its")]
)
def test_weights_that_may_include_their_adapter_are_refused(folder, adapter, tmp_path, share, why):
    both = save_merged(adapter, tmp_path / "both", share)
    if share == 1:
        shutil.rmtree(folder)
    assert why in refusal(both)
    edit_json(both / "adapter_config.json", base_model_name_or_path=None)
    assert load(both)(IDS).logits.isfinite().all()


def test_an_adapter_that_zero3_left_empty_is_told_so(adapter):
    file = adapter / "adapter_model.safetensors"
    edit_weights(file, lambda weights: weights.update({key: torch.empty(0) for key in weights}))
    assert "ZeRO-3" in refusal(adapter)
    edit_weights(file, dict.clear)
    assert "empty of weights" in refusal(adapter)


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
    assert "the adapter does not fit" in refusal(adapter)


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


def adapt(model, folder, config, **saving):
    """Saves an adapter whose every trained weight has moved. Returns its logits at the last tokens."""
    adapted = get_peft_model(model, config).eval()
    with torch.no_grad():
        for weight in adapted.parameters():
            weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    adapted.save_pretrained(folder, **saving)
    return last_tokens(adapted)


def last_tokens(model):
    size = model.config.get_text_config().vocab_size
    return model(input_ids=torch.arange(size - 8, size)[None]).logits.detach()


SIZE = len(tiny_tokenizer())
ENDS = ["embed_tokens", "lm_head"]
NEW = [SIZE, SIZE + 1]


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    ("size", "settings", "stores_rows", "stores_tokenizer"),
    [
        (SIZE + 2, {"modules_to_save": ENDS}, "auto", True),
        (SIZE + 2, {"modules_to_save": ENDS}, False, False),
        (SIZE + 2, {"modules_to_save": ENDS[:1]}, "auto", False),
        (SIZE + 2, {}, "auto", False),
        (SIZE + 64, {}, "auto", True),
        (SIZE - 3, {}, "auto", False),
        (SIZE + 2, {"target_modules": ENDS}, "auto", False),
        (SIZE + 2, {"target_modules": ENDS[:1]}, False, False),
        (SIZE + 2, {"trainable_token_indices": NEW}, "auto", True),
        (SIZE + 2, {"trainable_token_indices": NEW}, False, False),
        (SIZE + 2, {"trainable_token_indices": {"embed_tokens": NEW}}, False, False),
        (SIZE + 2, {}, False, True),
    ],
)
def test_an_adapter_brings_its_tokens(tmp_path, tied, size, settings, stores_rows, stores_tokenizer):
    torch.manual_seed(0)
    base = save_tiny("llama", tmp_path / "base", tie_word_embeddings=tied)
    model = AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(size)
    # Where nothing stores the new rows, they are the old ones' mean. PEFT adds a trace of noise to that.
    is_lost = not stores_rows and not settings
    for end in (model.get_input_embeddings(), model.get_output_embeddings()) * is_lost:
        end.weight.data[SIZE:] = end.weight.data[:SIZE].mean(0)
    config = LoraConfig(r=2, task_type="CAUSAL_LM", **{"target_modules": ["q_proj"]} | settings)
    expected = adapt(model, tmp_path / "lora", config, save_embedding_layers=stores_rows)
    if stores_tokenizer:
        tokenizer = tiny_tokenizer()
        tokenizer.add_tokens(["<a>", "<b>"])
        tokenizer.save_pretrained(tmp_path / "lora")
    if stores_tokenizer and size == SIZE + 2:
        peft_own = last_tokens(AutoPeftModelForCausalLM.from_pretrained(tmp_path / "lora"))
        torch.testing.assert_close(peft_own, expected, atol=0.05 if is_lost else 1e-4, rtol=1e-4)
    close(last_tokens(load(tmp_path / "lora")), expected)
    assert subject_of(tmp_path / "lora", tmp_path / "cache").shape.vocabulary == size


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules=["q_proj"], use_dora=True),
        LoraConfig(target_modules=["q_proj"], init_lora_weights="pissa"),
        peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
        peft.TrainableTokensConfig(token_indices=[SIZE - 1]),
    ],
    ids=["DoRA", "PiSSA", "IA3", "tokens"],
)
def test_other_methods_that_merge_give_the_adapted_logits(folder, tmp_path, config):
    expected = adapt(AutoModelForCausalLM.from_pretrained(folder), tmp_path / "adapter", config)
    close(last_tokens(load(tmp_path / "adapter")), expected)


VIRTUAL = {"num_virtual_tokens": 2, "task_type": "CAUSAL_LM"}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (peft.PromptTuningConfig(**VIRTUAL), "PROMPT_TUNING, which adds virtual tokens"),
        (peft.PrefixTuningConfig(**VIRTUAL), "PREFIX_TUNING, which adds virtual tokens"),
        (peft.PromptEncoderConfig(**VIRTUAL), "P_TUNING, which adds virtual tokens"),
        (peft.AdaptionPromptConfig(adapter_len=2, adapter_layers=1), "ADAPTION_PROMPT"),
        (LoraConfig(alora_invocation_tokens=[20], task_type="CAUSAL_LM"), "LORA with alora_invocation"),
        (LoraConfig(layer_replication=[(0, 4), (2, 4)]), "LORA with layer_replication"),
        (peft.LilyConfig(target_modules=["q_proj"]), "LILY"),  # Known only once PEFT has tried.
    ],
)
def test_a_method_that_cannot_be_merged_is_named(folder, tmp_path, config, cause):
    get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).save_pretrained(tmp_path / "adapter")
    assert f"its method ({cause}" in (message := refusal(tmp_path / "adapter"))
    assert "cannot be merged into the weights; name a full checkpoint" in message


@pytest.mark.parametrize("task", ["SEQ_CLS", None])
def test_a_reward_adapter_is_refused(folder, tmp_path, task):
    model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1)
    get_peft_model(model, LoraConfig(task_type=task)).save_pretrained(tmp_path / "adapter")
    assert "a reward or classification model" in refusal(tmp_path / "adapter")


def test_only_a_damaged_adapter_is_to_be_fetched_again(adapter, folder):
    save_tiny("llama", folder, intermediate_size=48)
    assert "does not fit" in refusal(adapter)
    (adapter / "adapter_model.safetensors").write_bytes(b"cut short")
    assert refusal(adapter).endswith("save or download it again")
