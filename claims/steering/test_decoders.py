"""Can what steers be read? A cell is a checkpoint and a task; SAND is steerable and not decodable."""

from claims.steering import PAPER
from claims.steering.gates import LENS_READS, VECTORS_STEER
from claims.steering.tolerances import ALL_TASKS, BEST_TEMPLATE, ONE_TASK
from fixtures.steering.cells import Cells
from fixtures.steering.dialect import Dialects
from fixtures.steering.tuned import TunedLens
from fixtures.steering.vocabulary import StrongVectors, Vocabulary
from mechkit import Expect, claim


def _note_the_control(cells: Cells, expect: Expect) -> None:
    if count := cells.no_better_than_random:
        expect.note(f"Counted as not steerable, as they are not shown to beat random vectors: {count} cells.")


@claim(
    "steering.some-cell-unread",
    source=f"{PAPER}, §5.1 and Table 6",
    rule="in some cell that beats random vectors (Holm's test over cells, at 0.05), the best top-10 of "
    "either lens, spaced or bare, ≤ 0.10; in the printed figures, a count of such cells ≥ 1",
    published="13 of 72 cells",
    scope="all",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER, LENS_READS],
    revision=3,
)
def test_one_cell_steers_and_no_lens_reads_it(
    whole_pool: None, either_lens_cells: Cells, expect: Expect
) -> None:
    """Some task steers, and neither the logit lens nor the tuned lens reads its answer."""
    if either_lens_cells.is_printed:
        expect.note("The paper's count has no random control, and tries one spelling.", in_standing=True)
        expect(either_lens_cells.printed_unread, "cells").at_least(1)
        return
    cell = either_lens_cells.least_read
    expect.note(f"Of the cells that may steer, the one that comes nearest is {cell.name}.", in_standing=True)
    expect(cell.reading, "lens top-10").at_most(float(either_lens_cells.choices.threshold))
    # Another checkpoint may have another such cell, whose smaller gain is no loss.
    expect(cell.gain, "gain over random vectors", null=None).p_below(cell.level)


