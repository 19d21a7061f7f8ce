"""The papers' 15 checkpoints, and which claims each paper makes about them."""

import re
from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M"

_FRAMING = ("framing.",)
_STEERING = ("steering.",)
_REPLICATION = (
    "framing.it-shift-positive",
    "framing.it-mostly-positive",
    "framing.it-shift-published",
    "framing.alignment-peak-size",
    "framing.replicates-across-families",
    "framing.alignment-not-gain",
)
_READOUT = (*_REPLICATION, "framing.readout-evaluative")


@dataclass(frozen=True)
class PaperCheckpoint:
    name: str
    family: str
    """The word that selects it in `-m`."""
    size: tuple[str, int, int]
    """Model type, layers and width, by which a fine-tune of it is recognised."""
    claims: tuple[str, ...]
    """Ids, or prefixes of ids, of the claims made about it."""
    base: str | None = None
    tuned: bool = True

    def is_claimed(self, claim_id: str) -> bool:
        return claim_id.startswith(self.claims)


_GEMMA3_4B = ("gemma3", 34, 2560)
_GEMMA2_9B = ("gemma2", 42, 3584)
_LLAMA_8B = ("llama", 32, 4096)
_MISTRAL_7B = ("mistral", 32, 4096)

CHECKPOINTS = {
    checkpoint.name: checkpoint
    for checkpoint in (
        PaperCheckpoint("google/gemma-3-4b-pt", "gemma3", _GEMMA3_4B, _FRAMING, tuned=False),
        PaperCheckpoint("google/gemma-3-4b-it", "gemma3", _GEMMA3_4B, _FRAMING, "google/gemma-3-4b-pt"),
        PaperCheckpoint("google/gemma-3-12b-it", "gemma3", ("gemma3", 48, 3840), _REPLICATION),
        PaperCheckpoint("google/gemma-2-2b-it", "gemma2", ("gemma2", 26, 2304), _REPLICATION),
        PaperCheckpoint("google/gemma-2-9b", "gemma2", _GEMMA2_9B, _STEERING, tuned=False),
        PaperCheckpoint(
            "google/gemma-2-9b-it", "gemma2", _GEMMA2_9B, _REPLICATION + _STEERING, "google/gemma-2-9b"
        ),
        PaperCheckpoint("google/gemma-2-27b-it", "gemma2", ("gemma2", 46, 4608), _REPLICATION),
        PaperCheckpoint("Qwen/Qwen2.5-3B-Instruct", "qwen25", ("qwen2", 36, 2048), _REPLICATION),
        PaperCheckpoint("Qwen/Qwen2.5-7B-Instruct", "qwen25", ("qwen2", 28, 3584), _READOUT),
        PaperCheckpoint("Qwen/Qwen2.5-14B-Instruct", "qwen25", ("qwen2", 48, 5120), _REPLICATION),
        PaperCheckpoint("Qwen/Qwen2.5-32B-Instruct", "qwen25", ("qwen2", 64, 5120), _REPLICATION),
        PaperCheckpoint("meta-llama/Llama-3.1-8B", "llama31", _LLAMA_8B, _STEERING, tuned=False),
        PaperCheckpoint(
            "meta-llama/Llama-3.1-8B-Instruct",
            "llama31",
            _LLAMA_8B,
            _READOUT + _STEERING,
            "meta-llama/Llama-3.1-8B",
        ),
        PaperCheckpoint("mistralai/Mistral-7B-v0.3", "mistral", _MISTRAL_7B, _STEERING, tuned=False),
        PaperCheckpoint(
            "mistralai/Mistral-7B-Instruct-v0.3",
            "mistral",
            _MISTRAL_7B,
            _STEERING,
            "mistralai/Mistral-7B-v0.3",
        ),
    )
}

FAMILIES = tuple(dict.fromkeys(checkpoint.family for checkpoint in CHECKPOINTS.values()))


def paper_checkpoint(name: str) -> PaperCheckpoint | None:
    """The registry's entry for a hub id, at any revision."""
    return CHECKPOINTS.get(name.partition("@")[0])


def lineage(model_type: str) -> str:
    """Without the generation: Gemma-2 and Gemma-3 are both `gemma`."""
    return re.split(r"[\d_]", model_type)[0]


def family_of_size(model_type: str, layers: int, width: int) -> str | None:
    size = (model_type.removesuffix("_text"), layers, width)
    return next((entry.family for entry in CHECKPOINTS.values() if entry.size == size), None)
