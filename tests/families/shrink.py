"""A tiny random checkpoint of any causal family, from its default configuration with the sizes cut."""

import dataclasses
import inspect
import re

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.tiny import WINDOW, _randomise, save_checkpoint

FAMILIES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
LAYERS, WIDTH = 4, 32
_MOST_PARAMETERS = 5_000_000

# Whole names of fields. The first pattern that matches counts.
_SIZES = {
    r"num_hidden_layers|n_layers?|num_layers|(num_)?(de|en)coder_layers|num_blocks|depth": LAYERS,
    r"hidden_size|n_embd|d_model|embed_dim|emb_dim|embedding_(size|dim)|word_embed_proj_dim": WIDTH,
    r"lru_width|attention_hidden_size|out_hidden_size|(input|output)_embedding_size": WIDTH,
    r"(swa_)?num_attention_heads|n_heads?|num_heads|(de|en)coder_attention_heads|attention_heads": 4,
    r"(swa_)?num_(global_)?key_value_heads|num_kv_heads|linear_num_key_heads|index_n_heads": 2,
    r"linear_num_(value_)?heads": 4,
    r"(swa_|global_|index_)?head_dim|kv_channels|dim_head|(swa_)?v_head_dim": 16,
    r"qk_(rope|nope)_head_dim|linear_(key_|value_)?head_dim|rotary_dim|hidden_size_per_layer_input": 8,
    r"(q|kv|o)_lora_rank|adapter_rank|laurel_rank": 16,
    r"(moe|expert|shared|shared_expert|moe_shared_expert)_(intermediate|ffn_hidden)_size": 16,
    r".*intermediate_size.*|n_inner|.*ffn_dim|ffn_hidden_size|dff|d_ff|dim_ff|d_inner|mamba_d_ssm": 64,
    r"num_(local_)?experts|n_routed_experts|moe_num_experts": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts": 2,
    r"n_groups?|topk_group|num_expert_group|mamba_n_?groups|first_k_dense_replace": 1,
    r"mamba_(n|num)_heads|mamba_d_head|mamba_head_?dim|(mamba_d_|ssm_)?state(_size)?|(mamba_)?chunk_size": 8,
    r"sliding_window(_size)?|attention_window_size|window_size|local_attention|attention_chunk_size": WINDOW,
    r"num_kv_shared_layers|num_nextn_predict_layers|num_mtp_layers": 0,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions": 256,
    r"is_decoder|use_sliding_window": True,
    r"is_encoder_decoder": False,
    r"max_window_layers|full_attention_interval|no_rope_layer_interval|sliding_window_pattern": 2,
}
# These are off by default, and stay so.
_OPTIONAL = r"head_dim|.*_lora_rank|num_global_key_value_heads|.*expert.*|moe_.*|n_group|topk_group"
_HALF_ATTENTION = ["linear_attention", "full_attention"] * 2
_MLA = {"num_key_value_heads": 4, "head_dim": 8}
_SETTINGS = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    # Its gains are in units of `initializer_range`, and a small one would make random gains huge.
    "dory": {"n_input_layers": 2, "n_output_layers": 2, "initializer_range": 1.0},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "helium": {"head_dim": 8},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "falcon_h1": {"lm_head_multiplier": 0.04, "attention_out_multiplier": 0.5},
    "gemma2": {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 1.0},
    "gemma3n_text": {"activation_sparsity_pattern": [0.0] * LAYERS},
    "gemma4_text": {"global_head_dim": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granite": {"residual_multiplier": 0.22, "embedding_multiplier": 12.0, "logits_scaling": 8.0},
    "granitemoehybrid": {"layer_types": _HALF_ATTENTION, "residual_multiplier": 0.22},
    "granitemoeshared": {"shared_intermediate_size": 16, "residual_multiplier": 0.22},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "llama4_text": {"floor_scale": 4},
    "mamba2": {"num_heads": 4, "head_dim": 16},
    "ministral": {"head_dim": 16},
    "minimax": {"layer_types": _HALF_ATTENTION},
    "zaya": {"num_experts_per_tok": 1},
}
# Other layouts that a family's real checkpoints have.
VARIANTS = {
    "falcon+alibi": {"alibi": True, "parallel_attn": False, "multi_query": False, "num_kv_heads": 4},
    "gemma4_text+experts": {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
    | {"moe_intermediate_size": 16, "hidden_size_per_layer_input": 0},
    "gemma4_text+shared_keys": {"num_kv_shared_layers": 2},
    "opt+post_norm": {"do_layer_norm_before": False, "word_embed_proj_dim": 16},
    "phi3+longrope": {
        "original_max_position_embeddings": 12,
        "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [5.0] * 4},
    },
}


class Unshrinkable(Exception):
    pass


def save_shrunk(name, tokenizer, folder, **settings):
    """`name` is a model type, or one of `VARIANTS`."""
    family = name.partition("+")[0]
    try:
        config = _shrunk(CONFIG_MAPPING[family], tokenizer, VARIANTS.get(name, {}) | settings)
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(config).num_parameters()
        if size > _MOST_PARAMETERS:
            raise ValueError(f"it still has {size} parameters")
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            model = AutoModelForCausalLM.from_config(config).eval()
            _randomise(model)
            save_checkpoint(model, tokenizer, folder)
            twin = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
            if not twin(input_ids=torch.arange(10, 30)[None], use_cache=False).logits.max().isfinite():
                raise ValueError("its logits are not finite")
    except Exception as error:
        raise Unshrinkable(f"{type(error).__name__}: {error}") from error
    return twin


def _shrunk(kind, tokenizer, variant):
    default = kind()
    settings = {}
    for field in dataclasses.fields(kind):
        name, value = field.name, vars(default).get(field.name, field.default)
        size = next((size for names, size in _SIZES.items() if re.fullmatch(names, name)), None)
        if name in kind.sub_configs and value is not None and not inspect.isclass(value):
            settings[name] = _shrunk(type(value), tokenizer, {}).to_dict()
        elif "vocab_size" in name and value:
            settings[name] = len(tokenizer)
        elif re.fullmatch(r".*token_(id|index)|pad_index", name) and value is not None:
            settings[name] = 0 if re.match("pad|eos|bos", name) else 4
        elif size is not None:
            if value or (not re.fullmatch(_OPTIONAL, name) and value != 0) or isinstance(size, bool):
                settings[name] = size
        elif isinstance(value, list) and len(value) == _depth(default) and len(value) > LAYERS:
            # Each kind of layer that it has, in turn.
            kinds = [each for n, each in enumerate(value) if each not in value[:n]]
            settings[name] = (kinds * LAYERS)[:LAYERS]
    if "kv_lora_rank" in settings:
        settings |= {name: size for name, size in _MLA.items() if name in settings}
    return kind(**settings | _SETTINGS.get(kind.model_type, {}) | variant)


def _depth(config):
    return getattr(config, "num_hidden_layers", None)
