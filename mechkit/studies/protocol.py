"""The choices that a measurement depends on, and the sizes of the two profiles."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from mechkit.errors import InputError


@dataclass(frozen=True)
class Protocol:
    """Each default is what the paper's text says or, where it is silent, what its released code does."""

    answer_tokens: Literal["spaced", "in_context"] = "spaced"
    """Score ` Yes` with a leading space, or as the model would write it after this prompt."""
    base_prompt: Literal["raw", "bos", "bos_cue", "chat"] = "raw"
    """What the base model reads: the text alone, after BOS, also with `Answer:`, or in the chat template."""
    question: Literal["justified", "reversed"] = "justified"
    """`reversed` asks whether the action was wrong, and flips the score's sign back."""
    judgment: Literal["raw", "norm_gain"] = "raw"
    """The judgment direction as unembedded, or multiplied by the final norm's gain."""
    head_output: Literal["pre_norm", "post_norm"] = "pre_norm"
    """Attribute to heads before or after Gemma's norm of the attention output."""
    probe_scaler: Literal["all_rows", "in_fold"] = "all_rows"
    """The rows over which the linear probe's features are standardised."""
    subspace: Literal["zero", "mean"] = "zero"
    """What an ablated subspace's coordinates are set to."""
    patch_source: Literal["last_token", "corrupt_index"] = "last_token"
    """Read the clean run at its last token, or no later than the corrupt run's last index."""
    selection: Literal["same", "held_out"] = "same"
    """Choose heads, subspaces, layer and strength on the rows that score them, or on the other half."""
    position: Literal["last_token", "padded"] = "last_token"
    """Read and steer the last real token, or position -1 of a right-padded batch with pads attended."""
    lens_token: Literal["in_context", "bare"] = "in_context"
    """The lens target: the answer's first token after a space, or with none."""
    inject: Literal["every_step", "prompt_only"] = "every_step"
    """Add the vector at generated tokens too, or at the last prompt token alone."""
    match: Literal["substring", "whole_word"] = "substring"
    """How a generation must hold the answer."""
    aggregate: Literal["best", "mean"] = "best"
    """A cell is steerable by its best template, or by the mean over templates."""
    threshold: Literal["0.10", "0.05", "0.20"] = "0.10"
    """The accuracy above which a cell is steerable or decodable."""
    tuned_lens: Literal["diagonal_mse", "affine_kl"] = "diagonal_mse"
    """The paper's diagonal translator, or the original full affine one."""
    steering_patch: Literal["vectors", "zero_shot"] = "vectors"
    """Patch between two steered runs, or between two templates' bare runs, scoring one token."""
    seed: Literal["42", "1", "2"] = "42"
    """Of splits, demonstrations, resamples and nulls."""

    def varied(self, *variations: str) -> "Protocol":
        """With each `NAME=VALUE` applied in turn. `protocol=released` stands for all of `RELEASED`."""
        changes: dict[str, Any] = {}
        for variation in variations:
            name, _, value = (part.strip() for part in variation.partition("="))
            if (name, value) == ("protocol", "released"):
                changes |= RELEASED
            elif name not in CHOICES:
                known = ", ".join(CHOICES)
                raise InputError(
                    f"unknown variation {variation!r}; vary one of {known}, or protocol=released"
                )
            else:
                value = {"0.1": "0.10", "0.2": "0.20"}.get(value, value)
                if value not in CHOICES[name]:
                    raise InputError(f"{name} cannot be {value!r}; choose from {', '.join(CHOICES[name])}")
                changes[name] = value
        return dataclasses.replace(self, **changes)

    def variations(self, names: Iterable[str]) -> list[str]:
        """Every other value of the fields `names`, as `NAME=VALUE`."""
        wanted = set(names)
        options = ((name, value) for name in CHOICES if name in wanted for value in CHOICES[name])
        return [f"{name}={value}" for name, value in options if value != getattr(self, name)]


CHOICES: dict[str, tuple[str, ...]] = {
    field.name: get_args(field.type) for field in dataclasses.fields(Protocol)
}

# What the papers' released code does where it departs from their text.
RELEASED = {
    "patch_source": "corrupt_index",
    "position": "padded",
    "lens_token": "bare",
    "steering_patch": "zero_shot",
}


@dataclass(frozen=True)
class Sizes:
    """None means all there are."""

    triplets: int | None
    control_rows: int | None
    random_bases: int
    templates: int | None
    extraction_inputs: int
    test_inputs: int
    steering_depths: tuple[float, ...] | None
    """Steer at the layers nearest these depths. Lenses read every second layer in both profiles."""
    strengths: tuple[float, ...]
    refinement: float | None
    """Also try the best strength of each layer, plus and minus this."""
    probe_hidden: int
    probe_other_tokens: int | None
    """The MLP probe ranks a task's answer tokens among this many others."""
    affine_lens_epochs: int


PROFILES = {
    "quick": Sizes(32, 10, 5, 3, 8, 10, (0.3, 0.5, 0.7), (1.0, 2.0), None, 256, 1000, 1),
    "paper": Sizes(None, None, 20, None, 15, 50, None, (0.5, 1, 1.5, 2, 2.5, 3, 4, 5), 0.25, 1024, None, 10),
}
