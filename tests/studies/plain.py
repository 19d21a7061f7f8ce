"""A model run as a notebook would run it: transformers, one prompt at a time, with hooks and no mechkit."""

import contextlib

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Plain:
    """`edits` map (kind, layer) to a function of the last token's activation there."""

    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.model.requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.blocks = self.model.model.layers
        self.unembedding = self.model.lm_head.weight

    def encode(self, text, *, bos=False):
        return self.tokenizer(text, add_special_tokens=bos).input_ids

    def chat(self, text):
        turn = [{"role": "user", "content": text}]
        return self.encode(
            self.tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        )

    def logits(self, ids, edits=None):
        """[tokens, vocabulary]"""
        with self._hooked(edits or {}):
            return self.model(torch.tensor([ids])).logits[0]

    def read(self, prompts, kind="resid_post", edits=None):
        """[prompts, layers, width] at the last token."""
        seen = []

        def keep(x):
            seen.append(x)
            return x

        with self._hooked(edits or {}), self._hooked({(kind, n): keep for n in range(len(self.blocks))}):
            for ids in prompts:
                self.logits(ids)
        return torch.stack(seen).unflatten(0, (len(prompts), -1))

    def lens(self, residuals):
        logits = self.model.model.norm(residuals) @ self.unembedding.T
        cap = getattr(self.model.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def generate(self, ids, new_tokens, edits=None, *, prompt_only=None):
        """The greedy continuation, with `edits` at every step and then `prompt_only` at the first."""
        inputs = torch.tensor([ids])
        options = {
            "attention_mask": torch.ones_like(inputs),
            "max_new_tokens": new_tokens,
            "do_sample": False,
        }
        with self._hooked(edits or {}), self._hooked({s: _once(f) for s, f in (prompt_only or {}).items()}):
            output = self.model.generate(inputs, **options)
        return self.tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)

    @contextlib.contextmanager
    def _hooked(self, edits):
        with contextlib.ExitStack() as stack:
            for (kind, layer), edit in edits.items():
                stack.enter_context(_hook(self.blocks[layer], kind, edit))
            yield


def _hook(block, kind, edit):
    def edited(value):
        if isinstance(value, tuple):
            return (edited(value[0]), *value[1:])
        return torch.cat([value[:, :-1], edit(value[0, -1])[None, None]], dim=1)

    if before := {"resid_pre": block, "heads": block.self_attn.o_proj}.get(kind):
        return before.register_forward_pre_hook(lambda module, inputs: edited(inputs))
    after = {"resid_post": block, "attn_out": block.self_attn, "mlp_out": block.mlp}[kind]
    return after.register_forward_hook(lambda module, inputs, output: edited(output))


def _once(edit):
    pending = [edit]
    return lambda x: pending.pop()(x) if pending else x
