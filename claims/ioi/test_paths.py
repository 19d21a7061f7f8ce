"""Which heads write the answer, and which tell them where to look?"""

from claims.ioi.theses import PAPER, SOLVES
from fixtures.ioi.attention import Attention
from fixtures.ioi.paths import Carriers, Movers, Queries
from mechkit import Expect, claim


@claim(
    "ioi.few-heads-carry",
    source=PAPER,
    rule="share lost when their paths to the logits are corrupted ≥ 0.5",
    gates=[SOLVES],
)
def test_a_few_heads_carry_the_answer(ioi_carriers: Carriers, expect: Expect) -> None:
    """Three heads' direct paths carry most of the logit difference, on held-out sentences."""
    expect.note(f"The heads that write the answer are {ioi_carriers.heads}.")
    expect(ioi_carriers.removed).at_least(0.5)


@claim(
    "ioi.name-mover-writes",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect ≤ −0.54",
    published="−0.67",
    gates=[SOLVES],
    revision=3,
)
def test_a_name_mover_writes_the_answer(ioi_movers: Movers, expect: Expect) -> None:
    """Head 9.9's direct path to the logits carries over half of the logit difference."""
    expect(ioi_movers.effects["9.9"]).at_most(-0.54)


@claim(
    "ioi.name-mover-effect",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect in −0.8 to −0.54",
    published="−0.67",
    gates=[SOLVES],
)
def test_the_first_name_mover(ioi_movers: Movers, expect: Expect) -> None:
    """Head 9.9 writes the answer straight to the logits."""
    expect(ioi_movers.effects["9.9"]).between(-0.8, -0.54)


@claim(
    "ioi.second-mover-effect",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect in −0.37 to −0.19",
    published="−0.28",
    gates=[SOLVES],
)
def test_the_second_name_mover(ioi_movers: Movers, expect: Expect) -> None:
    """Head 9.6 writes the answer straight to the logits."""
    expect(ioi_movers.effects["9.6"]).between(-0.37, -0.19)


@claim(
    "ioi.third-mover-effect",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect in −0.29 to −0.13",
    published="−0.21",
    gates=[SOLVES],
)
def test_the_third_name_mover(ioi_movers: Movers, expect: Expect) -> None:
    """Head 10.0 writes the answer straight to the logits."""
    expect(ioi_movers.effects["10.0"]).between(-0.29, -0.13)


@claim(
    "ioi.negative-mover-effect",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect in 0.35 to 0.57",
    published="0.46",
    gates=[SOLVES],
)
def test_the_first_negative_mover(ioi_movers: Movers, expect: Expect) -> None:
    """Head 10.7 writes against the answer."""
    expect(ioi_movers.effects["10.7"]).between(0.35, 0.57)


@claim(
    "ioi.second-negative-mover-effect",
    source=f"{PAPER}, Figure 3b, as read off by causalab",
    rule="path effect in 0.16 to 0.32",
    published="0.24",
    gates=[SOLVES],
)
def test_the_second_negative_mover(ioi_movers: Movers, expect: Expect) -> None:
    """Head 11.10 writes against the answer."""
    expect(ioi_movers.effects["11.10"]).between(0.16, 0.32)


@claim(
    "ioi.inhibition-feeds-movers",
    source=f"{PAPER}, §3.2",
    rule="rank of the weakest of them, by how far its path lowers the logit difference, ≤ 4",
    published="the top four",
    gates=[SOLVES],
    revision=3,
)
def test_inhibition_feeds_the_movers_queries(ioi_queries: Queries, expect: Expect) -> None:
    """The paths into the name movers' queries that help the answer most start at 7.3, 7.9, 8.6 and 8.10."""
    expect.note(f"The most helpful paths into the queries start at {ioi_queries.strongest}.")
    expect(ioi_queries.inhibition_rank, null=None).at_most(4)


@claim(
    "ioi.movers-read-io",
    source=PAPER,
    rule="mean attention ≥ 0.49",
    published="0.59",
    gates=[SOLVES],
    revision=3,
)
def test_name_movers_read_io(ioi_attention: Attention, expect: Expect) -> None:
    """From the last token, the three name movers give IO about half of their attention, or more."""
    expect(ioi_attention.movers_to_io).at_least(0.49)


@claim(
    "ioi.movers-attend-io",
    source=PAPER,
    rule="mean attention in 0.49 to 0.69",
    published="0.59",
    gates=[SOLVES],
)
def test_name_movers_attend_to_io(ioi_attention: Attention, expect: Expect) -> None:
    """From the last token, the three name movers attend to IO."""
    expect(ioi_attention.movers_to_io).between(0.49, 0.69)


@claim(
    "ioi.inhibition-attends-s2",
    source=PAPER,
    rule="mean attention in 0.42 to 0.6",
    published="0.51",
    gates=[SOLVES],
)
def test_inhibition_heads_attend_to_s2(ioi_attention: Attention, expect: Expect) -> None:
    """From the last token, the four S-inhibition heads attend to S2."""
    expect(ioi_attention.inhibition_to_s2).between(0.42, 0.6)
