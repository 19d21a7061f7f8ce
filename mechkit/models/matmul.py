"""fp32 matrix products on the CPU through oneDNN.

torch sends them to MKL, which leaves AVX-512 unused on AMD processors. oneDNN ships in the same wheel
and does the same fp32 arithmetic. `MECHKIT_ONEDNN=0` turns this off.
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

# Below this, oneDNN's set-up costs more than it saves.
_SMALLEST_WEIGHT = 2**16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`: [..., inputs] by [outputs, inputs]."""
    if x.requires_grad or not x.numel() or not _suits_onednn(weight):
        return functional.linear(x, weight, bias)
    flat = x.reshape(-1, x.shape[-1])
    rows = flat.shape[0]
    # A kernel is compiled for each number of rows, so the numbers are kept few.
    if spare := -rows % (8 if rows < 128 else 16 if rows < 512 else 32):
        flat = functional.pad(flat, (0, 0, 0, spare))
    product: Tensor = torch.ops.mkldnn._linear_pointwise(flat, weight, bias, "none", [], "")
    return product[:rows].view(*x.shape[:-1], len(weight))


def accelerable(module: nn.Module) -> list[nn.Linear]:
    """The layers that `accelerated` helps. One that accelerate manages keeps its own `forward`."""
    return [
        layer
        for layer in module.modules()
        if type(layer) is nn.Linear and "forward" not in vars(layer) and _suits_onednn(layer.weight)
    ]


@contextlib.contextmanager
def accelerated(layers: Iterable[nn.Linear]) -> Iterator[None]:
    try:
        for layer in layers:
            vars(layer)["forward"] = functools.partial(linear, weight=layer.weight, bias=layer.bias)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _suits_onednn(weight: Tensor) -> bool:
    large_fp32 = weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALLEST_WEIGHT
    return large_fp32 and _has_onednn() and os.environ.get("MECHKIT_ONEDNN") != "0"


@functools.cache
def _has_onednn() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
