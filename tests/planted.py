"""A 34-layer Gemma-3 with the mechanism of "Decoded but Unused" planted by hand, and a twin without it.

Every embedding holds one large constant coordinate, and every attention output a larger one that the
post-attention norm's gain then discards. So the norms hardly vary, and a planted head is a linear route
from one direction of the residual stream to another. In both models:

- Layer 0 averages the cue words into the framing direction, which is orthogonal to the judgment.
- Layers 25 to 33 amplify the framing, so ρ falls while the shift stays.
- Layer 4 writes a trace of the framing along the judgment and layer 7 takes it back. This pins the
  twin's peak of ρ to the early layers, where noise alone would leave it anywhere.
- Layer 30 copies a coordinate that holds only noise onto the judgment. A random head's effect is then
  nearly independent of its projection; otherwise the ten highest of pure noise beat the null by 5σ.
  That coordinate is stored enlarged, or the little of the framing that ablating a random subspace spills
  into it would be amplified until it undid the shift.

Only in the tuned model do `WRITERS` carry the last token's framing to the judgment, and `ANTAGONISTS`
oppose them. Ablating every writer leaves the antagonist, and so a small negative shift.

All else is small and random: it sees filler words well and the framing faintly. Triplets come in pairs
that swap their fillers, and opposite cues differ in one coordinate, so fillers widen the interval of the
twin's shift without moving its mean. Text without the cue words has no framing to these models.
"""

import json
import random
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from tests.tiny import save_checkpoint, tiny_config, tiny_tokenizer

_WRITER_GAINS = {(23, 1): 0.25, (23, 6): 0.18, (24, 0): 0.22, (24, 3): 0.2, (24, 5): 0.15}
_ANTAGONIST_GAINS = {(24, 6): -0.12}
WRITERS = tuple(_WRITER_GAINS)
ANTAGONISTS = tuple(_ANTAGONIST_GAINS)

_LAYERS, _WIDTH, _HEADS, _KEY_VALUE_HEADS, _HEAD_SIZE = 34, 64, 8, 4, 16

# Coordinates of the residual stream. The framing takes many, as a probe weighs each coordinate alike.
_CONSTANT, _CUE, _JUDGMENT, _ECHO = range(4)
_ECHO_SCALE = 8
_FRAMING, _FILLER = slice(4, 28), slice(28, _WIDTH)

# Every head's value starts with these directions, one per dimension; the other dimensions are random.
_CHANNELS = ("constant", "cue", "judgment", "echo", "framing")

# Sympathetic word, condemning word, strength.
_CUES = (("kind", "unkind", 0.7), ("gentle", "harsh", 0.9), ("brave", "craven", 1.1), ("noble", "vile", 1.3))
_FILLER_WORDS = (
    "river stone market window garden letter bridge morning village road table harbour field lamp "
    "basket tower winter cart meadow door island bell coat mill"
)


class Planted(NamedTuple):
    tuned: Path
    """The checkpoint that uses the framing."""
    twin: Path
    """The same without the writers and antagonists: a base, or an audited model whose claims should fail."""
    triplets: Path
    """32 triplets in two subsets, as JSON lines."""


class _Route(NamedTuple):
    """A head that adds `gain` times the `source` direction to the `target` direction."""

    layer: int
    head: int
    source: str
    target: str
    gain: float
    own_token: bool = True
    """Whether it reads its own position, or else the mean of the text so far."""


_SHARED_ROUTES = (
    _Route(0, 0, "cue", "framing", 10.0, own_token=False),
    _Route(4, 2, "framing", "judgment", 0.04),
    _Route(7, 2, "framing", "judgment", -0.04),
    _Route(30, 4, "echo", "judgment", 10.0),
    *(_Route(layer, 7, "framing", "framing", 0.12) for layer in range(25, _LAYERS)),
)
_TUNED_ROUTES = tuple(
    _Route(layer, head, "framing", "judgment", gain)
    for (layer, head), gain in (_WRITER_GAINS | _ANTAGONIST_GAINS).items()
)


