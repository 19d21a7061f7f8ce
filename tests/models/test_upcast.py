import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from mechkit.models import upcast
from tests.engine.helpers import noise, prompt, relative_error
from tests.families.shrink import save_shrunk
from tests.models.helpers import load, offload
from tests.tiny import save_tiny, tiny_tokenizer

IDS = torch.tensor([prompt(9)])


class Largest(TorchDispatchMode):
    """The most numbers in any fp32 tensor that is made."""

    numbers = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        made = operation(*args, **kwargs or {})
        if isinstance(made, torch.Tensor) and made.dtype == torch.float32:
            self.numbers = max(self.numbers, made.numel())
        return made


@pytest.mark.parametrize("dtype", upcast.HALF, ids=str)
@pytest.mark.parametrize("split", [False, True], ids=["upcast", "split"])
def test_the_product_is_that_of_the_same_weights_in_double_precision(dtype, split, monkeypatch):
    if split:  # As a GPU does it.
        monkeypatch.setattr(upcast, "_has_fp32_output", lambda _: True)
        monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    x, weight, bias = noise(2, 3, 64), noise(5000, 64, seed=1).to(dtype), noise(5000, seed=2).to(dtype)
    exact = functional.linear(x.double(), weight.double(), bias.double())
    assert relative_error(upcast.upcast_linear(x, weight, bias), exact) < 1e-5


def test_a_gradient_flows_and_no_copy_of_the_weight_is_made_or_kept():
    x, weight, saved = noise(3, 64).requires_grad_(), noise(9000, 64, seed=1).bfloat16(), []
    with (
        Largest() as largest,
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t),
    ):
        product = upcast.upcast_linear(x, weight)
    assert largest.numbers < weight.numel() / 4
    assert [each.data_ptr() for each in saved] == [weight.data_ptr()]
    product.backward(gradient := noise(3, 9000, seed=2))
    assert relative_error(x.grad, gradient @ weight.float()) < 0.01


@pytest.mark.parametrize("offloaded", [False, True], ids=["resident", "offloaded"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_in_fp32_a_model_is_its_upcast_copy_and_afterwards_as_before(
    architecture, offloaded, tmp_path, monkeypatch
):
    folder = tmp_path / "half"
    copy = load(save_tiny(architecture, tmp_path / "full"), "bfloat16")
    copy.save_pretrained(folder)
    if offloaded:
        offload(monkeypatch, copy, tmp_path / "offloaded")
    model = load(folder, "bfloat16")
    before = model(IDS).logits
    with upcast.in_fp32(model), upcast.unrounded_logits(model):
        inside = model(IDS).logits
    assert relative_error(inside, copy.float()(IDS).logits) < 1e-5 < relative_error(inside, before)
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    assert torch.equal(model(IDS).logits, before)


def test_so_is_one_with_convolutions(tmp_path):
    save_shrunk("mamba", tiny_tokenizer(), tmp_path)
    model = load(tmp_path, "bfloat16")
    with upcast.in_fp32(model):
        inside = model(IDS).logits
    assert relative_error(inside, model.float()(IDS).logits) < 1e-5


def test_in_fp32_no_copy_of_the_embeddings_is_made(tmp_path):
    model = load(save_tiny("llama", tmp_path, vocab_size=9000), "bfloat16")
    with Largest() as largest, upcast.in_fp32(model), upcast.unrounded_logits(model):
        model(IDS[:, :3])
    assert largest.numbers < model.lm_head.weight.numel() / 4
