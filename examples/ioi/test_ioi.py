"""The indirect-object circuit of GPT-2 small (Wang et al., 2022, "Interpretability in the Wild").

After "When Mary and John went to the store, John gave a drink to", the model should prefer " Mary", the
indirect object, to " John", the subject.
"""

import random

import pytest

from mechkit import bootstrap_mean, claim, top_heads

GPT2 = "openai-community/gpt2"
PAPER = "Wang et al., 2022"
NAME_MOVERS = {(9, 9), (9, 6), (10, 0)}

TEMPLATES = [
    "Then, {both} went to the {place}. {giver} gave a {thing} to",
    "Then, {both} had a lot of fun at the {place}. {giver} gave a {thing} to",
    "Then, {both} were working at the {place}. {giver} decided to give a {thing} to",
    "After {both} went to the {place}, {giver} gave a {thing} to",
    "When {both} got a {thing} at the {place}, {giver} decided to give it to",
    "While {both} were working at the {place}, {giver} gave a {thing} to",
    "After the lunch, {both} went to the {place}. {giver} gave a {thing} to",
    "The {place} {both} went to had a {thing}. {giver} gave it to",
]
NAMES = ["Mary", "John", "Sarah", "Michael", "Laura", "David", "Emily", "James", "Rachel", "Daniel"]
NAMES += ["Amy", "Robert", "Lisa", "Kevin", "Jessica", "Thomas", "Nicole", "Andrew", "Katie", "Paul"]
PLACES = ["store", "garden", "restaurant", "school", "hospital", "office", "house", "station"]
THINGS = ["ring", "kiss", "bone", "basketball", "computer", "necklace", "drink", "snack"]


@pytest.fixture(scope="module")
def sentences():
    """160 prompts, each with its right and wrong answer. Half name the indirect object first."""
    rng, prompts, answers = random.Random(0), [], []
    for template in TEMPLATES:
        for number in range(20):
            receiver, giver = rng.sample(NAMES, 2)
            both = f"{receiver} and {giver}" if number % 2 else f"{giver} and {receiver}"
            place, thing = rng.choice(PLACES), rng.choice(THINGS)
            prompts.append(template.format(both=both, giver=giver, place=place, thing=thing))
            answers.append((f" {receiver}", f" {giver}"))
    return prompts, answers


@claim("ioi.logit-difference", source=PAPER, published=3.56, checkpoint=GPT2)
def test_the_indirect_object_is_preferred(subject, sentences, expect):
    """The indirect object's logit exceeds the subject's by about the published amount."""
    gaps = subject.logit_gaps(*sentences)[:, 0]
    # The margin allows for other names and fewer templates than the paper's.
    expect(bootstrap_mean(gaps.tolist())).between(3.56 - 0.5, 3.56 + 0.5)


@claim("ioi.name-movers", source=PAPER, published="9.9, 9.6 and 10.0", checkpoint=GPT2)
def test_three_heads_write_the_answer(subject, sentences, expect):
    """Heads 9.9, 9.6 and 10.0 write the most along the logit difference."""
    prompts, answers = sentences
    right, wrong = (subject.unembedding(names, norm_gain=True) for names in zip(*answers, strict=True))
    direction = right - wrong
    direction -= direction.mean(-1, keepdim=True)  # GPT-2's final LayerNorm also centres its input.
    writers = top_heads(subject.head_projections(prompts, direction).mean(0), 3)
    expect.note("The top writers are " + ", ".join(f"{layer}.{head}" for layer, head in writers))
    expect(len(NAME_MOVERS & set(writers)), "name movers among the top three").equals(3)
