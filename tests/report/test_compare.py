import pytest

from mechkit.report.compare import Guard
from mechkit.report.schema import Check, SubjectInfo
from tests.report.reports import report, row

NOT_APPLICABLE, ERROR = row(value=None, verdict="n/a"), row(value=None, verdict="error")


def compare(old, new, kind=None, tolerances=None):
    return Guard(old, new.run, "baseline.json", kind, tolerances).compare(new.claims)


def kinds(comparison):
    return [(change.kind, change.red) for change in comparison.changes]


@pytest.mark.parametrize(
    ("old", "new", "kind", "red_under"),
    [
        (row(value=1), row(value=2), "value", {"values"}),
        (row(value=1), row(value=-1), "verdict", {"values", "verdicts"}),
        (row(value=1), NOT_APPLICABLE, "verdict", {"values", "verdicts"}),
        (row(value=-1), row(value=1), "verdict", {"values"}),
        (row(value=-1), ERROR, "error", {"values", "verdicts"}),
        (row(value=0.0005), row(value=-0.0005), "marginal", set()),
        (row(value=1), row(value=1, verdict="fails"), "verdict", {"values", "verdicts"}),
    ],
)
@pytest.mark.parametrize("guard", ["values", "verdicts"])
def test_what_each_guard_counts(old, new, kind, red_under, guard):
    assert kinds(compare(report(old), report(new), guard)) == [(kind, guard in red_under)]


def test_a_new_checkpoint_gets_no_allowance_at_a_bound():
    comparison = compare(report(row(value=0.0005)), report(row(value=-0.0005), weights="other"))
    assert (comparison.guard, kinds(comparison)) == ("verdicts", [("verdict", True)])


@pytest.mark.parametrize(
    ("p", "bound", "expected"),
    [(0.0011, 0.001, ("marginal", False)), (0.5, 0.001, ("verdict", True)), (0.0009, -1, ("verdict", True))],
    ids=["noise", "a real move", "a changed rule"],
)
def test_a_second_check_may_cross_its_bound_within_tolerance(p, bound, expected):
    def with_p(p, bound):
        result = row(verdict="holds" if p < bound else "fails")
        result.checks.append(Check(label="p", value=p, rule="<", holds=p < bound, bounds=[bound]))
        return report(result)

    assert kinds(compare(with_p(0.0009, 0.001), with_p(p, bound))) == [expected]


@pytest.mark.parametrize(
    ("run", "own", "tolerances", "expected"),
    [
        ({}, None, {}, 0.1),
        ({"dtype": "bfloat16"}, None, {}, 1),
        ({}, 3, {}, 3),
        ({}, 3, {"a.*": 2, "*": 5}, 2),
        ({}, None, {"a.*": 2, "a.b": 0}, 0),
    ],
)
def test_the_most_specific_tolerance_applies(run, own, tolerances, expected):
    new = report(row(value=100, tolerance=own), **run)
    (change,) = compare(report(row(value=10)), new, tolerances=tolerances).changes
    assert change.tolerance == pytest.approx(expected)


def test_subjects_match_by_name_and_else_by_role():
    old = report(
        row(subject="pt", role="base", value=1), row(subject="a", value=2), row(subject="b", value=3)
    )
    new = report(row(subject="x", role="base", value=1), row(subject="a", value=2), row(subject="y", value=3))
    assert compare(old, new).changes == []


def test_a_checkpoint_left_out_is_mentioned_and_is_missing_from_pools():
    def series(*names):
        pooled = row("a.all", len(names), subject="all", pool=list(names))
        return report(*(row(subject=name) for name in names), pooled)

    comparison = compare(series("early", "late"), series("late"))
    assert (kinds(comparison), comparison.differences) == ([("pool", False)], ["not in this run: early"])


def test_a_forgotten_base_has_vanished():
    subjects = [SubjectInfo(name="pt", role="base"), SubjectInfo(name="model", base="pt")]
    old = report(row(), row(subject="pt", role="base"), subjects=subjects)
    assert kinds(compare(old, report(row()))) == [("vanished", True)]


def test_differences_name_weights_dtype_and_libraries():
    old = report(row(), versions={"torch": "2.11", "numpy": "2"})
    new = report(row(), versions={"torch": "2.12", "numpy": "2"}, dtype="bfloat16", weights="v")
    expected = ["weights of model: w → v", "dtype: float32 → bfloat16", "torch: 2.11 → 2.12"]
    assert compare(old, new).differences == expected
