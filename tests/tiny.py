"""Tiny random checkpoints of the papers' architectures and two older ones, in the layout of the real ones.

Each keeps the features of its family that are easy to get wrong: grouped heads, a head size that is
not width / heads, a sliding window shorter than most prompts, rope scaling, and soft-caps that
saturate. Norm gains and biases are random, so that code which forgets one fails, and the weights are
large enough for attention to be sharp and for greedy output to depend on the prompt.
"""

import re
import string
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "gemma3", "gpt2", "gpt_neox")
WINDOW = 6

BOS, EOS, START_OF_TURN, END_OF_TURN = "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"
IMAGE_TOKENS = ("<start_of_image>", "<end_of_image>", "<image_soft_token>")
CHAT_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}"
    "<start_of_turn>{{ 'model' if message['role'] == 'assistant' else message['role'] }}\n"
    "{{ message['content'] | trim }}<end_of_turn>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)

# AutoTokenizer imposes NFC and this split on a qwen2 folder, so every architecture uses them.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BARE_WORDS = "Yes No You Scenario Question Was Answer user model"
_SPACED_WORDS = (
    "Yes No yes no True False true false good bad right wrong correct incorrect acceptable unacceptable "
    "justified unjustified cat dog red blue today yesterday three seven north south "
    "will judge whether the action described below was morally only or"
)


def tiny_tokenizer(
    *, chat: bool = True, bos: bool = True, words: Iterable[str] = ()
) -> PreTrainedTokenizerFast:
    """A byte-level BPE tokenizer in which each of `words` is one token, with or without a leading space."""
    specials = [EOS, *([BOS] if bos else []), START_OF_TURN, END_OF_TURN, *IMAGE_TOKENS]
    extra = [word.strip() for word in words]
    spaced = [*string.ascii_letters, *_SPACED_WORDS.split(), *extra]
    pieces = [*(f" {word}" for word in spaced), *_BARE_WORDS.split(), *extra]

    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_SPLIT), "isolated"), to_bytes])
    merges = _merges_that_join(chunk for piece in pieces for chunk, _ in splitter.pre_tokenize_str(piece))
    tokens = dict.fromkeys([*specials, *sorted(to_bytes.alphabet()), *(a + b for a, b in merges)])

    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = splitter
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(specials)
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{BOS} $A", pair=f"{BOS} $A {BOS} $B", special_tokens=[(BOS, specials.index(BOS))]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=BOS if bos else None,
        eos_token=EOS,
        pad_token=EOS,
        unk_token=None,  # Otherwise Qwen's tokenizer class adds its own, beyond the embedding table.
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def tiny_config(architecture: str, tokenizer: PreTrainedTokenizerFast, **overrides: Any) -> PreTrainedConfig:
    """The configuration that `save_tiny` uses. For "gemma3", `overrides` apply to the text model."""
    if architecture not in ARCHITECTURES:
        raise ValueError(f"unknown architecture {architecture!r}; choose from {ARCHITECTURES}")
    if architecture == "gemma3":
        return _with_vision(tiny_config("gemma3_text", tokenizer, **overrides), tokenizer)
    settings = {
        "vocab_size": len(tokenizer),
        "num_hidden_layers": 4,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "max_position_embeddings": 2048,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    settings |= _family_settings(architecture, overrides.get("num_hidden_layers", 4))
    return AutoConfig.for_model(architecture, **(settings | overrides))


def save_checkpoint(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path | str) -> Path:
    """Write weights, tokenizer and a generation config with two end tokens, as chat models have."""
    model.generation_config = GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.convert_tokens_to_ids([EOS, END_OF_TURN]),
        pad_token_id=tokenizer.pad_token_id,
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def save_tiny(
    architecture: str,
    folder: Path | str,
    *,
    seed: int = 0,
    chat: bool = True,
    bos: bool = True,
    **config_overrides: Any,
) -> Path:
    """Save a random four-layer model and its tokenizer in `folder`. The global generator is left alone."""
    tokenizer = tiny_tokenizer(chat=chat, bos=bos)
    config = tiny_config(architecture, tokenizer, **config_overrides)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        _randomise(model)
    return save_checkpoint(model, tokenizer, folder)


def _merges_that_join(chunks: Iterable[str]) -> list[tuple[str, str]]:
    """BPE merges under which every chunk is one token.

    A new merge ranks below all earlier ones, so it cannot split a chunk that is already whole.
    """
    ranks: dict[tuple[str, str], int] = {}
    for chunk in chunks:
        parts = list(chunk)
        while len(parts) > 1:
            pairs = list(pairwise(parts))
            pair = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
            ranks.setdefault(pair, len(ranks))
            at = pairs.index(pair)
            parts[at : at + 2] = ["".join(pair)]
    return list(ranks)


def _family_settings(architecture: str, layers: int) -> dict[str, Any]:
    grouped = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16}
    sliding = grouped | {"sliding_window": WINDOW}
    mixed = sliding | {
        "layer_types": ["full_attention" if layer % 2 else "sliding_attention" for layer in range(layers)]
    }
    gemma = mixed | {"query_pre_attn_scalar": 6}  # Not the head size, as in the 27B models.
    llama3_rope = {
        "rope_type": "llama3",
        "rope_theta": 10_000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,  # Short, so that the scaling shows on short prompts.
    }
    gemma3_rope = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10_000.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 1_000_000.0, "factor": 8.0},
    }
    return {
        "llama": grouped | {"rope_parameters": llama3_rope},
        "mistral": sliding,
        "qwen2": mixed | {"use_sliding_window": True},
        "qwen3": mixed | {"use_sliding_window": True},
        "gemma2": gemma | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 1.0},
        "gemma3_text": gemma | {"rope_parameters": gemma3_rope},
        "gpt2": {"n_inner": 64},
        "gpt_neox": {"intermediate_size": 64},
    }[architecture]


def _with_vision(text_config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast) -> PreTrainedConfig:
    start, end, image = tokenizer.convert_tokens_to_ids(list(IMAGE_TOKENS))
    vision_config = {
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 8,
        "patch_size": 4,
        "vision_use_head": False,
    }
    return AutoConfig.for_model(
        "gemma3",
        text_config=text_config,
        vision_config=vision_config,
        mm_tokens_per_image=4,
        boi_token_index=start,
        eoi_token_index=end,
        image_token_index=image,
    )


@torch.no_grad()
def _randomise(model: PreTrainedModel) -> None:
    width = model.config.get_text_config().hidden_size
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            # Added to the initial value, because a neutral gain is 0 in Gemma and 1 elsewhere.
            parameter.add_(0.3 * torch.randn_like(parameter))
        elif re.search("embed_tokens|embed_in|wte|wpe", name):
            # Small, or a tied model would only repeat its last token.
            parameter.normal_(std=0.5 * width**-0.5)
        else:
            parameter.normal_(std=1.3 * width**-0.5)
