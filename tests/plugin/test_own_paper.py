"""A user's own papers and pooled claims, under plain pytest."""

import pytest

from tests.plugin.helpers import FAULTS, logged

PAPER = """
    from dataclasses import dataclass
    from typing import Literal
    from mechkit import Data, Option, Paper

    @dataclass(frozen=True)
    class Choices:
        sign: Literal[1, -1] = 1
        unread: Literal["a", "b"] = "a"

    PAPER = Paper("own", choices=Choices, profiles={"quick": {"n": 100}, "paper": {"n": 1000}})

    @PAPER.step("sign", "seed")
    def count(study) -> int:
        return study.choices.sign * (study.sizes["n"] + study.seed)

    counted = PAPER.fixture(count)

    @claim("own.count")
    def test_count(counted, expect):
        expect(counted).above(0)
"""
WITH_OPTION = """
    from mechkit import Data, Option, Paper

    def load(given):
        name = given.options["words"]
        return Data(name, given.path(name).read_text().split())

    PAPER = Paper("own", title="Our Words", data=load, options=[Option("words", "FILE", "what to count")])

    @PAPER.step()
    def count(study) -> int:
        return len(study.data)

    counted = PAPER.fixture(count)
"""
COUNT = '@claim("own.count")\ndef test_count(counted, expect): expect(counted).above(0)'


def stress(outcome, claim="own.count"):
    return {variation: run["value"] for variation, run in outcome.row(claim)["stress"].items()}


def test_a_paper_in_a_lone_file_is_stressed_by_the_choices_that_its_step_declares(project):
    project.write(PAPER)
    outcome = project.run("--claims-stress")
    assert (outcome.code, outcome.row("own.count")["value"]) == (0, 142), outcome
    assert stress(outcome) == {"seed=1": 101, "seed=2": 102, "sign=-1": -142}
    assert outcome.row("own.count")["robustness"] == "fragile"
    assert "Nothing was stressed" not in outcome.output


def test_it_takes_a_variation_a_profile_and_a_seed_and_its_baseline_holds_them(project):
    project.write(PAPER)
    varied = "--claims-vary=sign=-1", "--claims-vary=seed=2", "--claims-profile=paper"
    outcome = project.run(*varied, "--claims-save=baseline.json")
    run = outcome.report["run"]
    assert (outcome.row("own.count")["value"], run["seed"], run["sizes"]["n"]) == (-1002, 2, 1000)

    assert project.run(*varied, "--claims-compare=baseline.json").code == 0
    other = project.run(*varied[1:], "--claims-compare=baseline.json")
    assert (other.code, "sign=-1, not 1" in other.output) == (4, True), other


@pytest.mark.parametrize(("variation", "cure"), [("sing=1", "sign, unread"), ("sign=2", "choose from 1, -1")])
def test_a_variation_that_it_lacks_is_refused(project, variation, cure):
    project.write(PAPER)
    outcome = project.run(f"--claims-vary={variation}")
    assert (outcome.code, cure in outcome.output, "Traceback" in outcome.output) == (4, True, False), outcome


def test_a_pure_step_is_computed_once_and_again_when_its_code_changes(project):
    def computed():
        (log := project.folder / "log").unlink(missing_ok=True)
        value = project.run(*FAULTS, env={"FAULT_LOG": str(log)}).row("own.count")["value"]
        return value, sum("own.count" in name for _, name in logged(log, "stored"))

    pure = PAPER.replace('Paper("own",', 'Paper("own", pure_steps=True,')
    project.write(pure)
    assert [computed(), computed()] == [(142, 1), (142, 0)]
    project.write(pure.replace("+ study.seed", "- 2 * study.seed"))
    assert computed() == (16, 1)


