import pytest

from mechkit import Estimate, Gate, MechkitError, thesis
from mechkit.report import html
from mechkit.report.figures.gallery import Gallery
from mechkit.report.text import markdown, terminal
from mechkit.verdicts.gate import is_met
from mechkit.verdicts.manifest import Manifest
from mechkit.verdicts.phrases import short_names
from mechkit.verdicts.records import Stressed, SubjectInfo
from mechkit.verdicts.row import filled
from mechkit.verdicts.rule import Evidence, Expect, RuleNotMet
from mechkit.verdicts.standing import standings
from mechkit.verdicts.thesis import Thesis
from tests.report.reports import report, row

THESIS = Thesis("a.thesis", "It is so.", ("a.one", "a.two"), (Gate("a.gate"),), ("a.beside",), None)
KINDS = {
    "holds": {},
    "fails": {"value": -1},
    "holds marginally": {"marginal": True, "settled_by": "about 100 triplets"},
    "fails marginally": {"value": -1, "marginal": True, "settled_by": "about 100 triplets"},
    "too small": {"value": None, "verdict": "n/a", "reason": "too few", "settled_by": "ten cells"},
    "absent": {"value": None, "verdict": "n/a", "reason": "there is none"},
    "error": {"value": None, "verdict": "error", "reason": "NaN"},
}


def judged(*rows, scopes=None, **run):
    found = report(*rows, **run)
    scopes = dict.fromkeys(["a.gate", "a.one", "a.two"], "audited") | (scopes or {})
    found.theses = standings(Manifest(theses=[THESIS], scopes=scopes), found.run, found.claims)
    return found


@pytest.mark.parametrize(
    ("gate", "one", "two", "standing", "said"),
    [
        ("holds", "holds", "holds", "supported", "a.one holds: 1 (needs > 0)"),
        ("fails", "holds", "fails", "untestable", "gate a.gate fails: -1"),
        (None, "holds", "holds", "untestable", "needs a.gate"),
        ("holds", "absent", "fails", "not supported", "a.two fails: -1"),
        ("holds", "fails marginally", "fails", "not supported", "a.two fails: -1"),
        ("holds", "holds", "holds marginally", "inconclusive", "About 100 triplets would settle it"),
        ("holds", "absent", "fails marginally", "inconclusive", "About 100 triplets would settle it"),
        ("holds", "holds", "too small", "inconclusive", "Ten cells would settle it"),
        ("holds", "holds marginally", "absent", "untestable", "there is none"),
        ("holds", "holds", None, "untestable", "needs a.two, which this run did not select"),
        ("holds", "holds", "error", "untestable", "is in error"),
    ],
)
def test_the_standing_follows_from_the_verdicts(gate, one, two, standing, said):
    kinds = {"a.gate": gate, "a.one": one, "a.two": two}
    (found,) = judged(*(row(claim, **KINDS[kind]) for claim, kind in kinds.items() if kind)).theses
    assert (found.standing, found.subject, found.claims) == (standing, "model", ["a.one", "a.two"])
    assert said in found.reason


def test_a_claim_about_the_base_counts_for_its_tuned_model_which_is_told_to_give_one():
    subjects = [SubjectInfo(name="pt", role="base"), SubjectInfo(name="model", base="pt")]
    rows, scopes = [row("a.gate"), row("a.one")], {"a.two": "base"}
    (found,) = judged(*rows, row("a.two", -1, subject="pt"), scopes=scopes, subjects=subjects).theses
    assert (found.subject, found.standing) == ("model", "not supported")
    (found,) = judged(*rows, row("a.two", **KINDS["absent"]), scopes=scopes).theses
    assert (found.standing, "give --base" in found.reason) == ("untestable", True)


@pytest.mark.parametrize(("program", "option"), [("pytest", " --claims-stress "), ("mechkit", " --stress ")])
def test_advice_names_an_option_as_the_runs_command_takes_it(program, option):
    (found,) = judged(*map(row, ["a.gate", "a.one", "a.two"]), command=[program]).theses
    assert option in found.reason


def test_a_trainers_own_model_is_named_by_its_folder():
    assert short_names(["runs/out/.", "."]) == {"runs/out/.": "out", ".": "."}


def test_a_pooled_thesis_leaves_out_the_checkpoints_that_its_gate_shuts():
    rows = [
        row(claim, value, subject=name)
        for name, value in (("x", 1), ("y", -1))
        for claim in ("a.gate", "a.one")
    ]
    (found,) = judged(*rows, row("a.two", subject="all", pool=["x"]), scopes={"a.two": "all"}).theses
    assert (found.subject, found.standing) == ("all", "supported")


