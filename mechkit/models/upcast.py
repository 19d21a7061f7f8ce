"""Arithmetic in fp32 on weights that stay in half precision. No fp32 copy of a weight is kept."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

HALF = (torch.float16, torch.bfloat16)
# A CPU's piece of the weight stays in its cache.
_OUTPUTS_AT_ONCE = {"cpu": 2**11}
_OUTPUTS_AT_ONCE_ELSEWHERE = 2**15
_LOOKUPS = (torch.ops.aten.embedding, torch.ops.aten.index, torch.ops.aten.index_select)


def upcast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., inputs] by [outputs, inputs] in half precision, with a result in fp32 that was never rounded."""
    product: Tensor = _UpcastLinear.apply(x.float().reshape(-1, x.shape[-1]), weight)
    return (product if bias is None else product + bias).view(*x.shape[:-1], len(weight))


class _UpcastLinear(torch.autograd.Function):
    """Left to itself, autograd would keep every upcast piece. The weight gets no gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        product, size = x.new_empty(len(x), len(weight)), _piece_size(weight)
        multiply = _split_product if _has_fp32_output(weight) else _upcast_product
        for first in range(0, len(weight), size):
            product[:, first : first + size] = multiply(x, weight[first : first + size].T)
        return product

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (weight,) = context.saved_tensors
        return (gradient.to(weight.dtype) @ weight).float(), None


def _piece_size(weight: Tensor) -> int:
    return _OUTPUTS_AT_ONCE.get(weight.device.type, _OUTPUTS_AT_ONCE_ELSEWHERE)


def _has_fp32_output(weight: Tensor) -> bool:
    """Whether a product in half precision can return its sums unrounded, as on NVIDIA's since Ampere."""
    return (
        bool(torch.version.cuda)
        and weight.is_cuda
        and torch.cuda.get_device_capability(weight.device)[0] >= 8
    )


def _upcast_product(x: Tensor, matrix: Tensor) -> Tensor:
    return x @ matrix.float()


def _split_product(x: Tensor, matrix: Tensor) -> Tensor:
    """`x` as its rounded value plus the rest: on a GPU, two half products are faster than one in fp32."""
    rounded = x.to(matrix.dtype)
    first, second = (
        torch.mm(part, matrix, out_dtype=torch.float32) for part in (rounded, (x - rounded).to(matrix.dtype))
    )
    return first.add_(second)


@contextlib.contextmanager
def unrounded_logits(model: Any) -> Iterator[None]:
    """Inside, a plain unembedding in half precision returns fp32. Hooks on it still run."""
    head = model.get_output_embeddings()
    is_own = type(head) is nn.Linear and (hasattr(head, "_hf_hook") or "forward" not in vars(head))
    with contextlib.ExitStack() as stack:
        if is_own and head.weight.dtype in HALF:
            stack.enter_context(_computed_by(head, lambda x: upcast_linear(x, head.weight, head.bias)))
        yield


@contextlib.contextmanager
def in_fp32(model: nn.Module) -> Iterator[None]:
    """Inside, the model computes as its copy in fp32 would. It is slow, and meant for short checks."""
    dtypes = {name: x.dtype for name, x in (*model.named_parameters(), *model.named_buffers())}
    try:
        with contextlib.ExitStack() as stack:
            for layer in model.modules():
                if type(layer).__name__ == "Linear8bitLt":  # It would round its input to 8 bits.
                    stack.enter_context(_computed_by(layer, functools.partial(_dequantised, layer)))
            with _Upcasting(), _UpcastingConvolutions():
                yield
    finally:
        # Some modules cast what they hold to the dtype of their input.
        for name, x in (*model.named_parameters(), *model.named_buffers()):
            if x.dtype != dtypes.get(name, x.dtype):
                x.data = x.data.to(dtypes[name])


class _Upcasting(TorchDispatchMode):
    """Each operation upcasts its own operands, so one weight at a time is in fp32."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        moves_weight = operation is torch.ops.aten._to_copy.default and args[0].dtype in HALF
        if operation.is_view or moves_weight:
            return operation(*args, **kwargs)
        if operation.overloadpacket in _LOOKUPS:
            return _upcast(operation(*args, **kwargs))
        written = int(operation._schema.is_mutable)
        return operation(*args[:written], *tree_map(_upcast, args[written:]), **tree_map(_upcast, kwargs))


class _UpcastingConvolutions(TorchFunctionMode):
    """A convolution compares its operands' dtypes before `_Upcasting` sees them."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv1d:
            args, kwargs = tree_map(_upcast, (args, kwargs))
        return function(*args, **kwargs or {})


def _upcast(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in HALF:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF else value


def _dequantised(layer: Any, x: Tensor) -> Tensor:
    """bitsandbytes stores each row's largest size, which stands for 127."""
    return functional.linear(x, layer.weight.data * (layer.state.SCB[:, None] / 127), layer.bias)


@contextlib.contextmanager
def _computed_by(layer: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    # accelerate's own `forward` brings the weights to the device, and then calls this one.
    name, own = "_old_forward" if hasattr(layer, "_hf_hook") else "forward", vars(layer)
    earlier, own[name] = own.pop(name, None), forward
    try:
        yield
    finally:
        del own[name]
        if earlier:
            own[name] = earlier
