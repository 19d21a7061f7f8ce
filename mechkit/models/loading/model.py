"""Loading a checkpoint's language model onto its device."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map
from transformers.utils import logging

from mechkit.errors import CheckpointError
from mechkit.models.checkpoint.folder import ADAPTER_CONFIG
from mechkit.models.checkpoint.resolve import Checkpoint, read_config
from mechkit.models.devices import Placement, free_bytes
from mechkit.models.loading import quantised, wrappers
from mechkit.models.loading.adapters import apply_adapter
from mechkit.models.loading.config import load_config
from mechkit.models.loading.errors import refuse_incomplete, unreadable
from mechkit.models.loading.merged import includes_adapter
from mechkit.models.structure.architecture import attention_implementation

# The rest of a GPU is for activations.
_WEIGHT_SHARE = 0.85


def load_model(checkpoint: Checkpoint, placement: Placement) -> Any:
    """The language model in evaluation mode, with its adapter and without the parts for images or sound."""
    load_on_the_host = functools.partial(load_model, placement=replace(placement, device="cpu"))
    if checkpoint.may_include_adapter and includes_adapter(checkpoint, load_on_the_host):
        checkpoint = checkpoint.weights
    weights = checkpoint.weights
    vocabulary = load_config(checkpoint).get_text_config().vocab_size if checkpoint.adapts else 0
    config = load_config(weights)
    is_quantised = quantised.is_quantised(weights.name, read_config(weights.folder / "config.json"))
    if is_quantised and placement.kind == "mps":
        raise CheckpointError(
            f"{checkpoint.name}: on mps, bitsandbytes runs code from the hub; pass --claims-device=cpu"
        )
    folder = weights.fetch_weights()
    dtype = getattr(torch, placement.dtype)
    try:
        with _quiet(), _without_adapter(folder) as folder:
            if is_quantised:
                quantised.import_bitsandbytes()
            size = int(wrappers.outline(config, weights.trusted).num_parameters())
            options = device_options(placement, size * (1 if is_quantised else dtype.itemsize))
            # PEFT cannot merge into offloaded weights, so an adapted model is spread out afterwards.
            is_merged = checkpoint.adapts and not is_quantised
            spread_later = is_merged and options["device_map"] != {"": placement.device}
            model, found = wrappers.auto_class(config).from_pretrained(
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
    refuse_incomplete(weights.name, found, tied=getattr(model.config, "tie_word_embeddings", False))
    if is_quantised:
        quantised.prepare(weights.name, model)
    if checkpoint.adapts:
        model = apply_adapter(model, checkpoint, vocabulary)
    if wrappers.is_wrapper(model):
        wrappers.drop_media(model)
        model = wrappers.language_model(model)
    if spread_later:
        _spread(model, **options)
    model.eval().requires_grad_(False)
    if wrappers.is_wrapper(model):
        wrappers.refuse_unless_text_suffices(checkpoint.name, model, placement.device)
    return model


def copy_mapped_weights(model: Any) -> None:
    """Memory-mapped weights would change with their file, and kill the process if it were cut short."""
    for weight in (*model.parameters(), *model.buffers()):
        if weight.is_cpu:
            weight.data = weight.data.clone()
            quantised.copy_scales(weight)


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


@contextlib.contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """transformers would attach an adapter that lies beside the weights, unmerged and unchecked."""
    if not (folder / ADAPTER_CONFIG).is_file():
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        for path in folder.iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(links, path.name).symlink_to(path)
        yield Path(links)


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
