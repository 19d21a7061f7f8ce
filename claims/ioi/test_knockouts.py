"""Does the circuit suffice, and does it need its name movers?"""

from claims.ioi.theses import PAPER, SOLVES
from fixtures.ioi.knockouts import Knockouts
from mechkit import Expect, claim


@claim(
    "ioi.circuit-suffices",
    source=PAPER,
    rule="the circuit's logit difference over the model's ≥ 0.72",
    published="0.87",
    gates=[SOLVES],
    revision=3,
)
def test_the_circuit_suffices(ioi_knockouts: Knockouts, expect: Expect) -> None:
    """The 26 heads alone keep most of the logit difference, or more than all of it."""
    expect(ioi_knockouts.faithfulness).at_least(0.72)


@claim(
    "ioi.faithfulness",
    source=PAPER,
    rule="the circuit's logit difference over the model's in 0.72 to 1.02",
    published="0.87",
    gates=[SOLVES],
)
def test_the_circuit_is_faithful(ioi_knockouts: Knockouts, expect: Expect) -> None:
    """With all other heads and positions knocked out, the 26 heads keep most of the logit difference."""
    expect(ioi_knockouts.faithfulness).between(0.72, 1.02)


@claim(
    "ioi.backups-take-over",
    source=PAPER,
    rule="share of the logit difference lost in −0.11 to 0.21",
    published="0.05",
    gates=[SOLVES],
)
def test_backups_take_over(ioi_knockouts: Knockouts, expect: Expect) -> None:
    """Knocking out the three name movers costs little."""
    expect(ioi_knockouts.cost_of_movers, null=None).between(-0.11, 0.21)
