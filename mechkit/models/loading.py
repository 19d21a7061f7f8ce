"""Loading weights. transformers fills a missing weight with random numbers; here that is fatal."""

import contextlib
import copy
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from mechkit.errors import CheckpointError
from mechkit.models.architecture import attention_implementation
from mechkit.models.checkpoint import Checkpoint
from mechkit.models.config import load_config, unreadable
from mechkit.models.devices import Placement, free_bytes

VISION_PARTS = ("vision_tower", "multi_modal_projector")
# The rest of a GPU is for activations.
_WEIGHT_SHARE = 0.85
_BLOCK_WEIGHT = re.compile(r"\b(layers|h|blocks)\.\d+\..*(\.weight|proj\.bias)$")


def load_model(checkpoint: Checkpoint, placement: Placement) -> Any:
    """The language model in evaluation mode, with an adapter merged in and no vision tower."""
    weights = checkpoint.weights
    config = load_config(weights)
    folder = weights.fetch_weights()
    dtype = getattr(torch, placement.dtype)
    try:
        with _quiet():
            options = device_options(placement, _weight_bytes(config, dtype, weights.trusted))
            # PEFT cannot merge into offloaded weights, so an adapted model is spread out afterwards.
            spread_later = checkpoint.adapts and options["device_map"] != {"": placement.device}
            model, found = AutoModelForCausalLM.from_pretrained(
                folder,
                config=config,  # Read again, older versions would prefer its `_attn_implementation` to ours.
                dtype=dtype,
                # Left to itself, transformers fetches native code from the hub and runs it: by default on
                # a GPU, and wherever config.json names a kernel for attention or for the experts.
                use_kernels=False,
                attn_implementation=attention_implementation(config),
                experts_implementation=None,
                trust_remote_code=weights.trusted,
                use_safetensors=None if weights.trusted else True,
                ignore_mismatched_sizes=True,  # So that they are listed, and refused below by name.
                output_loading_info=True,
                **({"device_map": {"": "cpu"}} if spread_later else options),
            )
    except Exception as error:
        raise unreadable(checkpoint.name, "weights", error) from None
    _refuse_incomplete(weights.name, found)
    if checkpoint.adapts:
        model = _merge_adapter(model, checkpoint)
    if spread_later:
        _spread(model, **options)
    drop_vision(model)
    return model.eval().requires_grad_(False)


def drop_vision(model: torch.nn.Module) -> None:
    for module in list(model.modules()):
        for name in VISION_PARTS:
            if isinstance(getattr(module, name, None), torch.nn.Module) and name in module._modules:
                setattr(module, name, None)


def device_options(placement: Placement, weight_bytes: int) -> dict[str, Any]:
    """One device if the weights fit on it, else all GPUs through accelerate."""
    device = torch.device(placement.device)
    if device.type != "cuda" or weight_bytes <= _WEIGHT_SHARE * free_bytes(device):
        return {"device_map": {"": placement.device}}
    import psutil  # type: ignore[import-untyped]  # Comes with accelerate.

    gpus = range(torch.cuda.device_count())
    room: dict[Any, int] = {i: int(_WEIGHT_SHARE * free_bytes(torch.device("cuda", i))) for i in gpus}
    return {"device_map": "auto", "max_memory": room | {"cpu": psutil.virtual_memory().available}}


def _spread(model: Any, device_map: Any, max_memory: Any = None, offload_folder: Any = None) -> None:
    if device_map == "auto":
        device_map = infer_auto_device_map(model, max_memory, list(model._no_split_modules or ()))
    dispatch_model(model, device_map, offload_dir=offload_folder)


def _weight_bytes(config: Any, dtype: torch.dtype, trusted: bool) -> int:
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(
            copy.deepcopy(config),
            attn_implementation="eager",
            experts_implementation=None,
            trust_remote_code=trusted,
        )
    return int(outline.num_parameters()) * dtype.itemsize


def _refuse_incomplete(name: str, found: dict[str, Any]) -> None:
    faults = {
        "are missing": found["missing_keys"],
        "have another shape than config.json says": [key for key, *_ in found["mismatched_keys"]],
        # Extra heads, such as a value head, do no harm; weights left over inside the blocks do.
        "have no place in the model of config.json": [
            key for key in found["unexpected_keys"] if _BLOCK_WEIGHT.search(key)
        ],
    }
    for fault, keys in faults.items():
        if language := sorted(key for key in keys if not any(part in key for part in VISION_PARTS)):
            raise CheckpointError(
                f"{name}: {len(language)} language weights {fault}, first {language[0]}; "
                "save or download the checkpoint again"
            )


def _merge_adapter(model: Any, adapter: Checkpoint) -> Any:
    from peft import PeftModel

    folder = adapter.fetch_weights()
    try:
        with warnings.catch_warnings():
            # PEFT only warns when an adapter's weights match nothing, and then audits the base.
            warnings.filterwarnings("error", message=".*(missing|unexpected) adapter keys.*")
            warnings.filterwarnings("ignore", message=".*tie_word_embeddings.*")
            # By default PEFT reads them onto the first GPU, whichever device the model is on.
            adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
            _untie_if_adapted(model)
            return adapted.merge_and_unload()
    except Exception as error:
        raise unreadable(adapter.name, "LoRA adapter", error) from None


def _untie_if_adapted(model: Any) -> None:
    """Merging into a weight that the embedding and the unembedding share would change both."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    embedding, head = (getattr(end, "base_layer", end) for end in ends)
    if (embedding, head) != ends and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
