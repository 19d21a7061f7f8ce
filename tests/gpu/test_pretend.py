"""The pretend device refuses what a real one refuses, or the tests that use it would show nothing."""

import pytest
import torch

from tests.gpu.pretend import pretend

FAULTS = {
    "two devices": lambda x: x + torch.ones(3),
    "two devices in a list": lambda x: torch.cat([x, torch.ones(3)]),
    "a view": lambda x: x[1:] * torch.ones(2),
    "a gradient": lambda x: (x.requires_grad_().sum().backward(), x.grad + torch.ones(3)),
    "NumPy": lambda x: x.numpy(),
    "indices on the device": lambda x: torch.ones(3)[x.long()],
    "values from the host": lambda x: x.__setitem__(x > 0, torch.ones(3)),
    "the host's generator": lambda x: x.normal_(generator=torch.Generator()),
}


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_on_the_device_alone(kind, fault):
    with pretend(kind):
        FAULTS[fault](torch.ones(3, device=kind).cpu())
        with pytest.raises((RuntimeError, TypeError), match=kind):
            FAULTS[fault](torch.ones(3).to(kind))


def test_only_mps_lacks_float64():
    with pretend("cuda"):
        assert (torch.ones(3, device="cuda").double() * torch.tensor(2.0))[torch.tensor([0])].is_cuda
    with pretend("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(3, device="mps").double()


def test_memory_is_counted_and_runs_out():
    with pretend("cuda", memory=1000) as gpu:
        held = torch.ones(150, device="cuda")[:5]
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(150, device="cuda")
        del held
        assert (gpu.allocated, gpu.peak) == (0, 600)
