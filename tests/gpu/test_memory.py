"""What stays on a pretend GPU, and what happens when it is full."""

import tempfile

import pytest
import torch

from mechkit.errors import MechkitError
from mechkit.methods import mlp_probe
from tests.engine.helpers import CRAMPED, PROMPTS, noise, start, with_budget
from tests.gpu.pretend import pretend
from tests.tiny import save_tiny

CLASSES, HIDDEN, ROWS = 4000, 16, 16
LAST_LAYER = 4 * CLASSES * (HIDDEN + 1)


@pytest.fixture
def probe(monkeypatch):
    monkeypatch.setattr(mlp_probe, "_PARAMETERS_AT_ONCE", 1)
    monkeypatch.setattr(mlp_probe, "_NUMBERS_IN_A_SPAN", HIDDEN * CLASSES // 16)
    monkeypatch.setattr(mlp_probe, "EPOCHS", 10)

    def probe(device, **options):
        x, labels = noise(2, ROWS, 8).to(device), torch.arange(ROWS, device=device).expand(2, -1)
        targets = torch.arange(300).expand(2, ROWS, -1)
        return mlp_probe.mlp_top_k(x, labels, x, targets, classes=CLASSES, hidden=HIDDEN, **options)

    return probe


def test_the_probe_needs_little_beside_its_last_layer_and_two_moments_of_it(probe):
    with pretend("cuda") as gpu:
        probe("cuda")
        assert 3 * LAST_LAYER < gpu.peak < 3.5 * LAST_LAYER


@pytest.mark.parametrize("frees", [True, False])
def test_out_of_memory_the_probe_makes_room_and_then_moves_to_the_host(probe, frees, monkeypatch):
    expected, notices = probe("cpu"), []
    assert 0 < min(expected) < 1
    monkeypatch.setattr(mlp_probe, "notice", notices.append)
    with pretend("cuda", memory=4 * LAST_LAYER):
        model = [torch.zeros(2 * LAST_LAYER, dtype=torch.uint8, device="cuda")]
        assert probe("cuda", make_room=model.clear if frees else model.copy) == expected
    assert ["on the CPU" in notice for notice in notices] == ([False] if frees else [False, True])


def test_out_of_memory_on_the_host_too_is_one_line(probe, monkeypatch):
    def full(*_):
        raise MemoryError

    monkeypatch.setattr(mlp_probe, "_test_logits", full)
    with pytest.raises(MechkitError, match="out of memory in an MLP probe over 4,000 tokens"):
        probe("cpu")


def test_a_gpu_computes_a_prefix_again_and_writes_none_to_disk(tmp_path, monkeypatch):
    folder = save_tiny("llama", tmp_path)
    with pretend("cuda"):
        engine = with_budget(start(folder, device="cuda"), CRAMPED)
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: pytest.fail("a prefix was spilled"))
        first, again = (engine.capture(PROMPTS, [()], [engine.final], keep_prefix=True) for _ in range(2))
        assert torch.equal(first[engine.final], again[engine.final])
