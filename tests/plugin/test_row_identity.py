"""A row is the same row under every way of running it, and says when its claim was edited."""

import json
import shutil

import pytest

from tests.harness import run_in
from tests.plugin.helpers import UNDRAWN, changes

PARAMETERS = """
    import numpy as np
    TASKS = [{"name": "capitals"}, {"name": "sums"}]

    @claim("own.named")
    @pytest.mark.parametrize("task", TASKS, ids=lambda task: task["name"])
    def test_named(task): pass

    @claim("own.counted")
    @pytest.mark.parametrize("task", TASKS)
    def test_counted(task): pass

    @claim("own.values")
    @pytest.mark.parametrize(("layer", "head"), [(np.int64(7), (np.int64(9), 6))])
    @pytest.mark.parametrize("word", ["café", pytest.param("a long prompt", id="long"), -0.5])
    def test_values(layer, head, word): pass
"""


def test_parameters_give_one_id_on_every_checkpoint(project, kit):
    project.write(PARAMETERS)
    rows = project.run(f"--claims-model={kit.larger}").report["claims"]
    ids = ["named[capitals]", "named[sums]", "counted[task0]", "counted[task1]"]
    ids += [f"values[{word}-7-(9, 6)]" for word in ("café", "long", -0.5)]
    assert sorted(row["id"] for row in rows) == sorted(f"own.{id}" for id in ids * 2)


def audit(folder, kit, *words):
    return run_in(folder, "mechkit", "audit", kit.tuned, *UNDRAWN, *words)


@pytest.fixture
def folders(tmp_path, kit):
    for name in ("names", "sums"):
        (tmp_path / "mine" / name).mkdir(parents=True)
        claim = f'from mechkit import claim\n@claim("{name}.c")\ndef test_c(): pass'
        (tmp_path / "mine" / name / f"test_{name}.py").write_text(claim)
    return tmp_path


@pytest.mark.parametrize(("saved_in", "suite"), [(".", "mine"), ("mine", ".")])
def test_a_subfolder_neither_drops_nor_misses_the_others_and_a_deleted_one_is_red(
    folders, kit, saved_in, suite
):
    file = folders / "b.json"
    assert audit(folders / saved_in, kit, f"--suite={suite}", f"--save={file}").code == 0
    assert changes(audit(folders, kit, "--suite=mine/names", "--compare=b.json")) == {}
    assert audit(folders / "mine/names", kit, "--suite=.", f"--save={file}").code == 0
    assert {row["id"] for row in json.loads(file.read_text())["claims"]} == {"names.c", "sums.c"}

    shutil.rmtree(folders / "mine/sums")
    words = "--rootdir=.", "mine", f"--claims-model={kit.tuned}", "--claims-compare=b.json", *UNDRAWN
    assert changes(run_in(folders, "pytest", *words)) == {"sums.c": ("vanished", True)}


EDITED = """
    import pathlib
    from words import NAMES
    PROMPTS, OTHERS = ["one"], ["two"]
    PROMPTS.append("three")

    @pytest.fixture
    def places():
        return ["four", (pathlib.Path(__file__).parent / "data" / "places.txt").read_text()]

    def count():
        return len(PROMPTS + NAMES)

    @claim("own.a", source="five")
    def test_a(expect, places):
        '''Six.'''
        expect(count()).above(0)  # seven
"""


def test_the_source_covers_what_the_claim_reads_and_not_its_rule_or_its_wording(project):
    files = {
        "test_own.py": EDITED,
        "words.py": 'NAMES = ["eight"]\nUNUSED = "nine"',
        "data/places.txt": "ten",
    }

    (project.folder / "data").mkdir()

    def code(*words):
        for name, text in files.items():
            for word in words:
                text = text.replace(word, word.upper() if word.isalpha() else "above(1)")
            project.write(text, name)
        return project.run(env={"PYTHONDONTWRITEBYTECODE": "1"}).row("own.a")["code"]

    files["test_own.py"] = EDITED.replace('["two"]', "0")
    usual = code()
    assert code("five", "Six", "seven", "nine", "above(0)") == usual
    assert [word for word in ("one", "three", "four", "eight", "ten") if code(word) == usual] == []


def test_another_test_or_parameter_leaves_a_rows_source_as_it_was(project):
    def code(prompts, more=""):
        project.write(f"""
            class TestAll:
                @claim("own.a")
                @pytest.mark.parametrize("prompt", {prompts}, ids=len)
                def test_a(self, prompt): pass
                {more}
        """)
        return project.run(env={"PYTHONDONTWRITEBYTECODE": "1"}).row("own.a[3]")["code"]

    assert code(["one"]) == code(["three", "one"], "def test_other(self): pass") != code(["two"])


def test_a_file_that_a_claim_writes_is_no_part_of_its_source(project):
    project.write('LOG = "log.txt"\n@claim("own.a")\ndef test_a(): print(1, file=open(LOG, "a"))')
    assert project.run().row("own.a")["code"] == project.run().row("own.a")["code"]
