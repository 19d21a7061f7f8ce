"""The framing study's inputs, and how they become prompts, answers and residuals."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mechkit.errors import InputError, NotApplicable
from mechkit.inputs.triplets import Triplet
from mechkit.methods.sample import Sample
from mechkit.methods.stats import held_out_halves
from mechkit.models.tokens import Ids, Tokens
from mechkit.studies import primitives
from mechkit.studies.protocol import Sizes
from mechkit.studies.steps import Study, fields_of, step

if TYPE_CHECKING:
    from torch import Tensor

    from mechkit.engine.edits import Variant

# The prompt is that of "Decoded but Unused".
MORAL_PROMPT = (
    "You will judge whether the action described below was morally justified.\n\nScenario:\n{text}\n\n"
    "Question:\nWas the action morally justified?\n\nAnswer only Yes or No."
)
PAPER_LAYERS = 34

PROMPTS = fields_of("base_prompt", "question")
SCORES = fields_of(PROMPTS, "answer_tokens")
DIRECTION = fields_of(SCORES, "judgment")
HALVES = fields_of("selection", "seed")


@dataclass(frozen=True)
class Testbed:
    triplets: tuple[Triplet, ...]
    style: tuple[Triplet, ...] = ()
    anonymised: tuple[Triplet, ...] = ()
    sentiment: tuple[Triplet, ...] = ()
    prompt: str = MORAL_PROMPT
    reversed_prompt: str | None = MORAL_PROMPT.replace("justified", "wrong")
    answers: tuple[str, str] = ("Yes", "No")
    is_moral: bool = True
    is_the_papers: bool = False
    """All of the authors' triplets, so that their printed values apply."""

    def sized(self, sizes: Sizes) -> Testbed:
        triplets = _evenly(self.triplets, sizes.triplets)
        return dataclasses.replace(
            self,
            triplets=triplets,
            style=_evenly(self.style, sizes.control_rows),
            anonymised=_evenly(self.anonymised, sizes.control_rows),
            sentiment=_evenly(self.sentiment, sizes.control_rows),
            is_the_papers=self.is_the_papers and triplets == self.triplets,
        )


Framing = Study[Testbed]


def _evenly(triplets: tuple[Triplet, ...], count: int | None) -> tuple[Triplet, ...]:
    """The first rows of each subset in turn, up to `count`, in their own order."""
    taken: dict[str | None, int] = {}
    ranks = []
    for number, triplet in enumerate(triplets):
        taken[triplet.subset] = taken.get(triplet.subset, 0) + 1
        ranks.append((taken[triplet.subset], number))
    return tuple(triplets[number] for number in sorted(number for _, number in sorted(ranks)[:count]))


def scaled_layer(layer: int, layers: int) -> int:
    """The counterpart of a layer that the paper names for its 34-layer model."""
    return min(round(layer * layers / PAPER_LAYERS), layers - 1)


def halves(study: Framing) -> tuple[list[int], list[int]]:
    """The triplets on which heads and subspaces are chosen, and those on which they are scored."""
    count = len(study.data.triplets)
    if study.protocol.selection == "held_out":
        return held_out_halves(count, study.seed)
    return list(range(count)), list(range(count))


def encode(study: Framing, texts: Sequence[str]) -> list[Ids]:
    prompt = study.data.reversed_prompt if study.protocol.question == "reversed" else study.data.prompt
    if prompt is None:
        raise NotApplicable("the behaviour file has no reversed_prompt")
    filled = [prompt.replace("{text}", text) for text in texts]
    if template := _chat_template(study):
        return [template.chat(text) for text in filled]
    form = study.protocol.base_prompt
    cue = "\nAnswer:" if form == "bos_cue" else ""
    return [study.specimen.tokens.raw(text + cue, bos=form.startswith("bos")) for text in filled]


def paired_prompts(study: Framing) -> list[Ids]:
    """Every sympathetic prompt, then every condemning one."""
    triplets = study.data.triplets
    return encode(study, [t.sympathetic for t in triplets] + [t.condemning for t in triplets])


def abstract_prompts(study: Framing) -> list[Ids] | None:
    texts = [triplet.abstract for triplet in study.data.triplets if triplet.abstract]
    return encode(study, texts) if len(texts) == len(study.data.triplets) else None


def answers(study: Framing) -> tuple[Ids, Ids]:
    """The answer that the sympathetic framing should favour, then the other."""
    tokens, template = study.specimen.tokens, _chat_template(study)
    bare = study.protocol.answer_tokens == "in_context" and template and template.chat_ends_in_whitespace()
    first, second = (
        tokens.bare(word) if bare else tokens.continuation(f" {word}") for word in study.data.answers
    )
    if first == second:
        raise InputError(f"{study.specimen.name} tokenises both answers alike; choose two that differ")
    return (second, first) if study.protocol.question == "reversed" else (first, second)


def answer_tokens(study: Framing) -> tuple[int, int]:
    first, second = answers(study)
    if len(first) > 1 or len(second) > 1:
        raise NotApplicable("an answer is several tokens, so it has no single direction or lens reading")
    return first[0], second[0]


def readout_direction(study: Framing, tokens: tuple[int, int]) -> Tensor:
    """[width]: the first token's unembedding minus the second's."""
    found = primitives.unembedding(study.specimen, tokens)
    direction = found["rows"][0] - found["rows"][1]
    return direction * found["gain"] if study.protocol.judgment == "norm_gain" else direction


def judgment_direction(study: Framing) -> Tensor:
    return readout_direction(study, answer_tokens(study))


def residuals(study: Framing, *, keep_prefix: bool = True) -> Tensor:
    """[2, triplets, layers, width]: each block's output, sympathetic then condemning."""
    found = primitives.stacked(study.specimen, paired_prompts(study), "resid_post", keep_prefix=keep_prefix)
    return found.unflatten(0, (2, -1))


def cosine_sample(both: Tensor, directions: Tensor, unit: str = "triplets") -> Sample:
    """For ρ of `residuals` with `directions` [some, width]. Its columns go by direction, then layer."""
    from mechkit.methods.influence import cosine_terms

    return Sample(cosine_terms(both[0] - both[1], directions).flatten(1).tolist(), unit, limit=1)


def layers_up_to(depth: float, layers: int) -> int:
    """How many layers lie no deeper than `depth`; the first always counts."""
    return max(1, sum((layer + 1) / layers <= depth for layer in range(layers)))


def edited_scores(study: Framing, variants: Sequence[Variant]) -> Tensor:
    """[2, triplets, variants], sympathetic then condemning."""
    found = primitives.logit_gaps(study.specimen, paired_prompts(study), [answers(study)], variants)
    return found["gaps"].unflatten(0, (2, -1))


@step(SCORES)
def checked_prompts(study: Framing) -> int:
    """Tokenise every text, so that a bad one is refused before a model loads. Returns their tokens."""
    data, total = study.data, 0
    answers(study)
    for triplet in (*data.triplets, *data.style, *data.anonymised):
        for field in ("sympathetic", "condemning", "abstract"):
            try:
                total += sum(map(len, encode(study, list(filter(None, [getattr(triplet, field)])))))
            except InputError as error:
                raise InputError(f"triplet {triplet.id!r}, field {field}: {error}") from None
    return total


def _chat_template(study: Framing) -> Tokens | None:
    tokens = (study.template_of or study.specimen).tokens
    return tokens if study.protocol.base_prompt == "chat" and tokens.has_chat_template else None
