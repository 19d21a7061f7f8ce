"""The largest number that each of a model's modules is given or makes."""

import contextlib
import inspect
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from mechkit.arrays import Ids
from mechkit.models.structure.architecture import device_of

_TOKENS_AT_ONCE = 512


@torch.no_grad()
def activation_sizes(model: Any, prompts: Sequence[Ids]) -> dict[str, float]:
    """By each module's path, in the order in which they finish. Of the logits, the last token's will do."""
    paths, found = {module: path for path, module in model.named_modules()}, dict[str, Tensor]()
    options = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}

    def note(module: Any, args: Any, output: Any) -> None:
        for x in (*args[:1], *(output[:1] if isinstance(output, tuple) else [output])):
            if isinstance(x, Tensor) and x.is_floating_point() and x.numel():
                size = _size(x)
                found[paths[module]] = size.maximum(found.get(paths[module], size).to(size.device))

    with contextlib.ExitStack() as stack:
        for module in paths:
            stack.enter_context(module.register_forward_hook(note))
        for length, alike in groupby(sorted(prompts, key=len), len):
            for ids in torch.tensor(list(alike), device=device_of(model)).split(
                max(1, _TOKENS_AT_ONCE // length)
            ):
                model(input_ids=ids, use_cache=False, **options)
    return {path: float(size) for path, size in found.items()}


def _size(x: Tensor) -> Tensor:
    # A mask rules things out with the lowest number that its dtype has.
    return x.masked_fill(x <= torch.finfo(x.dtype).min, 0).abs_().amax().float()
