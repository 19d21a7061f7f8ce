"""Controls for the steering claims."""

from claims.steering.gates import LENS_READS
from claims.steering.tolerances import ALL_TASKS, ONE_TASK
from fixtures.steering.cells import Cells
from mechkit import Expect, claim


@claim(
    "controls.steering-beats-random",
    rule="mean steered accuracy minus that of norm-matched random vectors, given the same sweep, ≥ 0.05",
    scope="each",
    tolerance=ALL_TASKS,
    revision=3,
)
def test_vectors_beat_noise(random_vector_cells: Cells, expect: Expect) -> None:
    """A function vector beats a random one that gets the same search."""
    expect(random_vector_cells.gain_over_random).at_least(0.05)


@claim(
    "controls.steering-beats-wrong-task",
    rule="mean steered accuracy minus that of another task's norm-matched vector, swept alike, ≥ 0.05",
    scope="each",
    tolerance=ALL_TASKS,
    revision=3,
)
def test_vectors_are_task_specific(wrong_task_cells: Cells, expect: Expect) -> None:
    """A task's own vector beats another task's."""
    expect(wrong_task_cells.mean("iid_mean", minus="wrong_task_mean")).at_least(0.05)


@claim(
    "controls.steering-survives-held-out",
    rule="gain over zero-shot ≥ 0.05, with layer and α chosen on other inputs",
    scope="each",
    tolerance=ALL_TASKS,
    revision=3,
)
def test_gain_is_not_selection(held_out_cells: Cells, expect: Expect) -> None:
    """The gain remains on inputs that did not choose the layer and strength."""
    expect(held_out_cells.mean("held_out_gain")).at_least(0.05)


@claim(
    "controls.lens-reads",
    rule="largest excess of a task's lens top-10 over shuffled answers > 0.10, with p < 0.05 after "
    "allowing for every task, template and layer",
    scope="each",
    tolerance=ONE_TASK,
    revision=3,
)
def test_lens_beats_chance(lens_chance_cells: Cells, expect: Expect) -> None:
    """The logit lens reads some task's answers better than a guess that ignores the input."""
    expect(lens_chance_cells.lens_beyond_chance).above(0.10).p_below(0.05)


@claim(
    "controls.probe-positive-control",
    rule="of the lens's decodable cells on which the MLP probe could succeed, the share it decodes ≥ 0.5",
    scope="each",
    gates=[LENS_READS],
    revision=3,
)
def test_probe_reads_what_the_lens_reads(decoder_cells: Cells, expect: Expect) -> None:
    """The MLP probe can read what is known to be there."""
    expect(decoder_cells.decodable_also_by_probe).at_least(0.5)
