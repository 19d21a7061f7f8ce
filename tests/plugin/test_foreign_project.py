"""The bundled papers' options and families serve any project, even one with a `fixtures` of its own."""

import functools

from tests.harness import run_in

CLAIMS = """
import fixtures
from mechkit import claim

@claim("mine.plain")
def test_plain():
    assert fixtures.OWNER == "the user"
"""


def check_the_papers_words_work_in(folder, pytest):
    (folder / "fixtures").mkdir()
    (folder / "fixtures/__init__.py").write_text('OWNER = "the user"')
    (folder / "test_mine.py").write_text(CLAIMS)

    family = pytest("-m", "gemma3", "--strict-markers", "--collect-only", "-q")
    ids = [line.partition("::")[2] for line in family.output.splitlines() if "::" in line]
    assert ids == [f"test_plain[google/gemma-3-{size}-it]" for size in ("4b", "12b")], family

    (folder / "pyproject.toml").write_text('[tool.mechkit]\ntriplets = "ours.csv"')
    for given, meant in (([], "ours.csv"), (["--claims-triplets=other.csv"], "other.csv")):
        outcome = pytest("--claims-published", "-m", "llama31", "-p", "no:cacheprovider", *given)
        assert outcome.code == 0, outcome
        assert f"--claims-triplets={meant}" in outcome.report["run"]["command"]


def test_from_the_checkout(tmp_path):
    check_the_papers_words_work_in(tmp_path, functools.partial(run_in, tmp_path, "pytest"))
