"""Claims from outside: a folder given with `--suite`, and packages with the entry point."""

import json
import shutil
import textwrap

import pytest

from tests.harness import run_in
from tests.plugin.helpers import UNDRAWN

CONFTEST = """
from dataclasses import dataclass
from mechkit import Data, Option, Paper

def load(given):
    return Data("a scale", int(given.options["scale"] or 1))

PAPER = Paper("own", data=load, options=[Option("scale", "N", "multiplies each step's number")])

@dataclass
class Number:
    value: int

    def tables(self):
        return {"own.numbers": [{"value": self.value}]}

@PAPER.step()
def read(study) -> Number:
    return Number(study.data * int(study.subject.name[-1]))

number = PAPER.fixture(read)
numbers = PAPER.fixture(read, table="own.numbers")
"""
CLAIMS = """
from mechkit import claim

@claim("own.large")
def test_large(number, expect):
    expect(number.value).at_least(2)

@claim("own.sum", scope="all")
def test_sum(numbers, expect):
    expect(sum(row["value"] for row in numbers)).at_least(3)

@claim("own.sum-of-large", scope="all", gates=["own.large"])
def test_sum_of_large(numbers, expect):
    expect(sum(row["value"] for row in numbers)).at_least(2)

@claim("own.live", scope="all")
def test_live(subjects, expect):
    expect(len(subjects)).equals(1)
"""


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = shutil.copytree(models, tmp_path_factory.mktemp("suites") / "project")
    (folder / "mine").mkdir()
    (folder / "mine/conftest.py").write_text(CONFTEST)
    (folder / "mine/test_mine.py").write_text(CLAIMS)
    return folder


@pytest.fixture(scope="module")
def shards(folder):
    for name in ("step-1", "step-2"):
        run_in(folder, "mechkit", "audit", name, "--suite", "mine", f"--report=shards/{name}", *UNDRAWN)
    return ["shards/step-1", "shards/step-2"]


@pytest.mark.parametrize(
    ("suite", "option"),
    [("mine", "--scale=3"), ("mine/test_mine.py", "--claims-scale=3")],
    ids=["folder", "file"],
)
def test_audit_runs_a_suite_alone_with_its_own_option_and_says_how_to_run_it_again(folder, suite, option):
    outcome = run_in(folder, "mechkit", "audit", "step-1", "--suite", suite, option, *UNDRAWN)
    assert outcome.code == 0, outcome
    assert {row["id"]: row["value"] for row in outcome.report["claims"]} == {
        "own.large": 3,
        "own.sum": 3,
        "own.sum-of-large": 3,
        "own.live": 1,
    }
    command = ["mechkit", "audit", f"--suite={suite}", "--claims-model=step-1", "--claims-scale=3"]
    assert outcome.report["run"]["command"] == command


def test_a_suite_that_is_not_there_is_named(mechkit):
    outcome = mechkit("audit", "--suite", "absent")
    assert (outcome.code, "--suite absent: no such folder" in outcome.output) == (4, True)


def test_merge_pools_a_suites_tables_without_the_checkpoint_whose_gate_is_unmet(folder, shards):
    merged = run_in(folder, "mechkit", "merge", *shards, "--suite", "mine")
    assert merged.code == 0, merged
    whole, gated = merged.row("own.sum"), merged.row("own.sum-of-large")
    assert (whole["verdict"], whole["value"], whole["pool"]) == ("holds", 3, ["step-1", "step-2"])
    assert (gated["verdict"], gated["value"], gated["pool"]) == ("holds", 2, ["step-2"])
    assert gated["unmet"] == [{"gate": "own.large", "subject": "step-1"}]
    assert (merged.row("own.live")["verdict"], merged.row("own.live")["value"]) == ("n/a", None)


def test_a_pooled_claim_that_merge_cannot_judge_again_keeps_no_shards_verdict(folder, shards):
    stored = [json.loads((folder / shard / "claims.json").read_bytes())["claims"] for shard in shards]
    assert [row["verdict"] for rows in stored for row in rows if row["id"] == "own.live"] == ["holds"] * 2
    merged = run_in(folder, "mechkit", "merge", *shards)
    pooled = [row for row in merged.report["claims"] if row["subject"] == "all"]
    assert [(row["verdict"], row["value"]) for row in pooled] == [("n/a", None)] * 3
    assert "merge with --suite PATH" in merged.row("own.sum")["reason"]


def package(site, name, files):
    """As pip leaves it."""
    files = files | {
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}-package\nVersion: 1\n",
        f"{name}-1.dist-info/entry_points.txt": f"[mechkit.papers]\n{name} = {name}\n",
    }
    for file, text in files.items():
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_text(textwrap.dedent(text))


@pytest.mark.parametrize("command", ["list", "audit"])
def test_a_broken_entry_point_is_one_line_that_names_its_package(mechkit, tmp_path, monkeypatch, command):
    package(tmp_path, "broken", {"broken.py": "import absent_library"})
    monkeypatch.syspath_prepend(tmp_path)
    outcome = mechkit(command)
    (line,) = outcome.output.splitlines()
    assert (outcome.code, "absent_library" in line, "uninstall broken-package" in line) == (4, True, True)


def test_installed_papers_keep_apart_though_their_files_tests_and_fixtures_share_names(folder, tmp_path):
    for name, scale in (("first", 10), ("second", 20)):
        paper = CONFTEST.replace('"own', f'"{name}').replace("or 1", f"or {scale}")
        claims = CLAIMS.replace('"own', f'"{name}')
        package(tmp_path, name, {f"{name}/__init__.py": paper, f"{name}/test_claims.py": claims})
    words = "audit", "step-1", "-v", "-m", "first or second", "-k", "large and not sum"
    outcome = run_in(folder, "mechkit", *words, *UNDRAWN, env={"PYTHONPATH": str(tmp_path)})
    values = {row["id"]: row["value"] for row in outcome.report["claims"]}
    assert values == {"first.large": 10, "second.large": 20}, outcome
    assert "first/test_claims.py" in outcome.output
    assert outcome.row("first.large")["tables"] == ["first.numbers"]
