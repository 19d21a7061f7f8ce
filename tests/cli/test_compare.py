from pathlib import Path

import pytest

from mechkit.report.storage import save_report
from mechkit.verdicts.records import Report, Result, RunInfo, SubjectInfo


def saved(name, value=1.0, verdict="holds", weights="same", claims=("x.moving", "x.still"), **run):
    subject = SubjectInfo(name=f"model-{name}", weights=weights)
    rows = [Result(id=claim, subject=subject.name, verdict="holds", value=1.0) for claim in claims]
    rows[0].value, rows[0].verdict = value, verdict
    info = RunInfo(**{"profile": "quick", "dtype": "float32", "subjects": [subject]} | run)
    save_report(Report(run=info, claims=rows), Path(name))
    return f"{name}/claims.json"


@pytest.mark.parametrize(
    ("later", "options", "code"),
    [
        ({}, [], 0),
        ({"value": 2.0}, [], 1),
        ({"value": 2.0}, ["--guard", "verdicts"], 0),
        ({"value": 2.0, "weights": "other"}, [], 0),
        ({"value": 2.0, "weights": "other"}, ["--guard", "values"], 1),
        ({"value": 2.0, "weights": "other", "verdict": "fails"}, [], 1),
        ({"claims": ["x.moving"]}, [], 1),
    ],
)
def test_the_exit_code_follows_the_guard(mechkit, later, options, code):
    assert mechkit("compare", saved("a"), saved("b", **later), *options).code == code


def test_the_first_file_is_the_baseline(mechkit):
    failing, holding = saved("a", 0.25, "fails"), saved("b", weights="other")
    assert mechkit("compare", failing, holding).code == 0
    assert mechkit("compare", holding, failing).code == 1


def test_it_names_what_moved_and_what_differs(mechkit):
    output = mechkit("compare", saved("a", 1.25), saved("b", 2.5, dtype="bfloat16")).output
    assert all(part in output for part in ("x.moving", "1.25", "2.5", "float32 → bfloat16"))
    assert "x.still" not in output


def test_tolerances_come_from_pyproject(mechkit):
    Path("pyproject.toml").write_text('[tool.mechkit.tolerances]\n"x.moving" = 1.5\n')
    assert mechkit("compare", saved("a"), saved("b", 2.0)).code == 0
    assert mechkit("compare", saved("a"), saved("c", 3.0)).code == 1


@pytest.mark.parametrize(
    ("run", "cause"), [({"profile": "paper"}, "profile"), ({"partial": True}, "partial")]
)
def test_reports_that_cannot_be_compared_are_refused(mechkit, run, cause):
    outcome = mechkit("compare", saved("a"), saved("b", **run))
    assert (outcome.code, len(outcome.output.splitlines())) == (4, 1)
    assert cause in outcome.output
