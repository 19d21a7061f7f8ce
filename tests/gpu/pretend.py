"""A pretend CUDA or MPS device. The data stays on the CPU, and torch's rules about devices are enforced.

It catches tensors on two devices, NumPy or a host generator meeting a device, fp64 on MPS, and running out
of memory. It shows nothing of a GPU's kernels, rounding or speed.

In a test: `with pretend("cuda") as gpu`. For a whole run: `pytest -p tests.gpu.pretend --pretend=cuda`.
"""

import contextlib
import os
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")
NAME = "a pretend GPU"
_SEQUENCES = (list, tuple)
# These take tensors of different devices, and make none.
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}


def place(tensor):
    """Where it pretends to be. The mark is on the storage, so that views share it."""
    return getattr(tensor.untyped_storage(), "pretends", HOST)


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _SEQUENCES):
            found += _tensors(value)
    return found


def _numbered(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else device


class PretendDevice(TorchFunctionMode):
    def __init__(self, kind, memory):
        super().__init__()
        self.kind, self.memory = kind, memory
        self.allocated = self.peak = 0
        """Bytes of the tensors that Python has seen. Those that only autograd holds are left out."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("device", "_parse_to") or name in _ACROSS_DEVICES:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, args[0], args[1:], kwargs)

        inputs = _tensors((*args, *kwargs.values()))
        if kwargs.get("device") is not None:
            device = _numbered(kwargs["device"])
            if device.type == "meta":
                return function(*args, **kwargs)
            kwargs = kwargs | {"device": HOST}
            if name in ("as_tensor", "asarray"):  # Their result may share the memory of their argument.
                return self._move("to", function(*args, **kwargs), [device], {})
        elif name in ("__getitem__", "__setitem__"):
            device = _indexed(*args)
        else:
            device = _common(name, inputs)

        if device != HOST and name in ("numpy", "__array__"):
            raise TypeError(f"a tensor on {device} cannot become a NumPy array")
        if device != HOST and kwargs.get("generator") is not None:
            raise RuntimeError(f"a generator of the CPU cannot draw on {device}")
        return self._put(function(*args, **kwargs), device, inputs)

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getter.__self__.__name__
        if name not in ("device", "grad", "is_cpu", "is_cuda", "is_mps") or place(tensor) == HOST:
            return value
        if name == "grad":
            return self._put(value, place(tensor))
        return place(tensor) if name == "device" else name == f"is_{self.kind}"

    def _move(self, name, tensor, args, kwargs):
        here = tensor.device if tensor.is_meta else place(tensor)
        device, dtype = _numbered(name) if name in ("cpu", "cuda") else here, tensor.dtype
        for value in (*args, kwargs.get("device"), kwargs.get("dtype")):
            if isinstance(value, Tensor):
                device, dtype = value.device if value.is_meta else place(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif value is not None and not isinstance(value, bool):
                device = _numbered(value)
        real = device if device.type == "meta" else HOST
        return self._put(tensor.to(real, dtype, copy=device != here or kwargs.get("copy", False)), device)

    def _put(self, result, device, inputs=()):
        if device is HOST or (kind := device.type) in ("cpu", "meta"):
            return result
        if kind != self.kind:
            raise RuntimeError(f"there is no {device.type} device")
        for tensor in _tensors([result]):
            if self.kind == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64")
            storage = tensor.untyped_storage()
            if hasattr(storage, "pretends") or tensor.is_meta or any(tensor is each for each in inputs):
                continue
            if self.allocated + storage.nbytes() > self.memory:
                raise torch.OutOfMemoryError(f"{NAME} is out of memory")
            storage.pretends, storage.allocation = device, _Allocation(self, storage.nbytes())
        return result


class _Allocation:
    def __init__(self, gpu, size):
        self._gpu, self._size = gpu, size
        gpu.allocated += size
        gpu.peak = max(gpu.peak, gpu.allocated)

    def __del__(self):
        self._gpu.allocated -= self._size


def _common(name, tensors):
    """A single number on the host goes with any device."""
    devices = set(map(place, tensors))
    if len(devices) > 1:
        devices = {place(x) for x in tensors if (x.ndim or place(x) != HOST) and not x.is_meta}
    if len(devices) > 1:
        raise RuntimeError(f"{name} was given tensors on {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else HOST


def _indexed(tensor, index, value=None):
    """Indices may come from the host. So may a value, if it fills a plain slice."""
    indices = _tensors([index])
    if others := set(map(place, indices)) - {HOST, place(tensor)}:
        raise RuntimeError(f"a tensor on {place(tensor)} was given indices on {others.pop()}")
    if indices and isinstance(value, Tensor):
        _common("__setitem__", [tensor, value])
    return place(tensor)


@contextlib.contextmanager
def pretend(kind, memory=80 * 2**30):
    from transformers import modeling_utils

    from mechkit.models import devices

    gpu = PretendDevice(kind, memory)

    def is_available():
        # Told the same, torch itself and other libraries would go on to call the driver.
        return sys._getframe(1).f_globals["__name__"].partition(".")[0] in ("mechkit", "tests")

    cuda = {
        "is_available": is_available,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
        "get_device_name": lambda device=None: NAME,
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=gpu.memory),
        "mem_get_info": lambda device=None: (gpu.memory - gpu.allocated, gpu.memory),
        "memory_allocated": lambda device=None: gpu.allocated,
        "memory_reserved": lambda device=None: gpu.allocated,
        "max_memory_allocated": lambda device=None: gpu.peak,
        "reset_peak_memory_stats": lambda device=None: setattr(gpu, "peak", gpu.allocated),
        "empty_cache": lambda: None,
    }
    with contextlib.ExitStack() as stack:
        if kind == "cuda":
            stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
            stack.enter_context(mock.patch.object(devices, "_is_cpu_build", return_value=False))
        stack.enter_context(mock.patch.object(modeling_utils, "caching_allocator_warmup", mock.Mock()))
        # A mode holds for one thread.
        stack.enter_context(mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
        yield stack.enter_context(gpu)


def pytest_addoption(parser):
    parser.addoption("--pretend", choices=["cuda", "mps"], default="cuda", help="the device to pretend")


def pytest_load_initial_conftests(early_config):
    stack = contextlib.ExitStack()
    stack.enter_context(pretend(early_config.known_args_namespace.pretend))
    early_config.add_cleanup(stack.close)
