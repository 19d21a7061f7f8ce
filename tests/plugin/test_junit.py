"""A CI page goes by the XML, so it is red whenever the run is."""

from xml.etree import ElementTree

import pytest

CLAIMS = """
    import os

    @pytest.fixture
    def applies():
        if os.environ.get("ABSENT"):
            raise NotApplicable("there is no such head")

    @claim("own.a")
    def test_a(applies, expect):
        expect(2).above(0)

    @claim("own.b")
    def test_b(expect):
        expect(2).above(0)
"""
COMPARE = "--claims-compare=baseline.json"


def suite(project, *words, env=None):
    outcome = project.run("--junitxml=junit.xml", *words, env=env)
    found = ElementTree.parse(project.folder / "junit.xml").find("testsuite")
    counts = [len(found.findall(path)) for path in ("testcase", "testcase/failure", "testcase/error")]
    assert counts == [int(found.get(name)) for name in ("tests", "failures", "errors")]
    assert bool(outcome.code) == bool(counts[1]), outcome
    return found


def failed(found):
    return [case.get("name") for case in found.iterfind("testcase[failure]")]


@pytest.fixture
def project(project):
    project.write(CLAIMS)
    assert failed(suite(project, "--claims-save=baseline.json")) == []
    return project


def test_a_vanished_claim_is_a_failure_even_if_it_was_the_last(project):
    project.write(CLAIMS.replace("own.b", "own.c"))
    assert failed(suite(project, COMPARE)) == [f"own.b on {project.model}"]
    project.write("")
    assert "have vanished: own.a, own.b" in failed(suite(project, COMPARE))[0]


def test_a_claim_that_no_longer_applies_is_one_failure_and_so_is_a_run_that_judges_nothing(project):
    assert len(failed(suite(project, COMPARE, env={"ABSENT": "1"}))) == 1
    assert failed(suite(project, "-kown.a", env={"ABSENT": "1"})) == ["No claim was judged."]


@pytest.mark.parametrize(("family", "place"), [("xunit2", "properties"), ("xunit1", "testcase/properties")])
def test_values_stand_where_the_family_allows_them(project, family, place):
    found = suite(project, "-o", f"junit_family={family}")
    assert found.findall(".//properties") == found.findall(place)
    assert {"2.0", "> 0", "holds"} <= {each.get("value") for each in found.find(place)}


def test_a_run_that_is_refused_or_selects_nothing_leaves_no_green_file(project):
    for words in ([COMPARE, "--claims-profile=paper"], ["-k", "absent"]):
        assert (failed(suite(project)), failed(suite(project, *words))) == ([], ["the run"])
