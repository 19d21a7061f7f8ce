"""What do the circuit's early heads do on random tokens that are said twice?"""

from claims.ioi.theses import INDUCTION, PAPER
from fixtures.ioi.repeats import Induction, NamedHeads, Ranks
from mechkit import Estimate, Expect, claim

LEAST_ATTENTION = 0.25


def _each_attends(heads: dict[str, Estimate], expect: Expect) -> None:
    for head, attention in heads.items():
        expect(attention, f"head {head}'s attention").at_least(LEAST_ATTENTION)


@claim(
    "ioi.has-induction-heads",
    source=f"{PAPER}, Appendix H",
    rule="its mean attention there, on sequences that did not choose it, ≥ 0.25",
)
def test_it_has_induction_heads(ioi_induction: Induction, expect: Expect) -> None:
    """On repeated random tokens, some head attends to the token after the earlier mention."""
    expect.note(f"The strongest induction head is {ioi_induction.head}.")
    expect(ioi_induction.attention).at_least(LEAST_ATTENTION)


@claim(
    "ioi.induction-heads-attend",
    source=f"{PAPER}, Appendix H",
    rule="each one's mean attention there ≥ 0.25",
    gates=[INDUCTION],
    revision=3,
)
def test_the_induction_heads_attend(ioi_named_heads: NamedHeads, expect: Expect) -> None:
    """On repeated random tokens, heads 5.5 and 6.9 attend to the token after the earlier mention."""
    _each_attends(ioi_named_heads.induction, expect)


@claim(
    "ioi.duplicate-token-heads-attend",
    source=f"{PAPER}, Appendix I",
    rule="each one's mean attention there ≥ 0.25",
    gates=[INDUCTION],
    revision=3,
)
def test_the_duplicate_heads_attend(ioi_named_heads: NamedHeads, expect: Expect) -> None:
    """On repeated random tokens, heads 0.1 and 3.0 attend to the earlier mention."""
    _each_attends(ioi_named_heads.duplicate, expect)


@claim(
    "ioi.previous-token-heads-attend",
    source=f"{PAPER}, Appendix H",
    rule="each one's mean attention there ≥ 0.25",
    gates=[INDUCTION],
    revision=3,
)
def test_the_previous_heads_attend(ioi_named_heads: NamedHeads, expect: Expect) -> None:
    """On repeated random tokens, heads 2.2 and 4.11 attend to the previous token."""
    _each_attends(ioi_named_heads.previous, expect)


@claim(
    "ioi.induction-heads",
    source=f"{PAPER}, Appendix H",
    rule="rank of the weaker of the two ≤ 5",
    published="in the top five",
    gates=[INDUCTION],
)
def test_the_induction_heads(ioi_ranks: Ranks, expect: Expect) -> None:
    """Heads 5.5 and 6.9 are among the strongest induction heads."""
    expect.note(f"The top induction heads are {ioi_ranks.leaders['induction']}.")
    expect(ioi_ranks.induction, null=None).at_most(5)


@claim(
    "ioi.duplicate-token-heads",
    source=f"{PAPER}, Appendix I",
    rule="rank of the weaker of the two ≤ 3",
    published="in the top three",
    gates=[INDUCTION],
)
def test_the_duplicate_heads(ioi_ranks: Ranks, expect: Expect) -> None:
    """Heads 3.0 and 0.1 are among the strongest duplicate-token heads."""
    expect.note(f"The top duplicate-token heads are {ioi_ranks.leaders['duplicate']}.")
    expect(ioi_ranks.duplicate, null=None).at_most(3)


@claim(
    "ioi.previous-token-heads",
    source=f"{PAPER}, Appendix H",
    rule="rank of the weaker of the two ≤ 2",
    published="the top two",
    gates=[INDUCTION],
)
def test_the_previous_heads(ioi_ranks: Ranks, expect: Expect) -> None:
    """Heads 4.11 and 2.2 are the strongest previous-token heads."""
    expect.note(f"The top previous-token heads are {ioi_ranks.leaders['previous']}.")
    expect(ioi_ranks.previous, null=None).at_most(2)
