"""A checkpoint's configuration, or why it is not that of a language model that can be loaded."""

from typing import Any

from mechkit.errors import CheckpointError, is_out_of_memory
from mechkit.models.checkpoint import Checkpoint, read_config, refuse_custom_code
from mechkit.models.hub_errors import came_from_the_network


def load_config(checkpoint: Checkpoint) -> Any:
    """The transformers configuration of a causal language model; anything else is refused."""
    from transformers import AutoConfig
    from transformers.models.auto import configuration_auto, modeling_auto

    checkpoint = checkpoint.weights
    folder = checkpoint.fetch_text_files()
    stated = read_config(folder / "config.json")
    model_type = stated.get("model_type")
    known = isinstance(model_type, str) and model_type in configuration_auto.CONFIG_MAPPING_NAMES
    if not known and "auto_map" not in stated:
        raise CheckpointError(
            f"{checkpoint.name}: transformers does not know the model type {model_type!r}; try upgrading it"
        )
    if not known and not checkpoint.trusted:
        raise refuse_custom_code(checkpoint)
    encoder = model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not stated.get("is_decoder")
    causal = model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    two_way = stated.get("is_encoder_decoder") or stated.get("use_bidirectional_attention") is True
    if known and (encoder or two_way or not causal):
        raise CheckpointError(
            f"{checkpoint.name}: {model_type} is an encoder or otherwise not a causal language model; "
            "name a decoder-only one"
        )
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=checkpoint.trusted)
    except Exception as error:
        raise unreadable(checkpoint.name, "configuration", error) from None
    parts = config, config.get_text_config()
    if any(getattr(part, "quantization_config", None) for part in parts) and not checkpoint.trusted:
        raise CheckpointError(
            f"{checkpoint.name}: it is quantised, for which transformers may fetch code from the hub and run "
            "it; name the unquantised checkpoint, or allow that with --claims-trust-remote-code"
        )
    return config


def unreadable(name: str, part: str, error: Exception) -> CheckpointError:
    """Why loading `part` failed. The files are blamed only where nothing else is at fault."""
    reason = " ".join(str(error).split())[:200] or type(error).__name__
    if is_out_of_memory(error):
        problem = f"there is not enough memory for its {part}; free the device"
    elif came_from_the_network(error):  # Without the client's words, which may quote a request.
        problem = f"loading its {part} needs the network, and a request failed; connect, or try again later"
    elif isinstance(error, ImportError):
        problem = f"loading its {part} needs a package that is missing ({reason}); install it"
    elif reason.startswith("CUDA "):
        problem = f"the GPU failed ({reason}); check that this torch supports it, or pass --claims-device=cpu"
    else:
        problem = f"cannot read its {part} ({reason}); save or download it again"
    return CheckpointError(f"{name}: {problem}")
