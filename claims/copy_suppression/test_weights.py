"""Do head 10.7's weights attend to a predicted token, and suppress it?"""

from fixtures.copy_suppression.steps import Suppression
from mechkit import Expect, Gate, claim, thesis

PAPER = "Copy Suppression"
SUPPRESSES = Gate("copy-suppression.beats-chance", "a head that suppresses copies")
TOKENS = 50_257

thesis(
    "copy-suppression.in-the-weights",
    "Head 10.7 attends to the token that is being predicted, and lowers its logit.",
    source=PAPER,
    needs=["copy-suppression.beats-chance"],
    replications=[
        "copy-suppression.ov",
        "copy-suppression.qk",
        "copy-suppression.ov-first",
        "copy-suppression.qk-first",
    ],
)


@claim(
    "copy-suppression.beats-chance",
    source=PAPER,
    rule="the lesser of the two shares ≥ 0.5",
    published="0.8470",
)
def test_both_circuits_beat_chance(copy_suppression: Suppression, expect: Expect) -> None:
    """In both OV and QK, most tokens rank in their own top ten, where chance puts one in 5,000."""
    expect(min(copy_suppression.ov[10], copy_suppression.qk[10]), null=10 / TOKENS).at_least(0.5)


# These bands leave room for rounding alone, so they describe the very weights that the authors had.
@claim(
    "copy-suppression.ov",
    source=f"{PAPER}, the authors' notebook",
    rule="share of all tokens in 0.846 to 0.848",
    published="0.8470",
    descriptive=True,
)
def test_ov_suppresses_the_token(copy_suppression: Suppression, expect: Expect) -> None:
    """A token is among the ten that 10.7 suppresses most when it attends to it."""
    expect(copy_suppression.ov[10], null=10 / TOKENS).between(0.846, 0.848)


@claim(
    "copy-suppression.qk",
    source=f"{PAPER}, the authors' notebook",
    rule="share of all tokens in 0.9562 to 0.9582",
    published="0.9572",
    descriptive=True,
)
def test_qk_finds_the_token(copy_suppression: Suppression, expect: Expect) -> None:
    """A token is among the ten that 10.7 attends to most when it is predicted."""
    expect(copy_suppression.qk[10], null=10 / TOKENS).between(0.9562, 0.9582)


@claim(
    "copy-suppression.ov-first",
    source=f"{PAPER}, the authors' notebook",
    rule="share of all tokens in 0.5716 to 0.5736",
    published="0.5726",
    gates=[SUPPRESSES],
    descriptive=True,
)
def test_ov_suppresses_it_most(copy_suppression: Suppression, expect: Expect) -> None:
    """A token is the one that 10.7 suppresses most when it attends to it."""
    expect(copy_suppression.ov[1], null=1 / TOKENS).between(0.5716, 0.5736)


@claim(
    "copy-suppression.qk-first",
    source=f"{PAPER}, the authors' notebook",
    rule="share of all tokens in 0.7114 to 0.7134",
    published="0.7124",
    gates=[SUPPRESSES],
    descriptive=True,
)
def test_qk_finds_it_first(copy_suppression: Suppression, expect: Expect) -> None:
    """A token is the one that 10.7 attends to most when it is predicted."""
    expect(copy_suppression.qk[1], null=1 / TOKENS).between(0.7114, 0.7134)
