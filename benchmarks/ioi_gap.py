"""A claim as a user might write it, whose bound lies far below its value. `benchmarks.damage` guards it."""

import itertools

from mechkit import Expect, Subject, bootstrap_mean, claim

NAMES = [" Mary", " John", " Tom", " Anna", " Paul", " Sarah", " James", " Laura"]


@claim("own.ioi-gap")
def test_the_gap(subject: Subject, expect: Expect) -> None:
    """The IOI gap is above 0."""
    pairs = list(itertools.permutations(NAMES, 2))
    prompts = [subject.encode(f"When{io} and{s} went to the store,{s} gave a drink to") for io, s in pairs]
    answers = [tuple(subject.encode(name, bos=False) for name in pair) for pair in pairs]
    gaps = subject.logit_gaps(prompts, answers)[:, 0]
    expect(bootstrap_mean(gaps)).interval_above(0)
