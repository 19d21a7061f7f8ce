import json
import shutil

import pytest

from mechkit.errors import InputError
from mechkit.report.merge import join
from mechkit.report.storage import save_report
from mechkit.verdicts.records import Report, Result, RunInfo, SubjectInfo
from tests.harness import run_in

ACROSS = "replicates-across or alignment-not-gain or sand-exists or largest-gap or early-steer or unread"
SHARDS = (["step-1"], ["step-2", "other-family"])


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    """Its cache is shared, so that each checkpoint is measured once."""
    return shutil.copytree(models, tmp_path_factory.mktemp("merge") / "project")


def run(folder, report, *words):
    outcome = run_in(folder, "mechkit", *words, f"--report={report}")
    if (file := folder / report / "claims.json").exists():
        outcome.report = json.loads(file.read_bytes())
    return outcome


def audit(folder, report, names, keywords, *more):
    data = ["--triplets=triplets.csv", "--tasks=tasks.csv", "--device=cpu", "-p", "tests.plugin.undrawn"]
    return run(folder, report, "audit", *names, *data, "-k", keywords, *more)


def merge(folder, reports, *words):
    """Where there is neither a checkpoint nor a cache."""
    away = folder.parent / "elsewhere"
    away.mkdir(exist_ok=True)
    shutil.rmtree(away / "merged", ignore_errors=True)
    outcome = run(away, "merged", "merge", *(folder / report for report in reports), *words)
    assert not list((away / "cache/entries").glob("step-*"))
    return outcome


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        # Random weights pass few gates, and a pool that is left empty has nothing to judge again.
        (f"it-shift-positive or morphology-strong or {ACROSS}", ["--ungated"]),
        (ACROSS, []),
        ("it-shift-positive", []),
    ],
    ids=["both kinds", "only across checkpoints", "none across checkpoints"],
)
def test_merged_shards_equal_one_run(folder, keywords, options):
    for number, names in enumerate(SHARDS):
        assert audit(folder, f"shard-{number}", names, keywords, *options).report
    whole = audit(folder, "whole", [name for names in SHARDS for name in names], keywords, *options).report
    merged = merge(folder, ["shard-0", "shard-1/claims.json"])

    assert merged.code == 0, merged
    assert merged.report["claims"] == whole["claims"]
    assert merged.report["tables"] == whole["tables"]
    for field in whole["run"].keys() - {"model_loads"}:
        assert merged.report["run"][field] == whole["run"][field], field
    if ACROSS in keywords:
        assert merged.row("framing.replicates-across-families")["n"] == 3
    if options:
        assert merged.row("steering.sand-exists")["verdict"] in ("holds", "fails")


def test_a_shard_that_could_not_load_its_checkpoint_leaves_no_verdict_across_checkpoints(folder):
    (folder / "broken").mkdir()
    keywords = "it-shift-positive or replicates-across"
    audit(folder, "good", ["step-1", "other-family"], keywords)
    audit(folder, "bad", ["./broken"], keywords)
    merged = merge(folder, ["good", "bad"])
    assert merged.code == 1
    assert merged.row("framing.replicates-across-families")["verdict"] == "error"


def test_a_merged_report_is_saved_and_guarded_under_the_shards_own_data(folder):
    for number, names in enumerate(SHARDS):
        audit(folder, f"guarded-{number}", names, "it-shift-positive")
    shards, baseline = ["guarded-0", "guarded-1"], folder / "baseline.json"
    assert merge(folder, shards, "--save", baseline).code == 0

    stored = json.loads(baseline.read_bytes())
    moved = next(row for row in stored["claims"] if row["subject"] == "step-1")
    moved["value"] += 1
    stored["claims"].append(moved | {"id": "framing.it-mostly-positive"})
    baseline.write_text(json.dumps(stored))
    red = merge(folder, shards, "--compare", baseline)
    assert red.code == 1, red
    assert [(change["id"], change["kind"]) for change in red.report["run"]["comparison"]["changes"]] == [
        ("framing.it-shift-positive", "value"),
        ("framing.it-mostly-positive", "vanished"),
    ]


