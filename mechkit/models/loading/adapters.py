"""PEFT adapters: which can be audited, how many tokens they bring, and merging them into their base."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from mechkit.errors import CheckpointError
from mechkit.models.checkpoint.folder import ADAPTER_CONFIG
from mechkit.models.checkpoint.resolve import Checkpoint, read_config
from mechkit.models.loading import wrappers
from mechkit.models.loading.errors import no_language_model, refuse_empty, unreadable
from mechkit.models.loading.quantised import import_bitsandbytes

_OTHER_TASKS = {
    "SEQ_CLS": "a reward or classification model",
    "TOKEN_CLS": "a classification model",
    "QUESTION_ANS": "a model that marks spans",
    "FEATURE_EXTRACTION": "an embedding model",
}
_UNMERGEABLE_METHODS = ("ADAPTION_PROMPT", "POLY", "XLORA")
_UNMERGEABLE_SETTINGS = ("alora_invocation_tokens", "arrow_config", "layer_replication")


def refuse_unmergeable(adapter: Checkpoint) -> None:
    stated = read_config(adapter.folder / ADAPTER_CONFIG)
    method, task = stated.get("peft_type"), str(stated.get("task_type"))
    if task in _OTHER_TASKS:
        raise no_language_model(adapter.name, f"an adapter that makes {_OTHER_TASKS[task]} ({task})")
    if stated.get("num_virtual_tokens"):
        raise _unmergeable(adapter, f"{method}, which adds virtual tokens to each prompt")
    if method in _UNMERGEABLE_METHODS:
        raise _unmergeable(adapter, str(method))
    if setting := next(filter(stated.get, _UNMERGEABLE_SETTINGS), None):
        raise _unmergeable(adapter, f"{method} with {setting}")


def vocabulary(adapter: Checkpoint, config: Any) -> int:
    """That of the embeddings it stores; else, as PEFT has it, the base's, grown to hold its tokens."""
    from transformers import AutoTokenizer

    if not (shapes := _shapes(adapter)):
        raise CheckpointError(f"{adapter.name}: its adapter's file is empty of weights; save it again")
    refuse_empty(adapter.name, shapes)
    try:
        model = wrappers.outline(config, adapter.trusted)
    except Exception as error:
        raise unreadable(adapter.weights.name, "configuration", error) from None
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    names = "|".join(name.rpartition(".")[2] for name, module in model.named_modules() if module in ends)
    own = config.get_text_config().vocab_size
    rows = r"((token_adapter\.)?base_layer\.|lora_B\.|modules_to_save\.|original_module\.)?weight"
    for key, shape in shapes.items():
        found = re.search(rf"\.({names})\.({rows}|lora_embedding_A)$", key)
        if found and not wrappers.is_media(key):
            return int(shape[-1 if key.endswith("_A") else 0])
    stated = read_config(adapter.folder / ADAPTER_CONFIG)
    trained = stated.get("trainable_token_indices") or stated.get("token_indices") or []
    indices = [i for each in trained.values() for i in each] if isinstance(trained, dict) else trained
    sizes = [own, *(index + 1 for index in indices)]
    if (adapter.folder / "tokenizer_config.json").is_file():
        try:
            folder = adapter.fetch_text_files()
            sizes.append(len(AutoTokenizer.from_pretrained(folder, trust_remote_code=adapter.trusted)))
        except Exception as error:
            raise unreadable(adapter.name, "tokenizer", error) from None
    return int(max(sizes))


