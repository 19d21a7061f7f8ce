"""The plain path: one prompt, one variant, forward hooks and the model's own attention, with no cache.

It is the oracle for the other paths and the last resort, so it stays simple and slow.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mechkit.engine.edits import Variant
from mechkit.engine.hooks import visiting
from mechkit.engine.interface import Engine, Forced, Generation, Reduce, forced_tokens, no_room
from mechkit.engine.sites import Site
from mechkit.errors import is_out_of_memory, overflow
from mechkit.models.tokens import Ids
from mechkit.progress import track


class PlainEngine(Engine):
    path = "plain"

    def capture(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        sites: Sequence[Site],
        *,
        then: Forced = (),
        reduce: Reduce | None = None,
        keep_prefix: bool = False,
    ) -> dict[Site, Tensor]:
        forced = forced_tokens(then, len(prompts))
        self.check(prompts, variants, sites, forced.shape[1])
        lanes: dict[Site, list[Tensor]] = {site: [] for site in sites}
        for number, prompt in enumerate(track(prompts, "prompts")):
            for variant in variants:
                _, seen = self.forward(prompt, tuple(forced[number].tolist()), variant, number, sites)
                for site, values in lanes.items():
                    if not seen[site].isfinite().all():
                        raise overflow()
                    values.append(reduce(seen[site]) if reduce else seen[site])
        return {site: torch.stack(lanes[site]).unflatten(0, (len(prompts), len(variants))) for site in lanes}

    def generate_all(self, jobs: Sequence[Generation], *, keep_prefix: bool = False) -> list[list[list[Ids]]]:
        return [self._generate(job) for job in jobs]

    def _generate(self, job: Generation) -> list[list[Ids]]:
        prompts, variants, max_new_tokens, settled = job
        self.check(prompts, variants, (), max_new_tokens - 1)

        def continuation(number: int, variant: Variant) -> Ids:
            output: Ids = ()
            while len(output) < max_new_tokens:
                logits, seen = self.forward(prompts[number], output, variant, number, [self.final])
                token = self._likeliest(logits, seen[self.final][-1:])
                if token < 0 or not logits.max().isfinite():
                    raise overflow()
                output += (token,)
                if output[-1] in self.stop_tokens or (settled and settled(number, output)):
                    break
            return output

        return [[continuation(n, v) for v in variants] for n in track(range(len(prompts)), "prompts")]

    def _likeliest(self, logits: Tensor, residual: Tensor) -> int:
        # The model's own logits are capped already, which in bf16 makes ties.
        return int(logits.argmax() if self.architecture.ending.cap is None else self.readout.greedy(residual))

    def log_probs(self, prompt: Ids, then: Ids, variant: Variant, number: int) -> Tensor:
        """[vocabulary], from the model's own next-token logits. A hook may have masked some with -inf."""
        logits, _ = self.forward(prompt, then, variant, number, ())
        if not logits.max().isfinite():
            raise overflow()
        return logits.float().log_softmax(-1)

    @torch.no_grad()
    def forward(
        self, prompt: Ids, then: Ids, variant: Variant, number: int, sites: Sequence[Site]
    ) -> tuple[Tensor, dict[Site, Tensor]]:
        """The model's own next-token logits [vocabulary], and each site's [1 + len(then), width]."""
        read, seen = 1 + len(then), {}

        def visit(site: Site, x: Tensor) -> Tensor:
            x, last = x.clone(), len(x) - read  # The unembedding is given only the last tokens.
            for edit in variant:
                if edit.where == site:
                    span = slice(last, None if edit.persists else last + 1)
                    x[span] = edit.apply(x[span].float(), number).to(x.dtype)
            seen[site] = x[last:].to(self.device, copy=True)  # A view would keep the whole sequence alive.
            return x

        ids = torch.tensor([prompt + then], device=self.device)
        options = {"logits_to_keep": read} if self.architecture.takes("logits_to_keep") else {}
        try:
            with visiting(self.architecture, [*sites, *(edit.where for edit in variant)], visit):
                logits = self.architecture.model(input_ids=ids, use_cache=False, **options).logits
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise no_room(self.device, prompt) from None
        return logits[0, -1].to(self.device), seen