READING = """
    import importlib, os
    from pathlib import Path
    from mechkit import Paper

    PAPER, CONSTANT = Paper("own"), Path("n.txt").read_text()

    @PAPER.step()
    def read(study) -> dict:
        with open("calls", "a") as file:
            file.write(".")
        named = importlib.import_module("n").N
        return dict(file=Path("n.txt").read_text(), constant=CONSTANT, variable=os.environ["N"], module=named)

    found = PAPER.fixture(read)

    @pytest.mark.parametrize("what", ["file", "constant", "variable", "module"])
    def test_each(found, what):
        with open("seen", "a") as file:
            file.write(f"{found[what]} ")

    @claim("own.read")
    def test_read(found, expect):
        expect(int(found["file"])).above(0)
"""


@pytest.mark.parametrize(
    "workers", [(), ("-n2", "--dist=each", "--testrunuid=fixed")], ids=["alone", "xdist"]
)
def test_any_other_step_runs_once_in_each_run_and_so_follows_all_that_it_reads(project, workers):
    project.write(READING)
    for n, option, code in [("1", "--claims-save", 0), ("-100", "--claims-compare", 1)]:
        for name, text in {"n.txt": n, "n.py": f"N = {n}", "calls": "", "seen": ""}.items():
            (project.folder / name).write_text(text)
        outcome = project.run(f"{option}=baseline.json", *workers, env={"N": n})
        assert (outcome.code, outcome.row("own.read")["value"]) == (code, int(n)), outcome
        assert (project.folder / "seen").read_text().split() == [n] * (8 if workers else 4)
        assert (project.folder / "calls").read_text() == "."
    assert not list(project.folder.glob("cache/entries/run-*"))


def test_papers_share_a_choice_of_one_name_only_where_its_values_agree(project):
    def paper(name):
        return PAPER.replace('"own', f'"{name}')

    project.write(paper("first"), "test_1.py")
    project.write(paper("alike"), "test_2.py")
    project.write(paper("other").replace("Literal[1, -1]", "Literal[1, 5]"), "test_3.py")
    outcome = project.run("--claims-vary=sign=-1", "--claims-stress", "-k", "not vary-seed")
    assert [row["value"] for row in outcome.report["claims"]] == [-142, -142, 142]
    assert [stress(outcome, f"{name}.count") for name in ("alike", "other")] == [
        {"sign=1": 142},
        {"other.sign=5": 710},
    ]


def test_its_option_works_in_pyproject_and_on_the_command_line_which_wins(project):
    project.write(WITH_OPTION, "conftest.py")
    project.write(COUNT)
    (project.folder / "two.txt").write_text("a b")
    (project.folder / "three.txt").write_text("a b c")
    (project.folder / "pyproject.toml").write_text('[tool.mechkit]\nwords = "two.txt"')
    assert project.run().row("own.count")["value"] == 2

    outcome = project.run("--claims-words=three.txt")
    assert outcome.row("own.count")["value"] == 3
    assert outcome.report["run"]["data"]["own"]["name"] == "three.txt"
    assert "--claims-words=three.txt" in outcome.report["run"]["command"]
    assert "own: selects the claims of Our Words" in project.run("--markers").output


def test_a_pooled_claim_takes_subjects_and_has_no_subject(project, kit):
    project.write("""
        @claim("own.one", scope="all")
        def test_one(subject): pass

        @claim("own.many", scope="all")
        def test_many(subjects, expect):
            rows = [each.activations(["a cat"], ["resid_post.1"])["resid_post.1"] for each in subjects]
            expect(len({float(row.sum()) for row in rows})).equals(2)
    """)
    outcome = project.run(f"--claims-model={kit.larger}")
    one, many = outcome.row("own.one"), outcome.row("own.many")
    assert (one["verdict"], "take the fixture `subjects`" in one["reason"]) == ("error", True)
    assert (many["verdict"], many["pool"]) == ("holds", [str(kit.tuned), str(kit.larger)])


def test_stress_says_so_where_there_is_nothing_to_vary(project):
    project.write('@claim("own.plain")\ndef test_plain(): pass')
    outcome = project.run("--claims-stress")
    assert (outcome.code, outcome.row("own.plain")["robustness"]) == (0, None)
    assert "Nothing was stressed" in outcome.output
