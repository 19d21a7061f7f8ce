"""The senders, receivers and held parts of a path patch, from their names."""

from collections.abc import Sequence
from typing import Any

from mechkit.engine.sites import BY_HEAD, Part, Site
from mechkit.errors import InputError, NotApplicable
from mechkit.subject.arguments import as_list

_KINDS_OF = {
    "senders": ("heads", "attn_out", "mlp_out"),
    "receivers": ("query", "key", "value", "neurons"),
    "hold": ("heads", "mlp_out"),
}


def as_parts(names: Any, role: str, heads: Sequence[int]) -> list[Part]:
    """`heads` is each layer's number. A kind alone stands for its site in every layer that has one."""
    parts, kinds = [], _KINDS_OF[role]
    for name in map(str, [names] if isinstance(names, str | Site) else as_list(names, role)):
        kind, *numbers = name.split(".")
        if kind not in kinds or len(numbers) > 1 + (kind in BY_HEAD) or not all(map(str.isdecimal, numbers)):
            raise InputError(
                f"{role} holds {name!r}; write KIND, KIND.LAYER or for a head KIND.LAYER.HEAD, "
                f"where KIND is {', '.join(kinds)}"
            )
        if not numbers:
            parts += [Part(Site(kind, n)) for n, count in enumerate(heads) if count or kind not in BY_HEAD]
            continue
        layer, *head = map(int, numbers)
        check_head(layer, max(head, default=0), heads)
        parts.append(Part(Site(kind, layer), *head))
    return parts


def check_head(layer: int, head: int, heads: Sequence[int]) -> None:
    """A layer without heads passes, since the model says why it has none."""
    if not 0 <= layer < len(heads):
        raise InputError(f"there is no layer {layer}: the model's layers are 0 to {len(heads) - 1}")
    if heads[layer] and not 0 <= head < heads[layer]:
        raise InputError(f"there is no head {head} in layer {layer}: its heads are 0 to {heads[layer] - 1}")


def as_senders(senders: Any, heads: Sequence[int]) -> list[list[Part]]:
    """A kind alone stands for each of its heads, or of its layers, in turn."""
    if senders == "heads":
        if len(set(heads)) > 1 or not heads[0]:
            raise NotApplicable("this model's layers do not all have the same heads; list the senders")
        return [[Part(Site("heads", n), head)] for n, count in enumerate(heads) for head in range(count)]
    if isinstance(senders, str) and senders in _KINDS_OF["senders"]:
        return [[part] for part in as_parts(senders, "senders", heads)]
    found = [as_parts(each, "senders", heads) for each in as_list(senders, "senders")]
    if not found or not all(found):
        raise InputError("senders is empty, or holds an empty list; name at least one part")
    return found
