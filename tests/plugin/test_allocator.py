"""glibc's allocator is the whole process's, so only a run that has the process to itself may change it."""

import pytest

from tests.harness import run_in
from tests.plugin.helpers import SHIFT, UNDRAWN, run_claims

CHANGED = "the allocator was changed"
WATCHING = ("-s", "-p", __name__)
OWN = """
@claim("own.one")
def test_one(subject, expect):
    expect(len(subject.embedding([50]))).above(0)
"""


def pytest_configure():
    """In the runs below, to which this module is a plugin."""
    from mechkit.plugin import run

    run.reuse_freed_memory = lambda: print(CHANGED)


@pytest.mark.parametrize("command", ["pytest", "mechkit audit"])
def test_a_users_claims_change_it_only_under_mechkits_own_command(project, command):
    project.write(OWN)
    if command == "pytest":
        outcome = project.run(*WATCHING)
    else:
        words = "audit", project.model, f"--suite={project.folder}", "-k", "own.one"
        outcome = run_in(project.folder, "mechkit", *words, *UNDRAWN, *WATCHING)
    assert (outcome.code, outcome.report["run"]["model_loads"]) == (0, 1), outcome
    assert (CHANGED in outcome.output) == (command != "pytest")


def test_the_papers_claims_alone_change_it(tmp_path, kit):
    assert CHANGED in run_claims(tmp_path, *kit.alone, "-k", SHIFT, *WATCHING).output
