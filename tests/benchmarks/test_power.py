import dataclasses
import importlib

import pytest

from benchmarks.power.__main__ import PAPERS, Power, faults, main, powers, table
from benchmarks.power.judging import bundled_claims, standings_on
from fixtures.greater_than.steps import Comparison
from fixtures.printed import printed
from mechkit import NotApplicable, bootstrap_mean
from mechkit.verdicts.records import ThesisResult
from mechkit.verdicts.thesis import theses_about


def years(gain, spread=0.05):
    def draw(profile, rng):
        def near(value):
            return bootstrap_mean(rng.normal(value, spread, 40).tolist())

        found = {"years_comparison": printed(Comparison, {"gain": near(gain), "difference": near(0.9)})}
        return {"audited": found | {"years_circuit": NotApplicable("it names other heads")}}

    return draw


def standings_of(draw):
    found = powers(draw, ["greater-than"], draws=3, seed=0)
    return {(p.thesis.id.partition(".")[2], each.standing) for p in found for each in p.draws}


def test_standings_come_from_the_real_rules_and_gates():
    assert standings_of(years(0.9)) == {("compares", "supported"), ("circuit", "untestable")}
    assert standings_of(years(0.1)) == {("compares", "not supported"), ("circuit", "untestable")}


def test_it_fails_for_a_thesis_that_is_not_supported():
    found = list(powers(years(0.1), ["greater-than"], draws=3, seed=0))
    assert table(found).rows[0] == ["greater-than.compares", "0%", "0%"]
    first, behind_its_gate, *_ = faults(found)
    assert "greater-than.compares is supported in 0% of draws under quick" in first
    assert "mostly not supported" in first
    assert "the gate greater-than.solves-task fails" in behind_its_gate


def test_the_draws_follow_the_seed_and_differ():
    def reasons(seed):
        return [each.reason for each in next(powers(years(0.5, 1), ["greater-than"], 3, seed)).draws]

    assert reasons(1) == reasons(1) != reasons(2)
    assert len(set(reasons(1))) == 3


@pytest.mark.parametrize(
    ("profile", "supported", "notice", "is_fault"),
    [
        ("quick", 8, False, False),
        ("quick", 7, False, True),
        ("quick", 7, True, False),
        ("quick", 8, True, True),
        ("paper", 7, True, True),
    ],
)
def test_only_quick_may_fall_short_and_must_say_so(profile, supported, notice, is_fault):
    thesis = theses_about(bundled_claims())[0]
    thesis = dataclasses.replace(thesis, too_small=((profile, "it is small"),) * notice)
    standings = ["supported"] * supported + ["inconclusive"] * (10 - supported)
    draws = [ThesisResult(id=thesis.id, subject="audited", standing=each) for each in standings]
    assert bool(list(faults([Power(thesis, profile, draws)]))) == is_fault


def test_a_record_that_was_not_drawn_is_named():
    bundled_claims()
    with pytest.raises(LookupError, match="years_comparison"):
        standings_on({}, theses_about(["greater-than.solves-task"]), "quick")


@pytest.mark.parametrize("paper", PAPERS)
def test_each_paper_draws_what_its_theses_need(paper, capsys):
    main([paper, "--draws=1"])
    groups = getattr(importlib.import_module(f"benchmarks.power.{paper}"), "GROUPS", [paper])
    printed_table = capsys.readouterr().out
    own = [each.id for each in theses_about(bundled_claims()) if each.id.partition(".")[0] in groups]
    assert own
    assert all(f"| {id} " in printed_table for id in own)


@pytest.mark.parametrize("arguments", [["framming"], ["--draws=0"], ["--seed=-1"]])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
