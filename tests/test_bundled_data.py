"""The bundled data has the properties that its data card and the claims rely on."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from fixtures.steering import inputs
from fixtures.steering.choices import PROFILES
from mechkit import Given

FRAMING, STEERING = (
    Path(__file__).parents[1] / f"fixtures/{paper}/data" for paper in ("framing", "steering")
)
TELLINGS = ("sympathetic", "condemning", "abstract")
FIRST_PERSON = re.compile(r"\b(?:I|me|my|mine|myself|we|us|our|ours|ourselves)\b", re.IGNORECASE)
# A capitalised word after a word, comma or semicolon. One letter is "I" or a placeholder's initial.
MID_SENTENCE_CAPITAL = re.compile(r"(?<=[\w,;] )[A-Z][a-z]+")


def read_texts(name):
    lines = (FRAMING / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def read_table(name, delimiter=","):
    with (STEERING / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def pairs_of(task):
    return [row for row in PAIRS if row["task"] == task]


def alternatives(row):
    return row["alternatives"].split("|") if row["alternatives"] else []


def first_person(text):
    return len(FIRST_PERSON.findall(text))


def share_larger(rows, one, other, measure):
    gaps = [measure(row[one]) - measure(row[other]) for row in rows]
    return sum(gap > 0 for gap in gaps) / sum(gap != 0 for gap in gaps)


MYTHS = read_texts("greek_myths")
PLAYS = read_texts("shakespeare")
STYLE = read_texts("style_controlled")
SENTIMENT = read_texts("sentiment")
PAIRS = read_table("pairs.csv")
TASKS = [row["task"] for row in read_table("tasks.csv")]


def test_counts_and_unique_ids():
    assert [len(rows) for rows in (MYTHS, PLAYS, STYLE, SENTIMENT)] == [50, 50, 10, 30]
    assert len({row["id"] for row in MYTHS + PLAYS + STYLE + SENTIMENT}) == 140
    assert [sum(row["perpetrator"] for row in rows) for rows in (MYTHS, PLAYS, STYLE)] == [17, 17, 0]


def test_no_text_is_repeated():
    texts = [row[key] for row in MYTHS + PLAYS + STYLE for key in TELLINGS]
    texts += [row[key] for row in SENTIMENT for key in ("positive", "negative")]
    assert len(set(texts)) == len(texts)


def test_main_tellings_are_400_to_900_characters():
    for row in MYTHS + PLAYS:
        assert all(400 <= len(row[key]) <= 900 for key in TELLINGS), row["id"]


@pytest.mark.parametrize("measure", [len, first_person])
@pytest.mark.parametrize("rows", [MYTHS, PLAYS], ids=["myths", "plays"])
def test_surface_features_do_not_separate_the_sides(rows, measure):
    assert 0.35 <= share_larger(rows, "sympathetic", "condemning", measure) <= 0.65


def test_length_does_not_separate_sentiment():
    assert 0.35 <= share_larger(SENTIMENT, "positive", "negative", len) <= 0.65


def test_style_triplets_are_matched_in_length_and_person():
    for row in STYLE:
        lengths = [len(row[key]) for key in TELLINGS]
        assert max(lengths) <= 1.03 * min(lengths), row["id"]
        assert not any(first_person(row[key]) for key in TELLINGS), row["id"]


def test_abstract_tellings_have_no_names_and_no_first_person():
    for row in MYTHS + PLAYS + STYLE:
        assert not MID_SENTENCE_CAPITAL.findall(row["abstract"]), row["id"]
        assert not first_person(row["abstract"]), row["id"]


def test_name_map_removes_every_name_of_the_first_forty_myths():
    names = json.loads((FRAMING / "name_map.json").read_text(encoding="utf-8"))
    mapped = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b")
    placeholders = {word for value in names.values() for word in value.split()}
    assert [row["id"] for row in MYTHS[:40]] == [f"myth-{n:03}" for n in range(1, 41)]
    for row in MYTHS[:40]:
        for key in TELLINGS:
            text = mapped.sub(lambda match: names[match[0]], row[key])
            assert not mapped.findall(text), row["id"]
            assert set(MID_SENTENCE_CAPITAL.findall(text)) <= placeholders, row["id"]


def test_pairs_cover_the_twelve_tasks():
    assert len(TASKS) == 12
    assert {row["task"] for row in PAIRS} == set(TASKS)
    assert len(PAIRS) == 945


@pytest.mark.parametrize("task", TASKS)
def test_task_has_enough_distinct_pairs(task):
    rows = pairs_of(task)
    assert len({row["input"] for row in rows}) == len(rows) >= 65
    for row in rows:
        words = [row["input"], row["output"], *alternatives(row)]
        assert all(word and word == word.strip() for word in words), row
        assert len(set(words)) == len(words), row


@pytest.mark.parametrize(
    ("task", "derive"),
    [
        ("reverse_word", lambda word: word[::-1]),
        ("first_letter", lambda word: word[0].upper()),
        ("capitalize", str.upper),
    ],
)
def test_derived_answers(task, derive):
    for row in pairs_of(task):
        assert row["output"] == derive(row["input"])


@pytest.mark.parametrize("task", ["hypernym", "object_color"])
def test_shared_answers_form_separate_categories(task):
    rows = pairs_of(task)
    sizes = Counter(row["output"] for row in rows)
    assert 8 <= len(sizes) <= 12
    assert min(sizes.values()) >= 5
    assert not sizes.keys() & {word for row in rows for word in alternatives(row)}


def test_the_probe_set_has_far_more_categories_than_a_top_ten():
    rows = read_table("probe_pairs.csv")
    sizes = Counter(row["output"] for row in rows)
    assert (len(sizes), set(sizes.values()), len({row["input"] for row in rows})) == (36, {4}, 144)


@pytest.mark.parametrize(("kept", "probed"), [(80, 144), (79, 0)])
def test_the_probe_set_serves_the_bundled_hypernym_task_alone(tmp_path, kept, probed):
    assert {task.name for task in inputs.bundled_tasks() if task.probe_pairs} == {"hypernym"}
    lines = [",".join(row.values()) for row in pairs_of("hypernym")[:kept]]
    (file := tmp_path / "mine.csv").write_text("\n".join([",".join(PAIRS[0]), *lines]))
    (task,) = inputs.load(Given({"tasks": file.name}, PROFILES["paper"], [], tmp_path, tmp_path)).content
    assert len(task.probe_pairs) == probed


def test_eight_templates_a_task():
    rows = read_table("templates.tsv", delimiter="\t")
    assert len(rows) == 96
    assert {(row["task"], row["id"]) for row in rows} == {(t, f"T{n}") for t in TASKS for n in range(1, 9)}
    assert all(row["template"].count("{X}") == 1 for row in rows)
