"""Does a vector work on other templates, and does its geometry say so?"""

from claims.steering import PAPER
from claims.steering.gates import VECTORS_STEER
from claims.steering.tolerances import ALL_TASKS, ONE_TASK
from fixtures.steering.cells import Cells
from fixtures.steering.geometry import Geometry
from fixtures.steering.transfer import Transfer
from mechkit import Expect, claim


@claim(
    "steering.transfer-gap-small",
    source=f"{PAPER}, Table 15",
    rule="mean OOD minus IID over gated tasks ≥ −0.10",
    published="−0.058 to −0.019",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_vectors_transfer(transfer: Transfer, expect: Expect) -> None:
    """A vector loses little on another template's prompts (OOD) against its own template's (IID)."""
    expect(transfer.gap).at_least(-0.10)


@claim(
    "steering.transfer-source-quality",
    source=f"{PAPER}, Table 15",
    rule="r(source IID, OOD) over the directed pairs of all tasks ≥ 0.7",
    published="0.80 to 0.93",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_good_vectors_transfer_well(transfer: Transfer, expect: Expect) -> None:
    """A vector that steers its own template well (IID) steers the others well (OOD)."""
    expect(transfer.source_quality).at_least(0.7)


@claim(
    "steering.transfer-style-invariant",
    source=f"{PAPER}, Table 14",
    rule="within minus across style: size ≤ 0.05",
    published="−0.031 to 0.000; p ≥ 0.40",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_style_does_not_matter(transfer: Transfer, expect: Expect) -> None:
    """Transfer is as good across styles of template as within one."""
    expect(transfer.style_difference).between(-0.05, 0.05)


@claim(
    "steering.cosine-uninformative",
    source=f"{PAPER}, §4.3",
    rule="pooled r(cosine, transfer): size ≤ 0.25",
    published="−0.199 to +0.126",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_cosine_does_not_predict_transfer(geometry: Geometry, expect: Expect) -> None:
    """The cosine of two vectors says little about transfer between them."""
    expect(geometry.cosine_r).between(-0.25, 0.25)


@claim(
    "steering.cosine-adds-little",
    source=f"{PAPER}, Table 4",
    rule="ΔR² beyond task identity ≤ 0.02",
    published="≤ 0.011",
    scope="each",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_cosine_adds_nothing_to_the_task(geometry: Geometry, expect: Expect) -> None:
    """Once the task is known, the cosine explains next to nothing."""
    expect(geometry.cosine_added_r2).at_most(0.02)


@claim(
    "steering.cosine-uninformative-within-tasks",
    source=f"{PAPER}, §4.3 and Tables 16 to 18",
    rule="mean over tasks of each task's own r(cosine, transfer): size ≤ 0.20",
    published="−0.018 to +0.139",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_cosine_predicts_little_within_tasks(geometry: Geometry, expect: Expect) -> None:
    """Within one task, too, the cosine of two vectors says little about transfer between them."""
    expect(geometry.cosine_r_within_tasks).between(-0.20, 0.20)


@claim(
    "steering.task-explains-transfer",
    source=f"{PAPER}, Table 4",
    rule="R² of task identity ≥ 0.3",
    published="0.40 to 0.59",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_task_explains_transfer(geometry: Geometry, expect: Expect) -> None:
    """The task alone explains much of how well vectors transfer."""
    expect(geometry.task_r2).at_least(0.3)


@claim(
    "steering.dissociation-common",
    source=f"{PAPER}, Table 19",
    rule="share of pairs with a cosine above 0.80 that transfer below 0.40 is ≥ 0.25",
    published="0.35 to 0.78",
    scope="each",
    gates=[VECTORS_STEER],
    revision=3,
)
def test_alike_vectors_often_fail(geometry: Geometry, expect: Expect) -> None:
    """Vectors that look alike often fail to transfer."""
    if (overall := geometry.failure_rate) is not None:
        expect.note(f"Of all pairs, alike or not, {overall:.0%} fail to transfer.")
    expect(geometry.dissociation_rate, null=None).at_least(0.25)


@claim(
    "steering.pc1-uninformative",
    source=f"{PAPER}, Appendix H",
    rule="r(variance share of PC1, mean steered accuracy) over tasks ≤ 0.25",
    published="Appendix H",
    scope="each",
    tolerance=ONE_TASK,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_shared_axis_does_not_predict_steering(pc1_cells: Cells, expect: Expect) -> None:
    """A task whose templates' vectors share an axis does not steer better for it."""
    expect(pc1_cells.pc1_against_steering).at_most(0.25)


@claim(
    "steering.norm-uninformative",
    source=f"{PAPER}, Table 21",
    rule="r(vector norm, transfer): size ≤ 0.2",
    published="−0.089 to +0.132",
    scope="each",
    tolerance=ALL_TASKS,
    gates=[VECTORS_STEER],
    revision=3,
)
def test_norm_does_not_predict_transfer(geometry: Geometry, expect: Expect) -> None:
    """A vector's length says little about its transfer."""
    expect(geometry.norm_r).between(-0.2, 0.2)
