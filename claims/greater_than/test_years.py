"""Does the model end a span of years after it began, and by which circuit?"""

from fixtures.greater_than.steps import Circuit, Comparison
from mechkit import Expect, Gate, claim, thesis

PAPER = "How does GPT-2 compute greater-than?"
COMPARES = Gate("greater-than.solves-task", "that the task is solved")

thesis(
    "greater-than.compares",
    "The model ends a span of years after it began.",
    source=PAPER,
    needs=["greater-than.solves-task", "greater-than.ends-later"],
    replications=["greater-than.probability-difference", "greater-than.sharpness"],
)

thesis(
    "greater-than.circuit",
    "Seven heads and the last four MLPs compare the years.",
    source=PAPER,
    gates=[COMPARES],
    needs=["greater-than.compares-alone", "greater-than.fails-without"],
    replications=["greater-than.circuit-suffices", "greater-than.circuit-needed"],
)


@claim(
    "greater-than.solves-task",
    source=PAPER,
    rule="probability difference, less that of the corrupt prompt, ≥ 0.5",
)
def test_it_solves_the_task(years_comparison: Comparison, expect: Expect) -> None:
    """The starting year moves the probability to the endings after it."""
    expect(years_comparison.gain).at_least(0.5)


@claim(
    "greater-than.ends-later",
    source=f"{PAPER}, the authors' code",
    rule="mean probability difference ≥ 0.5",
    published="0.817",
    revision=3,
)
def test_the_span_ends_later(years_comparison: Comparison, expect: Expect) -> None:
    """The endings after YY get far more of the probability than the others."""
    expect(years_comparison.difference).at_least(0.5)


@claim(
    "greater-than.probability-difference",
    source=f"{PAPER}, the authors' code",
    rule="mean probability difference in 0.717 to 0.917",
    published="0.817",
)
def test_the_probability_difference(years_comparison: Comparison, expect: Expect) -> None:
    """Most of the probability goes to endings after YY."""
    expect(years_comparison.difference).between(0.717, 0.917)


@claim(
    "greater-than.sharpness",
    source=f"{PAPER}, the authors' code",
    rule="mean p(next year) − p(previous year) in 0.033 to 0.085",
    published="0.059",
)
def test_the_cut_is_sharp(years_comparison: Comparison, expect: Expect) -> None:
    """The year after YY is likelier than the year before it."""
    expect(years_comparison.sharpness).between(0.033, 0.085)


@claim(
    "greater-than.compares-alone",
    source=f"{PAPER}, from two third-party summaries",
    rule="mean probability difference ≥ 0.617",
    published="0.727",
    gates=[COMPARES],
    revision=3,
)
def test_the_circuit_compares_alone(years_circuit: Circuit, expect: Expect) -> None:
    """When only the circuit reads the clean prompt, most of the probability goes to endings after YY."""
    expect(years_circuit.alone).at_least(0.617)


@claim(
    "greater-than.fails-without",
    source=f"{PAPER}, from two third-party summaries",
    rule="mean probability difference ≤ −0.246",
    published="−0.366",
    gates=[COMPARES],
    revision=3,
)
def test_it_fails_without_the_circuit(years_circuit: Circuit, expect: Expect) -> None:
    """When only the circuit reads the corrupt prompt, the endings up to YY get more of the probability."""
    expect(years_circuit.without).at_most(-0.246)


@claim(
    "greater-than.circuit-suffices",
    source=f"{PAPER}, from two third-party summaries",
    rule="mean probability difference in 0.617 to 0.837",
    published="0.727",
    gates=[COMPARES],
)
def test_the_circuit_suffices(years_circuit: Circuit, expect: Expect) -> None:
    """The model still compares the years when only the circuit reads the clean prompt."""
    expect(years_circuit.alone).between(0.617, 0.837)


@claim(
    "greater-than.circuit-needed",
    source=f"{PAPER}, from two third-party summaries",
    rule="mean probability difference in −0.486 to −0.246",
    published="−0.366",
    gates=[COMPARES],
)
def test_the_circuit_is_needed(years_circuit: Circuit, expect: Expect) -> None:
    """The model fails when only the circuit reads the corrupt prompt."""
    expect(years_circuit.without).between(-0.486, -0.246)
