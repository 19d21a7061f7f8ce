"""Sites as a researcher would hook them: by the modules' names, on transformers' own model.

It shares nothing with mechkit, which finds them from the flow of the forward pass.
"""

import contextlib
import re

import torch

_BLOCKS = r"(?!.*(vision|visual|image|audio)).*\.(layers?|h|blocks)"
_MIXERS = """self_attn attn attention self_attention linear_attn mamba conv temporal_block
    multi_head_attention norm_attn_norm.attn mamba_decoder.mamba mlstm_layer"""
_PROJECTIONS = "o_proj c_proj dense out_proj Wo"
_MLPS = "mlp feed_forward block_sparse_moe shared_mlp ffn fc2 moe mlp_block"
# These modules add the stream themselves, or have a name that says nothing.
_BERT = {"attn_out": ["attention.output.dense"], "mlp_out": ["output.dense"]}
_INSIDE = dict.fromkeys(("megatron-bert", "roberta-prelayernorm", "xlm-roberta-xl"), _BERT) | {
    "bloom": {"attn_out": ["self_attention.dense"], "mlp_out": ["mlp.dense_4h_to_h"]},
    "mpt": {"mlp_out": ["ffn.down_proj"]},
}


class ByHand:
    def __init__(self, model):
        self.model = model
        lists = (m for name, m in model.named_modules() if re.fullmatch(_BLOCKS, name))
        self.blocks = [m for m in lists if isinstance(m, torch.nn.ModuleList)][-1]  # After an encoder's.

    def places(self, kind, layer):
        """Modules, each with whether its input is meant. Several add up."""
        block = self.blocks[layer]
        if kind.startswith("resid"):
            return [(block, kind == "resid_pre")]
        if paths := _INSIDE.get(self.model.config.model_type, {}).get(kind):
            return [(block.get_submodule(path), False) for path in paths]
        if kind == "mlp_out" and getattr(block, "enable_moe_block", False):
            return [(block.post_feedforward_layernorm, True)]
        if kind == "mlp_out":
            return [(module, False) for module in _named(block, _MLPS) or [block.mixer]]
        mixer = (_named(block, _MIXERS) or [block.mixer])[0]
        if kind == "attn_out":
            return [(mixer, False)]
        return [(next(m for part in mixer.modules() for m in _named(part, _PROJECTIONS)), True)]

    @torch.no_grad()
    def run(self, ids, changes=(), read=()):
        """The last logits, and each `read` site's last token.

        A change is a kind, a layer, a first position, and a function of [tokens, width].
        """
        seen = {}
        with contextlib.ExitStack() as stack:
            for kind, layer, start, change in changes:
                self._hook(stack, kind, layer, lambda x, s=start, f=change: torch.cat([x[:s], f(x[s:])]))
            for site in read:
                self._hook(stack, *site, lambda x, site=site: seen.setdefault(site, x.clone()).clone())
            logits = self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]
        return logits, {site: x[-1] for site, x in seen.items()}

    def _hook(self, stack, kind, layer, change):
        places, parts = self.places(kind, layer), []

        def changed(x):
            parts.append(x.reshape(-1, x.shape[-1]))
            last = len(parts) == len(places)
            return change(sum(parts)).reshape(x.shape) if last else torch.zeros_like(x)

        def before(_, args, kwargs):
            if args:
                return (changed(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": changed(kwargs["hidden_states"])}

        def after(_, args, output):
            return changed(output) if torch.is_tensor(output) else (changed(output[0]), *output[1:])

        for module, entering in places:
            hook = module.register_forward_pre_hook(before, with_kwargs=True) if entering else None
            stack.enter_context(hook or module.register_forward_hook(after))


def _named(module, names):
    inside = dict(module.named_modules())
    return [inside[name] for name in names.split() if name in inside]
