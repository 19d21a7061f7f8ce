"""Do the S-inhibition heads pass on the subject's name, or its position?"""

from claims.ioi.theses import PAPER, SOLVES
from fixtures.ioi.signals import Signals
from mechkit import Expect, claim


@claim(
    "ioi.signal-unrelated",
    source=f"{PAPER}, Figure 9",
    rule="mean logit difference in 1.89 to 3.01",
    published="2.45",
    gates=[SOLVES],
)
def test_unrelated_source(ioi_signals: Signals, expect: Expect) -> None:
    """S-inhibition outputs from a sentence with unrelated names keep most of the logit difference."""
    expect(ioi_signals.unrelated).between(1.89, 3.01)


@claim(
    "ioi.signal-swapped",
    source=f"{PAPER}, Figure 9",
    rule="mean logit difference in 1.21 to 2.33",
    published="1.77",
    gates=[SOLVES],
)
def test_swapped_source(ioi_signals: Signals, expect: Expect) -> None:
    """S-inhibition outputs from a sentence with IO and the subject swapped keep half of it."""
    expect(ioi_signals.swapped).between(1.21, 2.33)


@claim(
    "ioi.signal-exchanged",
    source=f"{PAPER}, Figure 9",
    rule="mean logit difference in −1.55 to −0.43",
    published="−0.99",
    gates=[SOLVES],
)
def test_exchanged_source(ioi_signals: Signals, expect: Expect) -> None:
    """S-inhibition outputs from a sentence with the first two names exchanged reverse the answer."""
    expect(ioi_signals.exchanged).between(-1.55, -0.43)


@claim(
    "ioi.signal-unrelated-exchanged",
    source=f"{PAPER}, Figure 9",
    rule="mean logit difference in −2.52 to −1.4",
    published="−1.96",
    gates=[SOLVES],
)
def test_unrelated_exchanged_source(ioi_signals: Signals, expect: Expect) -> None:
    """S-inhibition outputs from unrelated names in exchanged positions reverse it further."""
    expect(ioi_signals.unrelated_exchanged).between(-2.52, -1.4)


@claim(
    "ioi.signal-swapped-exchanged",
    source=f"{PAPER}, Figure 9",
    rule="mean logit difference in −3.72 to −2.6",
    published="−3.16",
    gates=[SOLVES],
)
def test_swapped_exchanged_source(ioi_signals: Signals, expect: Expect) -> None:
    """S-inhibition outputs from swapped names in exchanged positions reverse it almost fully."""
    expect(ioi_signals.swapped_exchanged).between(-3.72, -2.6)
