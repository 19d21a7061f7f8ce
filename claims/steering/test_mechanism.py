"""What does a vector do inside the model? A delta is the lens's top-10 after steering minus before."""

from claims.gates import VECTORS_STEER
from claims.steering import PAPER
from claims.tolerances import ONE_TASK
from mechkit import Expect, claim
from mechkit.studies.steering.cells import Cells


@claim(
    "steering.delta-tracks-steering",
    source=f"{PAPER}, Table 32",
    rule="r(largest post-steering delta, mean IID) over steerable tasks ≥ 0.4",
    published="0.52 to 0.88",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
)
def test_steering_shows_in_the_lens(delta_cells: Cells, expect: Expect) -> None:
    """The better a task steers, the more its vector changes what the lens reads."""
    expect(delta_cells.delta_against_steering).at_least(0.4)


@claim(
    "steering.family-mechanism",
    source=f"{PAPER}, §5.5",
    rule="largest delta on SAND cells ≥ 0.5 for Mistral, ≤ 0.15 for Llama and Gemma",
    published="Mistral tuned 0.906; Llama base at most 0.078",
    scope="each",
    gates=[VECTORS_STEER],
)
def test_families_steer_differently(family: str, delta_cells: Cells, expect: Expect) -> None:
    """On SAND cells, Mistral's vectors make the answer readable, and Llama's and Gemma's do not."""
    if family == "mistral":
        expect(delta_cells.largest_sand_delta).at_least(0.5)
    else:
        expect(delta_cells.largest_sand_delta).at_most(0.15)


@claim(
    "steering.patch-recovers-easy",
    source=f"{PAPER}, Table 33",
    rule="mean best-layer recovery of past_tense, plural, first_letter, antonym ≥ 0.6",
    published="Table 33",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
)
def test_patching_recovers_easy_tasks(patched_cells: Cells, expect: Expect) -> None:
    """On the easy tasks, patching one layer restores the answer."""
    expect(patched_cells.mean_recovery(["past_tense", "plural", "first_letter", "antonym"])).at_least(0.6)


@claim(
    "steering.patch-fails-hard",
    source=f"{PAPER}, §5.6",
    rule="share of steerable reverse_word and sentiment_flip cells with recovery < 0.01 is ≥ 0.5",
    published="5 of 6 models",
    scope="all",
    gates=[VECTORS_STEER],
)
def test_patching_fails_hard_tasks(whole_pool: None, patched_cells: Cells, expect: Expect) -> None:
    """On the hard tasks, patching restores nothing."""
    expect(patched_cells.share_unrecovered(["reverse_word", "sentiment_flip"])).at_least(0.5)
