"""Users' prompts, answers and quizzes as one subject's token ids, or what is wrong with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mechkit.arrays import as_indices
from mechkit.errors import InputError
from mechkit.methods.matching import Expected
from mechkit.models.tokens import Ids
from mechkit.subject.arguments import Text, as_answers, as_ids, as_length, as_list, as_pair, as_variants
from mechkit.subject.quiz import Quiz

if TYPE_CHECKING:
    from mechkit.subject.subject import Subject


class Tokenised:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def prompts(self, prompts: Sequence[Text]) -> list[Ids]:
        return [
            self._subject.encode(str(p)) if isinstance(p, str) else as_ids(p)
            for p in as_list(prompts, "prompts")
        ]

    def pairs(self, answers: Sequence[tuple[Text, Text]], prompts: int) -> list[tuple[Ids, ...]]:
        pairs = [tuple(map(self.answer, as_pair(pair))) for pair in as_list(answers, "answers")]
        if not pairs or len(pairs) not in (1, prompts):
            raise InputError(f"there are {prompts} prompts and {len(pairs)} pairs of answers")
        return pairs

    def answer(self, answer: Text) -> Ids:
        ids = (
            self._subject.encode_answer(answer)
            if isinstance(answer, str)
            else as_indices(answer, "an answer")
        )
        if isinstance(answer, str) and max(ids) >= self._subject.shape.vocabulary:
            raise InputError(
                f"the answer {answer!r} holds a token outside the model's vocabulary of "
                f"{self._subject.shape.vocabulary}; "
                "resize the model's embeddings to its tokenizer, or choose another"
            )
        if not ids or min(ids) < 0 or max(ids) >= self._subject.shape.vocabulary:
            raise InputError(
                f"an answer is {list(ids)}; give token ids from 0 to {self._subject.shape.vocabulary - 1}"
            )
        return ids

    def single_tokens(self, answers: Sequence[Text | int]) -> list[int]:
        found = [(answer, self.answer(answer)) for answer in as_answers(answers)]
        for answer, ids in found:
            if len(ids) != 1:
                raise InputError(
                    f"{answer!r} is {len(ids)} tokens for {self._subject.name}; choose a one-token answer"
                )
        return [token for _, (token,) in found]

    def quiz(self, quiz: Quiz) -> Quiz:
        if not isinstance(quiz, Quiz):
            raise InputError("solves takes a list of Quiz; put a single one in brackets")
        prompts, expected = self.prompts(quiz.prompts), as_list(quiz.expected, "a quiz's expected answers")
        if len(expected) != len(prompts) or not all(isinstance(each, Expected) for each in expected):
            raise InputError(f"a quiz needs one Expected for each of its {len(prompts)} prompts")
        for texts in (each.answers for each in expected):
            # A lone text would be found by any of its letters, and an empty one anywhere.
            if not (isinstance(texts, tuple) and texts and all(t and isinstance(t, str) for t in texts)):
                raise InputError(f'Expected({texts!r:.40}) needs a tuple of texts, such as ("Paris",)')
        return Quiz(prompts, expected, as_variants(quiz.variants), as_length(quiz.max_new_tokens))