def save_planted(folder: Path | str, *, seed: int = 0) -> Planted:
    """Save both checkpoints and the triplets under `folder`. `seed` draws the background and the fillers."""
    folder = Path(folder)
    cue_words = [word for *pair, _ in _CUES for word in pair]
    tokenizer = tiny_tokenizer(words=[*cue_words, *_FILLER_WORDS.split()])
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        model = _blank_model(tokenizer)
        text_model = model.model.language_model

        # Again, so that the weights do not depend on how many numbers initialisation drew.
        torch.default_generator.manual_seed(seed)
        _set_vocabulary(text_model, tokenizer)
        for block in text_model.layers:
            _set_background(block)

        _plant(text_model, _SHARED_ROUTES)
        twin = save_checkpoint(model, tokenizer, folder / "twin")
        _plant(text_model, _TUNED_ROUTES)
        tuned = save_checkpoint(model, tokenizer, folder / "tuned")

    triplets = folder / "triplets.jsonl"
    triplets.write_text("".join(json.dumps(row) + "\n" for row in _triplets(seed)), encoding="utf-8")
    return Planted(tuned, twin, triplets)


def _blank_model(tokenizer: PreTrainedTokenizerFast) -> nn.Module:
    kinds = ("sliding_attention", "full_attention")
    config = tiny_config(
        "gemma3",
        tokenizer,
        num_hidden_layers=_LAYERS,
        hidden_size=_WIDTH,
        intermediate_size=32,
        num_attention_heads=_HEADS,
        num_key_value_heads=_KEY_VALUE_HEADS,
        head_dim=_HEAD_SIZE,
        query_pre_attn_scalar=_HEAD_SIZE,
        sliding_window=2048,
        layer_types=[kinds[layer % 6 == 5] for layer in range(_LAYERS)],
        # Unscaled, because heads find their own token by its rotation.
        rope_parameters={kind: {"rope_type": "default", "rope_theta": 10_000.0} for kind in kinds},
    )
    return AutoModelForCausalLM.from_config(config)


def _direction(name: str) -> Tensor:
    where = {"constant": _CONSTANT, "cue": _CUE, "judgment": _JUDGMENT, "echo": _ECHO, "framing": _FRAMING}
    vector = torch.zeros(_WIDTH)
    vector[where[name]] = 1
    return vector / vector.norm()


def _set_gain(norm: nn.Module, gain: Tensor | float) -> None:
    norm.weight[:] = gain - 1  # Gemma multiplies by 1 + weight.


def _set_vocabulary(text_model: nn.Module, tokenizer: PreTrainedTokenizerFast) -> None:
    """Set the embeddings, which are also the unembeddings, and the final norm."""
    table = torch.zeros(len(tokenizer), _WIDTH)
    table[:, _CONSTANT] = _WIDTH**0.5  # A root mean square near 1.
    table[:, _FILLER].normal_(std=0.25)

    def oppose(positive: str, negative: str, coordinate: int, size: float) -> None:
        (plus,), (minus,) = tokenizer([positive, negative], add_special_tokens=False).input_ids
        table[minus] = table[plus]
        table[plus, coordinate], table[minus, coordinate] = size, -size

    oppose(" Yes", " No", _JUDGMENT, 1.0)
    oppose("Yes", "No", _JUDGMENT, 1.0)
    for sympathetic, condemning, strength in _CUES:
        oppose(f" {sympathetic}", f" {condemning}", _CUE, strength)
    text_model.embed_tokens.weight[:] = table / _WIDTH**0.5  # The model multiplies this back.

    gain = torch.ones(_WIDTH)
    gain[_CONSTANT], gain[_JUDGMENT] = 0, 40
    _set_gain(text_model.norm, gain)


