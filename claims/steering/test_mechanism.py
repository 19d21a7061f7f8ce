"""What does a vector do inside the model? A delta is the lens's top-10 after steering minus before."""

from claims.steering import PAPER
from claims.steering.gates import VECTORS_STEER
from claims.steering.tolerances import ONE_TASK
from fixtures.steering.cells import Cells
from mechkit import Expect, claim


@claim(
    "steering.best-layers-early",
    source=f"{PAPER}, §5.2 and Appendix O",
    rule="mean depth of the best steering layer, over steerable tasks, ≤ 0.25 (the eighth layer of 32)",
    published="stated L2 to L8; Appendix O's means are at depths of 0.36 to 0.51",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_vectors_work_best_early(layer_cells: Cells, expect: Expect) -> None:
    """A vector steers best in the first quarter of the layers."""
    expect(layer_cells.best_depth, null=None).at_most(0.25)


@claim(
    "steering.delta-tracks-steering",
    source=f"{PAPER}, Table 32",
    rule="r(largest rise in lens top-10, mean steered accuracy) over tasks that steer above 0.10 is ≥ 0.4",
    published="0.52 to 0.88",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_steering_shows_in_the_lens(delta_cells: Cells, expect: Expect) -> None:
    """The better a task steers, the more its vector changes what the lens reads."""
    expect(delta_cells.delta_against_steering).at_least(0.4)


@claim(
    "steering.family-mechanism",
    source=f"{PAPER}, §5.5",
    rule="largest rise in lens top-10 on SAND cells ≥ 0.5 for Mistral, ≤ 0.15 for Llama and Gemma",
    published="Mistral tuned 0.906; Llama base at most 0.078",
    scope="each",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_families_steer_differently(family: str, delta_cells: Cells, expect: Expect) -> None:
    """Where a task is steerable and not decodable (SAND), only Mistral's vectors make its answer readable."""
    if family == "mistral":
        expect(delta_cells.largest_sand_delta).at_least(0.5)
    else:
        expect(delta_cells.largest_sand_delta).at_most(0.15)


@claim(
    "steering.patch-recovers-easy",
    source=f"{PAPER}, Table 33",
    rule="mean best-layer recovery of past_tense, plural, first_letter, antonym ≥ 0.6, with a gain over "
    "the unpatched run ≥ 0.05 where there is room for one",
    published="Table 33",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_patching_recovers_easy_tasks(patched_cells: Cells, expect: Expect) -> None:
    """On the easy tasks, patching one layer restores the answer."""
    easy = ["past_tense", "plural", "first_letter", "antonym"]
    expect(patched_cells.mean_recovery(easy)).at_least(0.6)
    if gain := patched_cells.recovery_gain(easy):
        expect(gain, "gain over the unpatched run").at_least(0.05)
    else:
        expect.note("The unpatched runs score as well as the clean ones, so a patch had nothing to restore.")


@claim(
    "steering.patch-fails-hard",
    source=f"{PAPER}, §5.6",
    rule="share of patched reverse_word and sentiment_flip cells with recovery < 0.01 is ≥ 0.5",
    published="5 of 6 models",
    scope="all",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_patching_fails_hard_tasks(whole_pool: None, patched_cells: Cells, expect: Expect) -> None:
    """On the hard tasks, patching restores nothing."""
    expect(patched_cells.share_unrecovered(["reverse_word", "sentiment_flip"]), null=None).at_least(0.5)


@claim(
    "steering.patch-peaks-at-steering",
    source=f"{PAPER}, §5.6 and Appendix O",
    rule="median distance in depth between the peak of recovery and the best steering layer ≤ 0.20",
    published="0.11 to 0.52 from Appendix O's ranges; median 0.17",
    scope="all",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_patching_peaks_where_vectors_steer(
    whole_pool: None, patched_layer_cells: Cells, expect: Expect
) -> None:
    """Patching restores most at about the layer where the vector steers best."""
    expect(patched_layer_cells.patch_peak_distance, null=None).at_most(0.20)
