"""Where each architecture keeps its parts. No other module names a transformers submodule.

To put a family on the fast path, add its model type to `FAST` and to the tiny models of the tests.
"""

from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from mechkit.errors import CheckpointError

FAST = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text"})

_ATTENTION = ("self_attn", "attn", "attention", "self_attention")
_OUTPUT_PROJECTION = ("o_proj", "c_proj", "dense", "out_proj")
_MLP = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2")
_FINAL_NORM = ("norm", "ln_f", "final_layer_norm", "final_layernorm", "norm_f")


@dataclass(frozen=True)
class Architecture:
    model: Any
    """The transformers model, with its unembedding."""
    decoder: Any
    """The module that holds the blocks and the final norm."""
    blocks: nn.ModuleList
    config: Any
    """The language model's configuration, also inside a multimodal one."""

    @classmethod
    def of(cls, model: Any) -> "Architecture":
        config = model.config.get_text_config()
        for name, module in model.named_modules():
            is_stack = isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers
            if is_stack and "vision" not in name:
                return cls(model, model.get_submodule(name.rpartition(".")[0]), module, config)
        raise CheckpointError(f"mechkit cannot find the blocks of a {config.model_type} model")

    @property
    def is_fast(self) -> bool:
        """Whether the shared prefill applies. Length-dependent rotary scaling would tie prompts together."""
        rope = str(getattr(self.config, "rope_parameters", ""))
        return self.config.model_type in FAST and "dynamic" not in rope and "longrope" not in rope

    @property
    def device(self) -> torch.device:
        """Where inputs go and results are gathered."""
        embedding = self.model.get_input_embeddings()
        hook = getattr(embedding, "_hf_hook", None)
        device = getattr(hook, "execution_device", None)
        return torch.device(embedding.weight.device if device is None else device)

    @property
    def final_norm(self) -> nn.Module:
        return self._part(self.decoder, _FINAL_NORM, "final norm")

    @property
    def logit_scale(self) -> float:
        return getattr(self.config, "logit_scale", None) or 1 / getattr(self.config, "logits_scaling", 1)

    @property
    def logit_cap(self) -> float | None:
        if self.model.config.model_type == "gemma3":
            return None  # The multimodal class ignores its text model's cap.
        cap: float | None = getattr(self.config, "final_logit_softcapping", None)
        return cap

    def attention(self, layer: int) -> nn.Module:
        return self._part(self.blocks[layer], _ATTENTION, "attention")

    def output_projection(self, layer: int) -> nn.Module:
        """The module whose input is the heads' outputs, side by side."""
        return self._part(self.attention(layer), _OUTPUT_PROJECTION, "attention output projection")

    def heads_width(self, layer: int) -> int:
        """Heads times head size, which need not be the model's width."""
        projection: Any = self.output_projection(layer)
        return int(projection.weight.shape[1 if isinstance(projection, nn.Linear) else 0])

    def output_matrix(self, layer: int) -> Tensor:
        """[heads * head size, width], in fp32."""
        projection = self.output_projection(layer)
        weight = self.parameter(projection, "weight").float()
        return weight.T if isinstance(projection, nn.Linear) else weight  # GPT-2 stores it transposed.

    def attention_post_norm(self, layer: int) -> nn.Module | None:
        """Gemma's norm between attention and the residual stream. Llama's namesake feeds the MLP."""
        block = self.blocks[layer]
        has_one = hasattr(block, "post_feedforward_layernorm")
        return self._part(block, ("post_attention_layernorm",), "post-norm") if has_one else None

    def mlp(self, layer: int) -> nn.Module:
        return self._part(self.blocks[layer], _MLP, "MLP")

    def parameter(self, module: nn.Module, name: str) -> Tensor:
        """A weight on the gathering device, wherever accelerate has put it."""
        with align_module_device(module):
            weight: Tensor = getattr(module, name)
            return weight.detach().to(self.device)

    def embed(self, ids: Tensor) -> Tensor:
        """[tokens] to [tokens, width]. Gemma's embedding module applies its own scale."""
        embedded: Tensor = self.model.get_input_embeddings()(ids)
        return embedded

    def rotary(self, hidden: Tensor, positions: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's (cos, sin), both [tokens, head size], for `positions` [tokens]."""

        def angles(*kind: str) -> tuple[Tensor, Tensor]:
            cos, sin = self.decoder.rotary_emb(hidden, positions[None], *kind)
            return cos[0], sin[0]

        if self.config.model_type != "gemma3_text":
            return [angles()] * len(self.blocks)
        by_type = {kind: angles(kind) for kind in set(self.config.layer_types)}
        return [by_type[kind] for kind in self.config.layer_types]

    def _part(self, module: nn.Module, names: tuple[str, ...], what: str) -> nn.Module:
        for name in names:
            if isinstance(part := getattr(module, name, None), nn.Module):
                return part
        raise CheckpointError(f"mechkit cannot find the {what} of a {self.config.model_type} model")


def attention_implementation(config: Any) -> str | None:
    """The implementation to load with: fused attention silently drops Gemma-2's soft-cap."""
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None