def test_a_report_that_names_no_pool_gives_the_checkpoints_that_it_has_tables_for():
    report = shard("a")
    report.run.subjects.append(SubjectInfo(name="b"))
    report.claims.append(Result(id="steering.sand-exists", subject="all", verdict="fails"))
    report.tables = {"steering.cells": [{"subject": "b"}], "framing.scores": [{"subject": "a"}]}
    assert join({"only": report}).claims[-1].pool == ["b"]


def shard(name="a", weights="1", command=(), value=1.0, **run):
    info = {"profile": "quick", "dtype": "float32", "command": list(command)} | run
    return Report(
        run=RunInfo(subjects=[SubjectInfo(name=name, weights=weights)], **info),
        claims=[Result(id="x.y", subject=name, verdict="holds", value=value)],
    )


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (shard("b", profile="paper"), "profile"),
        (shard("b", dtype="bfloat16"), "bfloat16"),
        (shard("b", partial=True), "partial"),
        (shard("a", weights="2"), "other weights"),
    ],
)
def test_shards_that_one_run_could_not_have_made_are_refused_by_name(other, cause):
    with pytest.raises(InputError, match=f"second.*{cause}"):
        join({"first": shard(), "second": other})


def test_the_joined_command_covers_every_shards_family():
    shards = {word: shard(word, command=["mechkit", "audit", "-m", word]) for word in ("gemma2", "mistral")}
    assert join(shards).run.command == ["mechkit", "audit", "-m", "gemma2 or mistral"]


@pytest.mark.parametrize(
    ("second", "kept"), [(["--claims-base=x"], ["--claims-base=x"]), (["--claims-base=y"], []), ([], [])]
)
def test_the_joined_command_gives_no_checkpoint_another_ones_base(second, kept):
    first = shard("a", command=["pytest", "--claims-model=a", "--claims-base=x"])
    joined = join({"1": first, "2": shard("b", command=["pytest", "--claims-model=b", *second])})
    assert joined.run.command == ["pytest", "--claims-model=a", "--claims-model=b", *kept]


def changed(report, **fields):
    report.claims[0] = report.claims[0].model_copy(update=fields)
    return report


def with_base(name):
    report = shard()
    report.run.subjects[0].base = name
    return report


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (shard(), changed(shard(), verdict="fails"), "disagree on x.y on a"),
        (shard(), shard("./a/", value=2), "disagree on x.y"),
        (shard(), shard(value=2), "disagree on x.y on a"),
        (shard(), changed(shard(), verdict="n/a", value=None, reads_base=False), "disagree on x.y on a"),
        (changed(shard(), code="old"), changed(shard("b"), code="new"), "the source of x.y"),
        (with_base("first"), with_base("second"), "has the base"),
    ],
)
def test_shards_that_disagree_are_refused_in_any_order(one, other, cause):
    for first, second in ((one, other), (other, one)):
        with pytest.raises(InputError, match=cause):
            join({"first": first, "second": second})


def test_rounding_is_no_disagreement():
    assert len(join({"first": shard(), "second": shard(value=1.0001)}).claims) == 1


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (['--families=["gemma2", "mistral"]', "--keywords=not 27b"], None),
        (["--families=gemma2,gemma3,mistral"], "no report of gemma3"),
        (["--keywords="], "was run with -k 'not 27b'"),
    ],
)
def test_a_merge_needs_a_report_of_all_that_was_asked_for(tmp_path, asked, cause):
    for word in ("gemma2", "mistral"):
        save_report(shard(word, command=["pytest", "-m", word], keywords="not 27b"), tmp_path / word)
    outcome = run_in(tmp_path, "mechkit", "merge", "gemma2", "mistral", "--save=all.json", *asked)
    assert (outcome.code, (tmp_path / "all.json").exists()) == ((4, False) if cause else (0, True)), outcome
    assert (cause or "") in outcome.output
