"""Do function vectors steer?"""

from claims.steering import PAPER
from claims.steering.gates import VECTORS_STEER
from claims.steering.tolerances import ALL_TASKS, ONE_TASK
from fixtures.steering.cells import Cells
from mechkit import Estimate, Expect, claim


@claim(
    "steering.beats-zero-shot",
    source=f"{PAPER}, §4.1",
    rule="mean steered accuracy minus mean zero-shot ≥ 0.10",
    published="+0.25 to +0.41",
    scope="each",
    tolerance=ALL_TASKS,
    revision=3,
)
def test_steering_beats_no_help(zero_shot_cells: Cells, expect: Expect) -> None:
    """Steering answers far more prompts correctly than the unaided model."""
    expect(zero_shot_cells.mean("iid_mean", minus="zero_shot")).at_least(0.10)


@claim(
    "steering.rarely-destructive",
    source=f"{PAPER}, §4.1",
    rule="share of (task, template) that score lower steered than zero-shot ≤ 0.05",
    published="0 to 0.01",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_steering_rarely_harms(zero_shot_cells: Cells, expect: Expect) -> None:
    """Steering hardly ever makes a template worse."""
    expect(zero_shot_cells.share_harmed).at_most(0.05)


@claim(
    "steering.nears-five-shot",
    source=f"{PAPER}, Tables 10 to 12",
    rule="mean steered accuracy minus mean 5-shot ≥ −0.10",
    published="−0.089 to +0.151",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_vector_nearly_replaces_demonstrations(five_shot_cells: Cells, expect: Expect) -> None:
    """A vector does about as well as five demonstrations."""
    expect(five_shot_cells.mean("iid_mean", minus="five_shot")).at_least(-0.10)


@claim(
    "steering.first-letter-steers",
    source=f"{PAPER}, §4.1",
    rule="mean steered accuracy of first_letter ≥ 0.30; its gain over random vectors > 0, one-sided p < 0.05",
    published="0.36 to 0.78",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_first_letter_steers(random_vector_cells: Cells, expect: Expect) -> None:
    """Naming a word's first letter can be steered, beyond what echoing the word earns any vector."""
    expect(random_vector_cells.lowest("iid_mean", "first_letter")).at_least(0.30)
    if gain := random_vector_cells.against_random("first_letter"):
        expect(gain, "gain over random vectors").above(0).p_below(0.05)


@claim(
    "steering.morphology-strong",
    source=f"{PAPER}, §4.1",
    rule="lower mean steered accuracy of past_tense and plural ≥ 0.75",
    published="0.82 to 0.98",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_morphology_steers_well(steered_cells: Cells, expect: Expect) -> None:
    """Past tenses and plurals steer very well."""
    expect(steered_cells.lowest("iid_mean", "past_tense", "plural")).at_least(0.75)


@claim(
    "steering.negative-controls-weak",
    source=f"{PAPER}, Tables 10 to 12",
    rule="higher mean steered accuracy of reverse_word and sentiment_flip ≤ 0.45",
    published="0.05 to 0.39",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_hard_tasks_steer_poorly(steered_cells: Cells, expect: Expect) -> None:
    """Reversing a word and flipping a sentence steer poorly."""
    expect(steered_cells.highest("iid_mean", "reverse_word", "sentiment_flip")).at_most(0.45)


@claim(
    "steering.tracks-zero-shot",
    source=f"{PAPER}, §4.1",
    rule="r(zero-shot, mean steered accuracy) over tasks ≥ 0.6",
    published="0.73 to 0.87",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_steering_follows_competence(zero_shot_and_random_cells: Cells, expect: Expect) -> None:
    """Steering works best on the tasks that the model can already do."""
    if isinstance(random := zero_shot_and_random_cells.random_against_zero_shot, Estimate):
        expect.note(f"With random vectors in place of the real ones, r is {random.value:.2f}.")
    expect(zero_shot_and_random_cells.against_steering("zero_shot")).at_least(0.6)


@claim(
    "steering.instruct-helps",
    source=f"{PAPER}, Table 22",
    rule="mean steered accuracy, tuned minus base, > 0",
    published="+0.07 to +0.21",
    scope="pair",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_tuning_helps_steering(steered_cells: Cells, base_steered_cells: Cells, expect: Expect) -> None:
    """The tuned model steers better than its base."""
    expect(steered_cells.gain_over(base_steered_cells)).above(0)