@claim(
    "steering.sand-exists",
    source=f"{PAPER}, Table 5",
    rule="SAND share of cells (a task on a checkpoint) ≥ 0.05",
    published="10 of 72",
    scope="all",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_some_cells_steer_unread(whole_pool: None, lens_cells: Cells, expect: Expect) -> None:
    """Some tasks are steerable and not decodable (SAND): the logit lens never reads their answer."""
    expect.note(f"The 2×2 matrix: {lens_cells.matrix_in_words}.")
    _note_the_control(lens_cells, expect)
    expect(lens_cells.share_of("steerable only")).at_least(0.05)


@claim(
    "steering.largest-gap",
    source=f"{PAPER}, §5.1",
    rule="largest lead of the best template's steered accuracy over the lens, in a steerable cell, ≥ 0.5",
    published="0.91; 0.919 from Table 29",
    scope="all",
    tolerance=BEST_TEMPLATE,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_steering_can_far_exceed_the_lens(whole_pool: None, lens_cells: Cells, expect: Expect) -> None:
    """In some cell, steering far exceeds what the lens reads."""
    expect(lens_cells.largest_steered_gap).at_least(0.5)


@claim(
    "steering.sand-converse-rare",
    source=f"{PAPER}, Table 5",
    rule="decodable-not-steerable share of cells ≤ 0.10",
    published="3 of 72",
    scope="all",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_the_converse_is_rare(whole_pool: None, lens_cells: Cells, expect: Expect) -> None:
    """Few tasks can be read and not steered."""
    _note_the_control(lens_cells, expect)
    expect(lens_cells.share_of("decodable only")).at_most(0.10)


@claim(
    "steering.steering-meets-lens",
    source=f"{PAPER}, §5.1",
    rule="cells where the lens beats the best template's steered accuracy = 0",
    published="stated 0; Table 29 has 12",
    scope="all",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_the_lens_never_beats_steering(whole_pool: None, lens_cells: Cells, expect: Expect) -> None:
    """In no cell does the lens read more than steering achieves."""
    wins = lens_cells.lens_wins(without="sentiment_flip").value
    others = sum(row["task"] != "sentiment_flip" for row in lens_cells.rows)
    expect.note(f"Without sentiment_flip, the lens beats steering in {wins} of {others} cells.")
    expect(lens_cells.lens_wins()).equals(0)


@claim(
    "steering.early-steer-late-read",
    source=f"{PAPER}, Appendix O",
    rule="median of (first decodable − best steering layer) / layer count ≥ 0.25",
    published="12 layers: 0.29 to 0.375",
    scope="all",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_steering_comes_before_reading(whole_pool: None, lens_cells: Cells, expect: Expect) -> None:
    """A vector works best long before the lens first reads the answer."""
    expect(lens_cells.read_after_steer).at_least(0.25)


@claim(
    "steering.sand-persists-tuned-lens",
    source=f"{PAPER}, Table 6",
    rule="share of SAND cells (by first tokens) still undecodable under the tuned lens ≥ 0.90",
    published="13 of 14",
    scope="all",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_gaps_persist_under_the_tuned_lens(
    whole_pool: None, lens_and_tuned_cells: Cells, expect: Expect
) -> None:
    """Where a task steers and the logit lens cannot read it (SAND), the tuned lens cannot either."""
    expect(lens_and_tuned_cells.sand_persisting, null=None).at_least(0.90)


@claim(
    "steering.tuned-lens-no-gain",
    source=f"{PAPER}, Table 24",
    rule="mean tuned minus logit lens top-10 ≤ 0.01",
    published="−0.009 to 0.000",
    scope="each",
    gates=[LENS_READS],
    revision=3,
)
def test_tuned_lens_reads_no_more(tuned_lens: TunedLens, expect: Expect) -> None:
    """On average the tuned lens reads no more than the logit lens."""
    expect(tuned_lens.gain).at_most(0.01)


@claim(
    "steering.dialect-grows-with-depth",
    source=f"{PAPER}, Table 26",
    rule="r(depth, MSE reduction) ≥ 0.5",
    published="0.61 to 0.91",
    scope="each",
    gates=[LENS_READS],
    revision=3,
)
def test_later_layers_need_more_correction(tuned_lens: TunedLens, expect: Expect) -> None:
    """The tuned lens corrects later layers more."""
    expect(tuned_lens.dialect_against_depth).at_least(0.5)


@claim(
    "steering.dialect-hurts-readability",
    source=f"{PAPER}, §5.3",
    rule="r(MSE reduction, change in top-10) < 0, p < 0.05",
    published="−0.478",
    scope="all",
    tolerance=ONE_TASK,
    gates=[LENS_READS],
    revision=3,
)
def test_correction_costs_readability(whole_pool: None, dialects: Dialects, expect: Expect) -> None:
    """The more a layer is corrected, the worse its answer reads."""
    expect(dialects.correction_against_readability).below(0).p_below(0.05)


@claim(
    "steering.vocabulary-incoherent",
    source=f"{PAPER}, Table 25",
    rule="share of a vector's top 50 tokens that begin one of the task's answers ≤ 0.10",
    published="≤ 0.053",
    scope="each",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_vectors_do_not_point_at_answers(vocabulary: Vocabulary, expect: Expect) -> None:
    """Read through either lens, a vector does not point at the task's answers."""
    expect(vocabulary.coherence_by_task).at_most(0.10)


@claim(
    "steering.strong-vectors-incoherent",
    source=f"{PAPER}, §5.1",
    rule="of vectors that steer above 0.90, share of the top 50 tokens that begin an answer ≤ 0.10",
    published="0.003 to 0.035",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_strong_vectors_do_not_point_at_answers(strong_vectors: StrongVectors, expect: Expect) -> None:
    """Even a vector that steers almost perfectly does not point at the task's answers."""
    expect(strong_vectors.strong_coherence).at_most(0.10)


@claim(
    "steering.probe-splits-sand",
    source=f"{PAPER}, Table 7",
    rule="of SAND cells on which the MLP probe could succeed, the share that it reads is in 0.2 to 0.8",
    published="5 of 10",
    scope="all",
    gates=[VECTORS_STEER, LENS_READS],
    revision=3,
)
def test_probe_reads_some_sand_cells(whole_pool: None, lens_and_probe_cells: Cells, expect: Expect) -> None:
    """A nonlinear probe reads some, and not all, of the steerable and not decodable (SAND) cells."""
    expect(lens_and_probe_cells.sand_closed_by_probe).between(0.2, 0.8)


@claim(
    "steering.probe-control-vetoes-color",
    source=f"{PAPER}, §5.4",
    rule="object_color selectivity < 0.05 with real top-10 ≥ 0.10",
    published="−0.10 to −0.05",
    scope="each",
    tolerance=ONE_TASK,
    gates=[LENS_READS],
    revision=3,
)
def test_control_vetoes_colours(probed_cells: Cells, expect: Expect) -> None:
    """The probe seems to read colours, but does as well on shuffled answers."""
    selectivity, real = probed_cells.probed("object_color")
    expect(selectivity).below(0.05)
    expect(real, "real top-10", null=None).at_least(0.10)


@claim(
    "steering.probe-reads-hypernym",
    source=f"{PAPER}, Table 29",
    rule="hypernym selectivity ≥ 0.05 with real top-10 ≥ 0.10",
    published="+0.26 to +0.77",
    scope="each",
    tolerance=ONE_TASK,
    gates=[LENS_READS],
    revision=3,
)
def test_probe_reads_categories(probed_cells: Cells, expect: Expect) -> None:
    """The probe reads a word's category, beyond its control."""
    selectivity, real = probed_cells.probed("hypernym")
    expect(selectivity).at_least(0.05)
    expect(real, "real top-10").at_least(0.10)
