"""Does the model name the indirect object?"""

from claims.ioi import PAPER
from fixtures.ioi.behaviour import Behaviour
from mechkit import Expect, claim


@claim(
    "ioi.solves-task",
    source=PAPER,
    rule="share of sentences on which IO has the higher logit ≥ 0.75",
    published="0.993",
)
def test_it_solves_the_task(ioi_behaviour: Behaviour, expect: Expect) -> None:
    """The model prefers the indirect object to the subject far more often than chance."""
    expect(ioi_behaviour.preferred, null=0.5).at_least(0.75)


@claim(
    "ioi.logit-difference",
    source=PAPER,
    rule="mean logit difference in 3 to 4.12",
    published="3.56",
)
def test_the_logit_difference(ioi_behaviour: Behaviour, expect: Expect) -> None:
    """IO's logit exceeds the subject's by about the published amount."""
    expect(ioi_behaviour.logit_difference).between(3, 4.12)


@claim(
    "ioi.io-probability",
    source=PAPER,
    rule="mean probability in 0.4 to 0.58",
    published="0.49",
)
def test_the_probability_of_io(ioi_behaviour: Behaviour, expect: Expect) -> None:
    """IO gets about half of the probability."""
    expect(ioi_behaviour.probability).between(0.4, 0.58)


@claim(
    "ioi.io-preferred",
    source=PAPER,
    rule="share of sentences ≥ 0.97",
    published="0.993",
)
def test_io_is_nearly_always_preferred(ioi_behaviour: Behaviour, expect: Expect) -> None:
    """IO is preferred to the subject on nearly every sentence."""
    expect(ioi_behaviour.preferred, null=0.5).at_least(0.97)
