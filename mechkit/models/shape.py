"""What a checkpoint's configuration says about it, without its weights."""

from dataclasses import dataclass
from typing import Any

from mechkit.errors import CheckpointError


@dataclass(frozen=True)
class Shape:
    model_type: str
    layers: int
    heads: int
    width: int
    vocabulary: int
    context: int | None
    """The longest sequence that the model takes, where it states one."""


def shape_of(config: Any) -> Shape:
    text = config.get_text_config()
    try:
        sizes = text.num_hidden_layers, text.num_attention_heads, text.hidden_size, text.vocab_size
    except AttributeError as error:
        raise CheckpointError(
            f"{config.model_type} is not a transformer that mechkit can read: {error}"
        ) from None
    return Shape(config.model_type, *sizes, getattr(text, "max_position_embeddings", None))