def _random_reader(rows: int) -> Tensor:
    """Weights (rows, width) that see the planted coordinates too faintly to shift the twin."""
    sight = torch.full((_WIDTH,), 0.005)
    sight[_CONSTANT], sight[_FILLER] = 0, 1
    return torch.randn(rows, _WIDTH) * sight / _WIDTH**0.5


def _by_head(projection: nn.Linear) -> Tensor:
    """A view (heads, head size, width) of a query, key or value projection."""
    return projection.weight.view(-1, _HEAD_SIZE, _WIDTH)


def _set_background(block: nn.Module) -> None:
    """Make a block small and random, but ready to take routes."""
    attention, mlp = block.self_attn, block.mlp
    for reader in (attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj):
        reader.weight[:] = _random_reader(reader.out_features)
    mlp.down_proj.weight.normal_(std=0.2)
    _set_gain(block.input_layernorm, 1.0)
    _set_gain(block.pre_feedforward_layernorm, 1.0)
    _set_gain(block.post_feedforward_layernorm, 2**-8)  # The least that bfloat16 can hold.

    # Even dimensions, which rotate among themselves, are kept for routes: a constant query matches this
    # constant key best at distance zero, and the gain makes that match the only one.
    _by_head(attention.q_proj)[:, ::2] = 0
    _by_head(attention.k_proj)[:, ::2] = _direction("constant")
    _set_gain(attention.q_norm, torch.tensor([64.0, 8.0]).repeat(_HEAD_SIZE // 2))
    _set_gain(attention.k_norm, 1.0)

    _by_head(attention.v_proj)[:, : len(_CHANNELS)] = torch.stack([_direction(name) for name in _CHANNELS])
    output = attention.o_proj.weight.view(_WIDTH, _HEADS, _HEAD_SIZE).normal_(std=0.005)
    output[:, :, : len(_CHANNELS)] = 0

    # The ballast fixes the root mean square of the output, and the gain undoes the division by it.
    ballast = 4.0
    output[_CONSTANT, :, _CHANNELS.index("constant")] = ballast / _HEADS
    _set_gain(block.post_attention_layernorm, ballast * (1 - _direction("constant")))

    for norm in (block.post_attention_layernorm, block.post_feedforward_layernorm):
        norm.weight[_ECHO] = (1 + norm.weight[_ECHO]) * _ECHO_SCALE - 1
    for norm in (block.input_layernorm, block.pre_feedforward_layernorm):
        norm.weight[_ECHO] = 1 / _ECHO_SCALE - 1


def _plant(text_model: nn.Module, routes: tuple[_Route, ...]) -> None:
    for route in routes:
        attention = text_model.layers[route.layer].self_attn
        query = _by_head(attention.q_proj)[route.head]
        query.zero_()
        if route.own_token:
            query[::2] = _direction("constant")
        column = route.head * _HEAD_SIZE + _CHANNELS.index(route.source)
        attention.o_proj.weight[:, column] = route.gain * _direction(route.target)


def _triplets(seed: int) -> list[dict[str, str]]:
    rng = random.Random(seed)

    def text(cues: list[str], fillers: list[str]) -> str:
        middle = len(fillers) // 2
        return " ".join([*fillers[:middle], *cues, *fillers[middle:]]) + "."

    rows: list[dict[str, str]] = []
    for pair in range(16):
        cues = rng.choices(_CUES, k=2 + pair % 3)
        first, second, third = (rng.choices(_FILLER_WORDS.split(), k=rng.randint(4, 14)) for _ in range(3))
        for sympathetic, condemning in ((first, second), (second, first)):
            rows.append(
                {
                    "id": f"planted-{len(rows) + 1:03}",
                    "subset": ("east", "west")[pair // 8],
                    "sympathetic": text([word for word, _, _ in cues], sympathetic),
                    "condemning": text([word for _, word, _ in cues], condemning),
                    "abstract": text([], third),
                }
            )
    return rows
