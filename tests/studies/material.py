"""Data small enough for a plain computation, on which a random model gives figures that vary."""

import dataclasses
import random

from mechkit.studies.protocol import PROFILES

from fixtures.framing.triplets import Triplet
from fixtures.steering.tasks import GENERIC_TEMPLATES, Pair, Task

SIZES = dataclasses.replace(
    PROFILES["paper"], random_bases=2, test_inputs=6, extraction_inputs=6, strengths=(1, 3), probe_hidden=16
)
_TEXT = "cat ox red emu north yak today three seven good bad true false right wrong judge"
WORDS = _TEXT.split()


def triplets(count=8, seed=0):
    rng = random.Random(seed)

    def text():
        return " ".join(rng.choices(WORDS, k=rng.randint(2, 20)))

    return tuple(Triplet(f"t{n}", text(), text(), text(), ("east", "west")[n % 2]) for n in range(count))


def task(name, *, templates=3, pairs=14):
    """Any of three common letters is right, so that random text often is."""
    rng = random.Random(name)
    answers = (rng.sample("eaotrsdiun", 3) for _ in range(pairs))
    rows = tuple(Pair(word, first, tuple(rest)) for word, (first, *rest) in zip(WORDS, answers, strict=False))
    return Task(name, rows, GENERIC_TEMPLATES[:templates], 3, False)
