from pathlib import Path

import pytest

from fixtures.steering.tasks import Pair, Task, Template, read_tasks
from tests.inputs.tables import delimited, every_form, jsonl, pair_rows, refused

TEMPLATES = "task\tid\tstyle\ttemplate\n"
SETTINGS = "task,match,max_new_tokens\n"


@pytest.fixture
def folder(write):
    return write(delimited(pair_rows() + pair_rows("other")), "pairs.csv").parent


@every_form
def test_every_form_gives_the_typed_pairs_and_templates(write, save):
    texts = {"007": '"{X}", en français; {text}', "NA": "Q: {X}\nA:\n"}
    write(
        save([{"task": "french", "id": i, "style": "null", "template": t} for i, t in texts.items()]),
        "templates.tsv",
    )
    (task,) = read_tasks(write(save(pair_rows()), "pairs.csv").parent)
    assert task.pairs == tuple(Pair(row["input"], row["output"], ("x", "y")) for row in pair_rows())
    assert task.templates == tuple(Template(i, "null", text) for i, text in texts.items())


def test_the_bundled_tasks():
    tasks = {task.name: task for task in read_tasks(Path(__file__).parents[2] / "fixtures/data/steering")}
    assert [len(task.templates) for task in tasks.values()] == [8] * 12
    assert [name for name, task in tasks.items() if task.case_sensitive] == ["capitalize"]
    assert tasks["sentiment_flip"].max_new_tokens == 10


def test_fill_replaces_only_the_slot():
    assert Template("T", "s", "{0} {{X}} {x} {X} {").fill(r"{X}\1") == r"{0} {{X}\1} {x} {X}\1 {"


@pytest.mark.parametrize(
    ("cell", "alternatives"),
    [
        (" a | b ||a|éNA", ("a", "b")),
        (["a|b", "", 7], ("a|b", "7")),
        ('["a", "b"]', ("a", "b")),
        ("[]", ()),
        (None, ()),
        ("null", ("null",)),
        ("[sic]", ("[sic]",)),
    ],
)
def test_alternatives(write, cell, alternatives):
    rows = pair_rows()
    rows[0]["alternatives"] = cell
    assert read_tasks(write(jsonl(rows)))[0].pairs[0].answers == ("éNA", *alternatives)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": ""}, "field 'output': is empty"),
        ({"input": "NA"}, "field 'input': duplicate 'NA', also on line 2"),
        ({"task": "frnech"}, "field 'task': too few pairs for 'frnech': 1"),
        ({"alternatives": "['a', 'b']"}, "is not a JSON list"),
    ],
)
def test_a_bad_pair_is_located(write, change, message):
    rows = pair_rows(count=11)
    rows[-1] |= change
    with refused("input.dat, line 12", message):
        read_tasks(write(delimited(rows)))


def test_too_few_pairs(write):
    with refused("9, and at least 10"):
        read_tasks(write(delimited(pair_rows(count=9))))
    with refused("has no rows"):
        read_tasks(write("task,input,output\n"))


def test_a_task_with_no_templates_gets_generic_ones(folder, write):
    write(TEMPLATES + "french\tA\tplain\t{X} is ", "templates.tsv")
    french, other = read_tasks(folder)
    assert french.templates == (Template("A", "plain", "{X} is"),)
    first, second, third = other.templates
    assert (first.id, second.id, third.id) == ("T1", "T2", "T3")
    assert first.style == second.style != third.style
    assert all("cat" in t.fill("cat") and not t.text.endswith(" ") for t in other.templates)


def test_settings_come_from_the_file_then_known_tasks_then_defaults(folder, write):
    def settings(path, **options):
        return [(task.max_new_tokens, task.case_sensitive) for task in read_tasks(path, **options)]

    known = {name: Task(name, (), (), 9, True) for name in ("french", "other", "unused")}
    write(SETTINGS + "french,Substring,3.0", "tasks.csv")
    assert settings(folder) == [(3, False), (5, False)]
    assert settings(folder, known=known) == [(3, False), (9, True)]
    assert settings(folder / "pairs.csv") == [(5, False), (5, False)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("templates.tsv", TEMPLATES + "french\tA\ts\t{x} is", "line 2, field 'template': has no {X}"),
        ("templates.tsv", TEMPLATES + "french\tA\ts\t{X}\n" * 2, "line 3, field 'id': duplicate"),
        ("templates.tsv", TEMPLATES + "frnech\tA\ts\t{X}", "line 2, field 'task': unknown task"),
        ("tasks.csv", SETTINGS + "frnech,substring,5", "line 2, field 'task': unknown task"),
        ("tasks.csv", SETTINGS + "french,substring,5\n" * 2, "line 3, field 'task': duplicate"),
        ("tasks.csv", SETTINGS + "french,exact,5", "line 2, field 'match': unknown rule"),
        *(
            ("tasks.csv", SETTINGS + f"french,substring,{number}", "line 2, field 'max_new_tokens'")
            for number in ("0", "2.5", "1.000", "1001", "1e999", "five")
        ),
    ],
)
def test_a_bad_template_or_setting_is_located(folder, write, name, content, message):
    write(content, name)
    with refused(name, message):
        read_tasks(folder)


def test_templates_under_another_suffix_are_not_passed_over(folder, write):
    write(TEMPLATES + "french\tA\ts\t{X}", "Templates.tsv.txt")
    assert read_tasks(folder)[0].templates == (Template("A", "s", "{X}"),)
    write(TEMPLATES, "templates.csv")
    with refused("holds both"):
        read_tasks(folder)


def test_a_folder_needs_pairs(tmp_path):
    with refused("has no pairs.csv"):
        read_tasks(tmp_path)