@pytest.mark.parametrize(
    ("stressed", "robustness"),
    [
        (Stressed(verdict="holds"), "robust"),
        (Stressed(verdict="fails"), "fragile"),
        (Stressed(verdict="n/a", gate_unmet=True), "fragile"),
    ],
)
def test_a_supported_thesis_is_as_robust_as_its_claims_and_gates(stressed, robustness):
    two = row("a.two", stress={"seed=1": stressed}, robustness="robust")
    assert judged(row("a.gate"), row("a.one"), two).theses[0].robustness == robustness


def test_pages_lead_with_the_thesis_the_terminal_ends_with_it_and_all_group_its_claims():
    rows = [row(f"a.{name}", statement=f"<{name}> has ρ") for name in ("gate", "beside", "two", "one")]
    found = judged(*rows, terms={"ρ": "a cosine", "SAND": "unused here"})
    pages = (
        terminal.render(found, 200, verbose=True),
        markdown.render(found),
        html.render(found, Gallery([], {})),
    )
    assert "SUPPORTED" in pages[0].partition("4 hold")[2]
    assert all("4 hold" not in page.partition("So does its other claim")[0] for page in pages[1:])
    for page in pages:
        assert "It is so." in page.partition("So does its other claim")[0]
        claims = page if page is pages[0] else page.partition("So does its other claim")[2]
        places = [claims.index(f"a.{name}") for name in ("one", "two", "beside", "gate")]
        assert places == sorted(places)
        assert ("ρ: a cosine" in page, "SAND" in page) == (True, False)
    assert "&lt;one&gt; has ρ" in pages[1]


def doubt(value, low, high, p):
    evidence = Evidence()
    estimate = Estimate(value, (low, high), 32, p, "triplets")
    with pytest.raises(RuleNotMet):
        Expect(evidence)(estimate, smallest_effect=0.36).interval_above(0).p_below(0.001)
    return [each.in_words() for each in evidence.needed.values()]


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ((-0.06, -0.2, 0.1, 0.5), []),
        ((0.2, 0.05, 0.35, 0.01), []),
        ((0.16, -0.24, 0.56, 0.4), ["about 130 triplets"]),  # 32 × (0.4 / 0.2)²
        ((1, -1, 3, 0.3), ["about 130 triplets"]),
        ((1, 0.2, 1.8, 0.01), ["about 58 triplets"]),  # 32 × (0.8 × 3.29 / 1.96)²
    ],
)
def test_finding_no_effect_is_clear_only_below_the_smallest_that_matters(measured, expected):
    assert doubt(*measured) == expected


@pytest.mark.parametrize("wrong", [{"needs": "a.b"}, {"needs": []}, {"needs": ["a.b"], "gates": "a.c"}])
def test_a_malformed_thesis_is_refused(wrong):
    with pytest.raises(MechkitError, match="list"):
        thesis("a.thesis", "It is so.", **wrong)


def test_a_replication_is_shown_under_its_thesis_and_does_not_count():
    declared = Thesis("a.thesis", "It is so.", ("a.one",), (), (), None, ("a.exact",))
    found = report(row("a.one", caveats=["It rests on stand-in data."]), row("a.exact", -1))
    found.theses = standings(
        Manifest(theses=[declared], scopes={"a.one": "audited"}), found.run, found.claims
    )
    assert (found.theses[0].standing, "It rests on stand-in data." in found.theses[0].reason) == (
        "supported",
        True,
    )
    said = "The thesis needs a.one. Replications, which it does not need: a.exact."
    assert all(said in page for page in (markdown.render(found), html.render(found, Gallery([], {}))))
    assert "a.exact fails= -1" in terminal.render(found, 200)


@pytest.mark.parametrize(
    ("value", "rule", "holds"),
    [(0.05, "interval_above", False), (0.4, "interval_above", True), (0.1, "interval_contains", True)],
)
def test_the_smallest_effect_applies_both_ways_and_to_a_gate(value, rule, holds):
    evidence = Evidence(stops_at="nothing")
    getattr(Expect(evidence)(Estimate(value, (value - 0.02, value + 0.02)), smallest_effect=0.36), rule)(0)
    found = filled(row(), evidence, "holds", None)
    assert (found.verdict == "holds", found.marginal) == (holds, False)
    assert is_met(Gate("a.b", interval_above=0), found) == (value > 0.36)


@pytest.mark.parametrize(
    ("interval", "p", "marginal"), [((-1, 3), 0.9, True), (None, 0.065, True), (None, 0.9, False)]
)
def test_a_p_value_that_misses_shows_no_absence(interval, p, marginal):
    evidence = Evidence(stops_at="nothing")
    Expect(evidence)(Estimate(1, interval, p=p)).p_below(0.05)
    assert filled(row(), evidence, "holds", None).marginal == marginal
