"""Generating answers to the test inputs and scoring them, many templates and tasks at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mechkit.models.tokens import Ids
from mechkit.progress import track
from mechkit.studies import primitives
from mechkit.studies.steering.testbed import OneTask, expected, halves, split

if TYPE_CHECKING:
    from mechkit.engine.edits import Variant

# Small attempts share their decoding steps, which would otherwise go on reading weights. Each group is saved
# whole, so this is also the most that a killed run loses, unless one attempt is larger.
_TOKENS_IN_A_GROUP = 30_000


class Attempt(NamedTuple):
    study: OneTask
    prompts: list[Ids]
    """One for each test input."""
    variants: Sequence[Variant]
    max_new_tokens: int | None = None
    """By default, the task's."""


class Score(NamedTuple):
    accuracy: float
    chosen_by: float
    """The accuracy on the inputs that choose; the same as `accuracy` unless selection is held out."""
    correct: tuple[bool, ...]
    """For each input that is scored."""


def scores(attempts: Sequence[Attempt], label: str, *, keep_prefix: bool = False) -> list[list[Score]]:
    """By attempt, then variant. All attempts are on one checkpoint."""
    if not attempts:
        return []
    specimen, correct = attempts[0].study.specimen, []
    for group in track(_grouped([_quiz(attempt) for attempt in attempts]), f"{specimen.name}: {label}"):
        outcomes = primitives.outcomes(specimen, group, keep_prefix)
        correct += [outcomes[str(n)].cpu().double() for n in range(len(group))]
    found = []
    for attempt, outcome in zip(attempts, correct, strict=True):
        choose, score = halves(attempt.study)
        means = outcome[score].mean(0).tolist(), outcome[choose].mean(0).tolist()
        found.append(list(map(Score, *means, map(tuple, outcome[score].T.bool().tolist()))))
    return found


def input_rows(study: OneTask, **columns: ArrayLike | None) -> list[dict[str, Any]]:
    """A task's rows of `steering.inputs`, from each column's [scored inputs]. Other inputs get None."""
    blank: dict[str, Any] = dict.fromkeys(columns)
    rows = [{"task": study.data.name, "input": pair.input} | blank for pair in split(study).test]
    for name, outcomes in columns.items():
        if outcomes is not None:
            for n, outcome in zip(halves(study)[1], np.asarray(outcomes, float).tolist(), strict=True):
                rows[n][name] = outcome
    return rows


def _quiz(attempt: Attempt) -> primitives.Quiz:
    study, prompts, variants, limit = attempt
    wanted = expected(study, split(study).test)
    return primitives.Quiz(prompts, wanted, variants, limit or study.data.max_new_tokens)


def _grouped(quizzes: Sequence[primitives.Quiz]) -> list[list[primitives.Quiz]]:
    groups: list[list[primitives.Quiz]] = []
    room = 0
    for quiz in quizzes:
        tokens = sum(len(prompt) + len(quiz.variants) * quiz.max_new_tokens for prompt in quiz.prompts)
        if tokens > room:
            groups.append([])
            room = _TOKENS_IN_A_GROUP
        groups[-1].append(quiz)
        room -= tokens
    return groups
