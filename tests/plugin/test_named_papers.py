"""Papers that run only when named: a user's own, and the bundled ones."""

import re
import shutil

import pytest

from tests.harness import ROOT, run_in
from tests.plugin.helpers import run_claims

GPT2 = "openai-community/gpt2"
CIRCUITS = {"ioi", "greater_than", "copy_suppression"}
PAPER = """
from dataclasses import dataclass
from typing import Literal
from mechkit import Paper

@dataclass(frozen=True)
class Choices:
    sign: Literal[1, -1] = 1

sizes = {"quick": {"costly": 1}, "paper": {"costly": 2}}
PAPER = Paper("our-own", group="extras", only_when_named=True, choices=Choices, profiles=sizes)

@PAPER.step("sign")
def count(study) -> int:
    return study.choices.sign

counted = PAPER.fixture(count)
"""
CLAIMS = """
    from mechkit import thesis

    thesis("our-own.all", "It counts.", needs=["our-own.count"])

    @claim("our-own.count", revision=7)
    def test_count(counted, expect):
        expect(counted).above(0)

    @claim("other.plain")
    def test_plain(subject, expect):
        expect(subject.shape.layers).above(0)
"""


@pytest.fixture
def own(project):
    (project.folder / "conftest.py").write_text(PAPER)
    project.write(CLAIMS)
    return project


def ids(outcome):
    return [row["id"] for row in outcome.report["claims"]]


def collect(folder, *arguments):
    """The folders of the selected claims, and their subjects."""
    outcome = run_claims(folder, "--collect-only", "-q", *arguments)
    assert outcome.code == 0, outcome
    found = re.findall(r"^claims/(\w+)/\w+\.py::\w+\[(.*)\]$", outcome.output, re.MULTILINE)
    return tuple(map(set, zip(*found, strict=True)))


@pytest.mark.parametrize("arguments", [["--claims-stress"], ["-m", "not our-own"], ["-m", "not extras"]])
def test_until_it_is_named_a_paper_leaves_no_trace(own, arguments):
    outcome = own.run(*arguments)
    run = outcome.report["run"]
    assert (outcome.code, ids(outcome), outcome.report["theses"]) == (0, ["other.plain"], []), outcome
    assert run["revision"] == 1
    assert not {"sign", "costly", "name_order", "sentences"} & {*run["protocol"], *run["sizes"]}


@pytest.mark.parametrize("word", ["our-own", "extras"])
def test_its_name_or_its_group_runs_it_and_the_reports_command_repeats_that(own, word):
    outcome = own.run("-m", word, "--claims-stress", "--strict-markers")
    run = outcome.report["run"]
    assert (outcome.code, ids(outcome)) == (0, ["our-own.count"]), outcome
    assert list(outcome.row("our-own.count")["stress"]) == ["sign=-1"]
    assert (run["command"][1:3], run["sizes"]["costly"]) == (["-m", word], 1)


def test_asking_for_its_claim_alone_says_what_to_add(own):
    outcome = own.run("-k", "our-own.count")
    assert (outcome.code, "add -m our-own" in outcome.output) == (5, True), outcome


def test_another_claim_can_read_its_fixtures_without_naming_it(own):
    own.write('@claim("other.reads")\ndef test_reads(counted, expect): expect(counted).above(0)', "test_b.py")
    outcome = own.run()
    assert (outcome.code, ids(outcome)) == (0, ["other.reads", "other.plain"]), outcome


def test_a_merge_takes_its_thesis_along(own):
    own.run("-m", "extras", "--claims-report=shard")
    outcome = run_in(own.folder, "mechkit", "merge", "shard", "--suite=.")
    assert (outcome.code, outcome.report["theses"][0]["standing"]) == (0, "supported"), outcome


@pytest.mark.parametrize("word", ["gpt2", "circuits"])
def test_either_word_puts_the_three_papers_to_gpt2_or_to_a_named_model(tmp_path, kit, word):
    assert collect(tmp_path, "-m", word) == (CIRCUITS, {GPT2})
    assert collect(tmp_path, "-m", word, f"--claims-model={kit.tuned}") == (CIRCUITS, {str(kit.tuned)})


def test_one_of_them_runs_by_its_name(tmp_path):
    assert collect(tmp_path, "-m", "greater-than") == ({"greater_than"}, {GPT2})


@pytest.mark.parametrize("arguments", [["--claims-stress"], ["--claims-published"], ["-m", "not framing"]])
def test_no_other_run_has_them(tmp_path, arguments):
    folders, subjects = collect(tmp_path, *arguments)
    assert not folders & CIRCUITS
    assert GPT2 not in subjects


def test_their_printed_figures_meet_their_rules(tmp_path):
    outcome = run_claims(tmp_path, "-m", "circuits", "--claims-published")
    assert outcome.code == 0, outcome
    assert outcome.row("ioi.faithfulness", GPT2)["value"] == 0.87
    assert outcome.row("copy-suppression.qk", GPT2)["verdict"] == "holds"


def test_a_users_claims_may_share_a_bundled_papers_name(project):
    shutil.copy(ROOT / "examples/ioi/test_ioi.py", project.folder)
    outcome = project.run("-k", "ioi.logit-difference")
    assert (ids(outcome), outcome.report["theses"]) == (["ioi.logit-difference"], []), outcome
    assert outcome.row("ioi.logit-difference")["n"] == 160
