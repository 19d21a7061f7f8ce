"""What every backend does. Prompts are token ids; every prompt runs under every variant."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mechkit.arrays import Ids
from mechkit.engine.capabilities import Capabilities
from mechkit.engine.edits import Variant, check_edit
from mechkit.engine.positions import Indices, one_length
from mechkit.engine.sampling import Sampling
from mechkit.engine.sites import UNEMBEDDED, Site, check_sites
from mechkit.errors import InputError, MechkitError, NumericalError, overflow
from mechkit.models.readout import Readout
from mechkit.models.structure.architecture import Architecture

Settled = Callable[[list[int], list[Ids]], list[bool]]
"""Given prompts' numbers and equally long outputs so far: for each, can more tokens no longer matter?"""

Forced = Ids | Sequence[Ids]
"""Tokens to feed after the prompt: the same for all prompts, or equally many for each."""

WeightReader = Literal["unembedding", "head_projections", "head_weights"]

_differentiable = ContextVar("differentiable", default=False)


@contextlib.contextmanager
def with_gradients(wanted: bool = True) -> Iterator[None]:
    """Inside, what `capture` gives is differentiable in the edits, or else it is not."""
    earlier = _differentiable.set(wanted)
    try:
        with (
            torch.inference_mode(False) if wanted else contextlib.nullcontext(),
            torch.set_grad_enabled(wanted),
        ):
            yield
    finally:
        _differentiable.reset(earlier)


def wants_gradients() -> bool:
    """torch's own mode is on by default, and so says nothing."""
    return _differentiable.get()


class Generation(NamedTuple):
    prompts: Sequence[Ids]
    variants: Sequence[Variant]
    max_new_tokens: int
    settled: Settled | None = None


class Engine(ABC):
    path: ClassVar[str]

    def __init__(self, architecture: Architecture, stop_tokens: frozenset[int] = frozenset()) -> None:
        self.architecture = architecture
        self.device = architecture.device
        self.stop_tokens = stop_tokens
        self.why: str | None = None
        """What rules out the faster paths."""
        self.final = Site(
            UNEMBEDDED if architecture.lm_head.refusal else "resid_post", len(architecture.blocks) - 1
        )
        """The site from which `readout` gives the logits."""

    @property
    def capabilities(self) -> Capabilities:
        layouts = [self.architecture.layout(layer) for layer in range(len(self.architecture.blocks))]
        return Capabilities(
            self.path + (f", as {self.why}" if self.why else ""),
            [layout.heads for layout in layouts],
            {str(Site(k, n)): why for n, layout in enumerate(layouts) for k, why in layout.refusals.items()},
            self.architecture.lm_head.refusal,
        )

    @property
    def scores(self) -> dict[str, Callable[..., Tensor]]:
        """Those that replace the measures of the same names."""
        return {}

    def refuse_wrapped(self, reader: WeightReader, layer: int = 0) -> None:  # noqa: B027
        """Raise if a module whose weight `reader` reads has been wrapped since the model was checked."""

    @functools.cached_property
    def readout(self) -> Readout:
        return Readout.of(self.architecture)

    @abstractmethod
    def capture(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        sites: Sequence[Site],
        *,
        then: Forced = (),
        at: Indices | None = None,
        keep_prefix: bool = False,
    ) -> dict[Site, Tensor]:
        """Each site's [prompts, variants, positions, width], after the edits. A pattern has [heads, keys].

        The positions are `at` [prompts, positions], or else the last prompt token and the forced tokens
        `then`. Calls that set `keep_prefix` share one prefill of the same prompts. An activation that is not
        finite is a `NumericalError`.
        """

    @abstractmethod
    def generate_all(
        self, jobs: Sequence[Generation], *, keep_prefix: bool = False, sampling: Sampling | None = None
    ) -> list[list[list[Ids]]]:
        """What `generate` gives for each job, or drawn tokens. Small jobs share each step."""

    def generate(
        self,
        prompts: Sequence[Ids],
        variants: Sequence[Variant],
        max_new_tokens: int,
        settled: Settled | None = None,
    ) -> list[list[Ids]]:
        """Greedy continuations [prompts][variants]. One ends after a stop token, or once it is `settled`."""
        return self.generate_all([Generation(prompts, variants, max_new_tokens, settled)])[0]

    def check(
        self, prompts: Sequence[Ids], variants: Sequence[Variant], sites: Sequence[Site], extra_tokens: int
    ) -> None:
        if not prompts or not variants or not all(prompts):
            raise InputError("a call needs at least one prompt and one variant, and no prompt may be empty")
        if extra_tokens < 0:
            raise InputError("max_new_tokens must be at least 1")
        shape, longest = self.architecture.shape, max(map(len, prompts)) + extra_tokens
        if shape.context is not None and longest > shape.context:
            raise InputError(
                f"a prompt and its answer take {longest} tokens; the context holds {shape.context}"
            )
        if any(min(ids) < 0 or max(ids) >= shape.vocabulary for ids in prompts):
            raise InputError(f"a prompt holds a token outside the model's vocabulary of {shape.vocabulary}")
        edits = {id(edit): edit for variant in variants for edit in variant}.values()
        named = dict.fromkeys([*(site for site in sites if site != self.final), *(e.where for e in edits)])
        check_sites(named, len(self.architecture.blocks))
        self.capabilities.require(named)
        lengths, units = list(map(len, prompts)), dict[Site, tuple[int, ...]]()
        for site in named:
            layout = self.architecture.layout(site.layer)
            units[site] = (layout.widths.get(site.kind, shape.width),)
            if site.kind == "pattern":
                units[site] = layout.heads, one_length(lengths, f"the site {site}")
        for edit in edits:
            check_edit(edit, lengths, units[edit.where])

    def not_finite(self, variants: Sequence[Variant]) -> NumericalError:
        """The error for a call whose activations were not finite. Only then are its edits searched."""
        edits = [edit for variant in variants for edit in variant]
        for edit in edits:
            if not edit.affine().offset.isfinite().all():
                return NumericalError(f"{edit._title} holds NaN or infinity; look at what made its values")
        return overflow(self.architecture.model.dtype, edited=bool(edits))


def forced_tokens(then: Forced, prompts: int) -> NDArray[np.int64]:
    """[prompts, tokens]"""
    tokens = np.array(then, dtype=np.int64)
    return np.broadcast_to(tokens, (prompts, tokens.shape[-1]))


def no_room(device: torch.device, prompt: Ids) -> MechkitError:
    return MechkitError(
        f"out of memory on {device} with one prompt of {len(prompt)} tokens; "
        "free the device, use a larger one, or pass --claims-dtype=bfloat16"
    )