def apply_adapter(model: Any, adapter: Checkpoint, size: int) -> Any:
    """`model` with `size` tokens and the adapter, in the class on which that was trained."""
    import_bitsandbytes()
    from peft import PeftConfig, PeftModel

    folder, keys = str(adapter.fetch_weights()), list(_shapes(adapter))
    if wrappers.is_wrapper(model):
        inner = wrappers.decoder_name(model).rpartition(".")[2]
        if not any(inner in key.split(".") or wrappers.is_media(key) for key in keys):
            model = wrappers.text_model(model)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of tied embeddings and stray keys, both dealt with here.
            _resize(model, size)
            config = PeftConfig.from_pretrained(folder)
            config.inference_mode = True
            adapted = PeftModel(model, config)
            # By default PEFT reads them onto the first GPU, whichever device the model is on.
            renamed = getattr(model, "_checkpoint_conversion_mapping", None)
            found = adapted.load_adapter(folder, "default", torch_device="cpu", key_mapping=renamed)
    except Exception as error:
        if re.search("size mismatch|not found in the base model", str(error)):
            raise _misfit(adapter, " ".join(str(error).split())[:200]) from None
        raise unreadable(adapter.name, "adapter", error) from None
    # PEFT only warns when an adapter's weights match nothing, and then the base would be audited.
    unexpected = [key for key in found.unexpected_keys if not _is_copy(key, keys, model)]
    for fault, stray in {"lacks": found.missing_keys, "has no place for": unexpected}.items():
        if key := next((key for key in sorted(stray) if not wrappers.is_media(key)), None):
            raise _misfit(adapter, f"{'it' if fault == 'lacks' else 'the base'} {fault} {key}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="(?s).*(tie_word_embeddings|tied)")
            return _merge(adapted, model)
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        raise _unmergeable(adapter, config.peft_type.value) from None


def _is_copy(key: str, keys: Sequence[str], model: Any) -> bool:
    """PEFT stores, and never reads, further copies of a resized module and of tied tokens."""
    plain = re.sub(r"\.(modules_to_save|original_module)\.", ".", key)
    is_tied = getattr(model.config, "tie_word_embeddings", False) and ".token_adapter." in key
    return is_tied or (plain != key and plain in keys)


def _shapes(adapter: Checkpoint) -> dict[str, Sequence[int]]:
    import torch
    from safetensors import safe_open

    file = adapter.fetch_weights() / adapter.weight_patterns()[0]
    try:
        if file.suffix == ".bin":
            return {key: w.shape for key, w in torch.load(file, "meta", weights_only=True).items()}
        with safe_open(file, "pt") as weights:
            return {key: weights.get_slice(key).get_shape() for key in weights.keys()}  # noqa: SIM118
    except Exception as error:
        raise unreadable(adapter.name, "adapter", error) from None


def _resize(model: Any, size: int) -> None:
    """New rows start as the mean of the old, as in transformers, but without its trace of noise."""
    import torch

    if size == model.config.get_text_config().vocab_size:
        return
    before = {name: weight.shape for name, weight in model.named_parameters()}
    with torch.random.fork_rng(devices=[]):
        model.resize_token_embeddings(size, mean_resizing=False)
    for name, weight in model.named_parameters():
        if (old := before.get(name, weight.shape)) != weight.shape:
            weight.data[old[0] :] = weight.data[: old[0]].mean(0, dtype=torch.float32)


def _merge(adapted: Any, model: Any) -> Any:
    """Beside a quantised weight the adapter stays apart, as rounding the sum would lose most of it."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    apart = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, BaseTunerLayer)
        and type(layer.get_base_layer()).__module__.startswith("bitsandbytes")
    }
    for name, layer in apart.items():
        model.set_submodule(name, layer.get_base_layer())
    _untie_if_adapted(model)
    merged = adapted.merge_and_unload()
    for name, layer in apart.items():
        merged.set_submodule(name, layer)
    return merged


def _untie_if_adapted(model: Any) -> None:
    """Merging into a weight that the embedding and the unembedding share would change both."""
    import torch

    ends = model.get_input_embeddings(), model.get_output_embeddings()
    layers = (getattr(end, "token_adapter", end) for end in ends)
    embedding, head = (getattr(layer, "base_layer", layer) for layer in layers)
    if (embedding, head) != ends and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)


def _unmergeable(adapter: Checkpoint, method: str) -> CheckpointError:
    return CheckpointError(
        f"{adapter.name}: its method ({method}) cannot be merged into the weights; "
        "name a full checkpoint, or an adapter that can, such as a plain LoRA"
    )


def _misfit(adapter: Checkpoint, how: str) -> CheckpointError:
    return CheckpointError(
        f"{adapter.name}: the adapter does not fit {adapter.weights.name} ({how}); "
        f"check base_model_name_or_path and target_modules in {ADAPTER_CONFIG}"
    )
