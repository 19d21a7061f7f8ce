"""The steering study's inputs, and how they become prompts, targets and layers."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from mechkit.errors import InputError
from mechkit.inputs.tasks import Pair, Task, Template
from mechkit.methods.matching import Expected
from mechkit.methods.stats import held_out_halves, rng_for
from mechkit.models.tokens import Ids
from mechkit.progress import track
from mechkit.studies.protocol import Sizes
from mechkit.studies.steps import Study, fields_of, step

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Steering = Study[tuple[Task, ...]]
OneTask = Study[Task]

SHOTS = 5
PROMPTS = fields_of("position", "seed")
TARGETS = fields_of("lens_token")
SCORING = fields_of(PROMPTS, "match", "selection")


class Split(NamedTuple):
    extraction: list[Pair]
    test: list[Pair]
    demonstrations: list[Pair]
    """Every pair that is not a test input."""


def sized(tasks: Sequence[Task], sizes: Sizes) -> tuple[Task, ...]:
    return tuple(dataclasses.replace(task, templates=task.templates[: sizes.templates]) for task in tasks)


def each_task(study: Steering, label: str) -> Iterable[OneTask]:
    return (study.on(task) for task in track(study.data, f"{study.specimen.name}: {label}"))


def by_task(tasks: Sequence[Task], items: Iterable[T]) -> list[list[T]]:
    """Groups `items`, which has one for each template of each task."""
    flat = iter(items)
    return [list(itertools.islice(flat, len(task.templates))) for task in tasks]


def split_sizes(pairs: int, sizes: Sizes) -> tuple[int, int]:
    """Extraction and test inputs. A short list shrinks both, and keeps enough for the demonstrations."""
    wanted = sizes.extraction_inputs + sizes.test_inputs
    extraction = max(SHOTS + 1, min(sizes.extraction_inputs, pairs * sizes.extraction_inputs // wanted))
    return extraction, min(sizes.test_inputs, pairs - extraction)


def split(study: OneTask) -> Split:
    task = study.data
    pairs = [task.pairs[i] for i in rng_for(study.seed, "split", task.name).permutation(len(task.pairs))]
    extraction, test = split_sizes(len(pairs), study.sizes)
    end = extraction + test
    return Split(pairs[:extraction], pairs[extraction:end], pairs[:extraction] + pairs[end:])


def halves(study: OneTask) -> tuple[list[int], list[int]]:
    """The test inputs on which layer and strength are chosen, and those on which they are scored."""
    count = len(split(study).test)
    if study.protocol.selection == "held_out":
        return held_out_halves(count, study.seed)
    return list(range(count)), list(range(count))


def lens_layers(study: Steering | OneTask) -> list[int]:
    return list(range(1, study.specimen.shape.layers, 2)) or [0]


def steering_layers(study: Steering | OneTask) -> list[int]:
    layers, total = lens_layers(study), study.specimen.shape.layers
    if study.sizes.steering_depths is None:
        return layers
    return sorted({min(layers, key=lambda n: abs((n + 1) / total - d)) for d in study.sizes.steering_depths})


def is_whole_grid(study: Steering | OneTask) -> bool:
    return steering_layers(study) == lens_layers(study)


def bare_prompts(study: OneTask, template: Template, pairs: Sequence[Pair]) -> list[Ids]:
    return _encode(study, [template.fill(pair.input) for pair in pairs])


def five_shot_prompts(study: OneTask, template: Template, pairs: Sequence[Pair]) -> list[Ids]:
    pool, texts = split(study).demonstrations, []
    for query in pairs:
        others = [pair for pair in pool if pair != query]
        drawn = rng_for(study.seed, "demonstrations", study.data.name, query.input).permutation(len(others))
        lines = [f"{template.fill(others[i].input)} {others[i].output}" for i in drawn[:SHOTS]]
        texts.append("\n".join([*lines, template.fill(query.input)]))
    return _encode(study, texts)


def expected(study: OneTask, pairs: Sequence[Pair]) -> list[Expected]:
    whole_word = study.protocol.match == "whole_word"
    return [Expected(pair.answers, study.data.case_sensitive, whole_word) for pair in pairs]


def lens_targets(study: OneTask) -> Tensor:
    """[templates, pairs, answers]: the first token of each answer, the main one first, padded with -1."""
    import torch

    tokens, task, bare = study.specimen.tokens, study.data, study.protocol.lens_token == "bare"
    most = max(len(pair.answers) for pair in task.pairs)

    def first_tokens(template: Template, pair: Pair) -> list[int]:
        prompt = template.fill(pair.input)
        found = [tokens.bare(a) if bare else tokens.continuation(f" {a}", after=prompt) for a in pair.answers]
        return [*map(tokens.first_visible, found), *[-1] * (most - len(found))]

    targets = [[first_tokens(template, pair) for pair in task.pairs] for template in task.templates]
    return torch.tensor(targets, device=study.specimen.bench.placement.device)


@step(PROMPTS)
def checked_tasks(study: Steering) -> int:
    """Tokenise every text, so that a bad one is refused before a model loads. Returns the prompts checked."""
    total = 0
    for task in study.data:
        one = study.on(task)
        extraction, test, _ = split(one)
        for template in task.templates:
            try:
                total += len(five_shot_prompts(one, template, extraction + test))
                for pair in task.pairs:
                    prompt = template.fill(pair.input)
                    study.specimen.tokens.raw(f"{prompt} {' '.join(pair.answers)}")
                    study.specimen.tokens.continuation(f" {pair.output}", after=prompt)
            except InputError as error:
                raise InputError(f"task {task.name!r}, template {template.id}: {error}") from None
    return total


def _encode(study: OneTask, texts: Sequence[str]) -> list[Ids]:
    tokens = study.specimen.tokens
    prompts = [tokens.raw(text, bos=True) for text in texts]
    if study.protocol.position == "last_token":
        return prompts
    longest = max(map(len, prompts))
    return [prompt + (tokens.pad_id,) * (longest - len(prompt)) for prompt in prompts]
