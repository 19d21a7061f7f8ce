"""The guard for other weights, on rows that the real bootstrap and rules have made."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mechkit import Estimate, bootstrap_mean
from mechkit.report.text import answer, comparison, terminal
from mechkit.verdicts.difference import difference
from mechkit.verdicts.guard.guard import Guard, GuardSettings
from mechkit.verdicts.records import Result, SubjectInfo, Unmet
from mechkit.verdicts.row import filled
from mechkit.verdicts.rule import Evidence, Expect
from tests.report.reports import report

RNG = np.random.default_rng(0)
UNITS, JITTER = (x - x.mean() for x in RNG.normal(size=(2, 40)))
"""A standard error of about 0.15."""


def around(value, jitter=0.05, **more):
    return bootstrap_mean(value + UNITS + jitter * JITTER, **more)


def judged(body, claim="a.b", subject="model", **fields):
    evidence = Evidence(stops_at="a clear miss")
    try:
        body(Expect(evidence))
    except AssertionError as error:
        ended = "fails", str(error)
    else:
        ended = "holds", None
    return filled(Result(id=claim, subject=subject, verdict="error", **fields), evidence, *ended)


def one(estimate, rule="above", *bounds, null=0, **fields):
    return judged(lambda expect: getattr(expect(estimate, null=null), rule)(*bounds or [0]), **fields)


def compared(old, new, **settings):
    new = report(*new if isinstance(new, list) else [new], weights="other")
    old = report(*old if isinstance(old, list) else [old])
    new.run.comparison = Guard(old, new.run, "old.json", GuardSettings(**settings)).compare(new.claims)
    return new


def kinds(*rows, **settings):
    return [
        (comparison.kind(change), change.red) for change in compared(*rows, **settings).run.comparison.changes
    ]


LOSS, GAIN, NOISE = ("loss", True), ("gain", False), ("within noise", False)
BROKE, TURNED = ("verdict", True), ("verdict", False)


@pytest.mark.parametrize(
    ("old", "new", "rule", "null", "expected"),
    [
        (2.35, 1.05, ["above"], 0, [LOSS]),
        (1, 0.75, ["above"], 0, [LOSS]),  # The two intervals overlap widely.
        (1, 0.85, ["above"], 0, []),
        (1, 1.3, ["above"], 0, [GAIN]),
        (-2, -1, ["below"], 0, [LOSS]),
        (-2, -3, ["below"], 0, [GAIN]),
        (10, 9, ["at_least", 8.5], 8, [LOSS]),
        (2, 5, ["below", 10], 10, [LOSS]),
        (3.01, 2.94, ["between", 3, 4], 0, [NOISE]),
        (3.2, 2.6, ["between", 3, 4], 0, [BROKE]),
        (3.5, 6, ["between", 3, 4], 0, [TURNED]),
        (-3.5, -6, ["between", -4, -3], 0, [TURNED]),
        (1.4, 0.95, ["at_least", 1], 0, [BROKE]),  # Marginal, but a loss.
        (0.5, 0.1, ["at_most", 1], 0, [("value", False)]),
        (0.5, 1.1, ["at_most", 1], 0, [NOISE]),
        (0.5, 2, ["at_most", 1], 0, [BROKE]),
        (0.5, 2, ["between", -1, 1], 0, [BROKE]),
        (25, 15, ["between", 10, 30], None, [("value", False)]),
        (25, 40, ["between", 10, 30], None, [BROKE]),
        (-1, -3, ["above"], 0, [("value", False)]),
        (-1, 2, ["above"], 0, [TURNED]),
        (-0.01, 0.01, ["above"], 0, [NOISE]),
    ],
)
def test_the_table_of_the_manual(old, new, rule, null, expected):
    assert kinds(one(around(old, 0), *rule, null=null), one(around(new), *rule, null=null)) == expected


@given(st.integers(0, 99), st.integers(4, 60), st.floats(1e-4, 1e4))
def test_the_paired_interval_is_students_on_the_differences(seed, n, scale):
    old, change = scale * np.random.default_rng(seed).normal(size=(2, n))
    found = difference(*(one(bootstrap_mean(x)).checks[0] for x in (old, old + change / 3)))
    low, high = stats.ttest_rel(old + change / 3, old).confidence_interval()
    assert (found.freedom, found.interval) == (n - 1, pytest.approx((low, high), abs=0.07 * (high - low)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"estimate": Estimate(1, around(1).interval, 40)}, {}),
        ({"estimate": around(1, seed=7)}, {}),
        ({"estimate": bootstrap_mean(1 + np.append(UNITS, 0))}, {}),
        ({"estimate": around(1), "code": "before"}, {"code": "after"}),
    ],
    ids=["no replicates", "another seed", "other units", "another source"],
)
def test_without_a_pair_only_a_larger_loss_is_found_and_that_is_said(old, new):
    assert kinds(one(**old), one(around(0.7), **new)) == []
    found = compared(one(**old), one(around(0.2), **new))
    assert (found.run.comparison.changes[0].paired, "unpaired" in answer.paragraph(found)) == (
        False,
        True,
    )


def test_damaged_replicates_only_unpair():
    old = one(around(3))
    old.checks[0].replicates.deviations = "not base64"
    (change,) = compared(old, one(around(1))).run.comparison.changes
    assert (change.red, change.paired) == (True, False)


def test_an_edited_source_is_named_though_nothing_moved():
    found = compared(one(1, code="before"), one(1, code="after")).run.comparison
    assert (found.changes, "source of the claim a.b" in found.differences[-1]) == ([], True)


def test_a_plain_number_is_exact():
    assert [kinds(one(5), one(new)) for new in (4.5, 3)] == [[], [LOSS]]


def test_a_later_check_is_compared_behind_a_marginal_miss():
    def both(first, second):
        return judged(
            lambda expect: (expect(around(first)).above(3), expect(around(second), "next").above(0))
        )

    assert kinds(both(3.01, 2), both(2.99, 2)) == [NOISE]
    (change,) = compared(both(3.01, 2), both(2.99, 1)).run.comparison.changes
    assert (change.red, change.quantity, change.lost) == (True, "next", pytest.approx(0.5))


def test_an_assert_that_fails_is_red_whatever_the_values():
    def body(expect):
        expect(around(3.01)).above(3)
        raise AssertionError("no head was found")

    found = compared(one(around(3.01), "above", 3), judged(body))
    assert "no head was found" in answer.paragraph(found)


@pytest.mark.parametrize(("value", "p", "red"), [(0.95, 0.06, False), (0.1, 0.6, True)])
def test_a_quantity_that_only_its_p_value_checks_is_guarded_too(value, p, red):
    def tested(value, p):
        found = around(value)
        return one(Estimate(found.value, found.interval, 40, p, replicates=found.replicates), "p_below", 0.05)

    assert compared(tested(1, 0.04), tested(value, p)).run.comparison.red == red


def test_the_share_that_may_be_lost_is_a_setting():
    old, new = one(around(2, 0)), one(around(1.7))
    assert kinds(old, new, max_loss={"*": 0.1}) == [LOSS]
    assert kinds(old, new, max_loss={"*": 0.1, "a.*": 0.3}) == []


def test_a_descriptive_claim_is_red_only_for_the_same_weights():
    old, new = one(around(2), descriptive=True), one(around(-2), descriptive=True)
    assert (kinds(old, new), kinds(old, new, kind="values")) == ([TURNED], [BROKE])


@pytest.mark.parametrize("kind", ["values", "verdicts"])
@pytest.mark.parametrize("value", [1, 0.9, 0.3])
def test_a_changed_bound_is_listed_with_both_rules(value, kind):
    found = compared(one(1, "above", 0.8), one(value, "above", 0.2), kind=kind).run.comparison
    assert "its rule was > 0.8, and is now > 0.2" in comparison.details(*found.changes)


@pytest.mark.parametrize(("gate", "red"), [(2.95, False), (1, True)])
def test_a_row_behind_a_shut_gate_is_as_red_as_the_gate(gate, red):
    old = [one(around(3.05), "above", 3, claim="a.gate"), one(around(2), gates=["a.gate"])]
    shut = old[1].model_copy(update={"verdict": "n/a", "unmet": [Unmet(gate="a.gate", subject="model")]})
    found = kinds(old, [shut, one(around(gate), "above", 3, claim="a.gate")])
    assert [is_red for _, is_red in found] == [red, red]


def test_a_revised_gate_revises_the_rows_that_it_opens():
    behind = one(around(2), gates=["a.gate"])
    shut = behind.model_copy(update={"verdict": "n/a", "unmet": [Unmet(gate="a.gate", subject="model")]})
    old, new = [one(-1, claim="a.gate"), shut], [one(1, claim="a.gate", revision=2), behind]
    assert kinds(old, new, kind="values") == [("revised", False)] * 2


def series(**runs):
    rows, subjects = [one(around(2), subject="start")], [SubjectInfo(name="start", weights="start")]
    for run, values in runs.items():
        for step, value in enumerate(values, 1):
            subjects.append(SubjectInfo(name=f"{run}-{step}", weights=f"{run}{step}", series=run))
            rows.append(one(around(value), subject=subjects[-1].name, statement="It copies."))
    found = report(*rows, subjects=subjects, against="start")
    found.run.comparison = Guard(None, found.run, "start").compare(found.claims)
    return found


@pytest.mark.parametrize(
    ("runs", "start"),
    [
        (
            {"a": [2, 1.9, 0.5, 0.4]},
            "RED: a.b (It copies) broke between a-2 and a-3: 1.900 → 0.500, a change of -1.4",
        ),
        ({"a": [1.8, 1.65, 1.5]}, "RED: a.b (It copies) broke between start and a-3: 2"),
        ({"a": [4, 2]}, "RED: a.b (It copies) broke between a-1 and a-2: 4"),
        (
            {"a": [3, 4], "b": [2, 2]},
            "No regression against start: nothing broke, with 1 claim guarded. It could have missed",
        ),
    ],
    ids=["a break", "a slow slide", "a rise and a fall", "two runs"],
)
def test_a_series_is_held_against_its_start_and_step_by_step(runs, start):
    assert answer.paragraph(series(**runs)).startswith(start)


def test_a_green_answer_names_the_largest_clear_loss():
    told = answer.paragraph(series(a=[1.9, 1.7]))
    assert "The largest clear loss, too small to count, is 15% of the effect of a.b: 2 → 1.700." in told
    assert "clear loss" not in answer.paragraph(series(a=[2, 2.3]))


def test_the_terminal_gives_a_long_series_one_line_for_a_claim():
    _, line = terminal.render_comparison(series(a=[1] * 9).run.comparison, 300).splitlines()
    assert line.endswith("and 5 others")


def test_the_largest_loss_is_told_first():
    old, new = ([one(around(x), claim=f"a.{n}") for n, x in enumerate(xs)] for xs in ([9, 2, 4], [6, 0.6, 2]))
    assert re.findall(r"a\.\d", answer.paragraph(compared(old, new))) == ["a.1", "a.2", "a.0"]


def test_green_names_the_claim_whose_loss_it_could_most_easily_have_missed():
    old = [one(around(5), claim=f"a.{n}") for n in range(2)] + [one(around(0.6, 0), claim="a.weak")]
    line = answer.paragraph(compared(old, [*old[:2], one(around(0.6, 1), claim="a.weak")]))
    assert "3 claims guarded. It could have missed a loss of 20% of an effect, and at worst of " in line
    assert "% (a.weak)." in line


def test_a_label_that_names_what_the_checkpoint_found_still_pairs():
    old, new = (judged(lambda e, x=x, n=n: e(around(x), f"layer {n}").above(0)) for x, n in ((3, 8), (2, 7)))
    assert kinds(old, new) == [LOSS]


def test_an_effect_that_is_no_longer_checked_is_red_unless_the_claim_was_edited():
    def heads(count, code):
        return judged(
            lambda expect: [expect(around(2), f"head {n}").above(0) for n in range(count)], code=code
        )

    assert kinds(heads(2, "same"), heads(1, "same")) == [("value", True)]
    assert kinds(heads(2, "same"), heads(1, "edited")) == [("rule", False)]


@pytest.mark.parametrize("ended", ["error", "fails", "n/a"])
def test_what_ends_a_claim_after_an_excused_miss_is_red_and_leaves_its_verdict(ended):
    evidence = Evidence(stops_at="nothing")
    Expect(evidence)(around(2.99)).above(3)
    new = filled(Result(id="a.b", subject="model", verdict="error"), evidence, ended, "out of memory")
    assert (new.verdict, new.marginal) == ("fails", True)
    assert "out of memory" in answer.paragraph(compared(one(around(3.01), "above", 3), new))


def test_a_loss_behind_a_gate_that_shut_by_noise_is_red():
    old = [one(around(3.05), "above", 3, claim="a.gate"), one(around(5), gates=["a.gate"])]
    shut = one(around(1), gates=["a.gate"], unmet=[Unmet(gate="a.gate", subject="model")])
    shut.verdict = "n/a"
    assert kinds(old, [shut, one(around(2.95), "above", 3, claim="a.gate")]) == [BROKE, NOISE]


@pytest.mark.parametrize(
    ("test", "expected"), [(lambda e: e.interval[1] < 0, [LOSS]), (lambda e: e.value > -5, [])]
)
def test_a_rule_of_ones_own_states_an_effect_if_the_null_misses_it(test, expected):
    found = kinds(*(one(around(x), "meets", "its own rule", test) for x in (-3, -1)))
    assert [each for each in found if each[1]] == expected


@pytest.mark.parametrize("checks", [True, False])
def test_the_rows_own_value_is_compared(checks):
    old = one(Estimate(12.18, (9.5, 14.8)))
    old.checks *= checks
    assert kinds(old, old.model_copy(update={"value": 0.05, "interval": (0.03, 0.07)})) == [LOSS]
