import os

import pytest

from mechkit.inputs import table
from mechkit.inputs.table import Columns, read_table
from tests.inputs.tables import FORMATS, refused

COLUMNS = Columns(("id", "text"), ("note",))


def read(path):
    return [(row.line, row.text("id"), row.text("text")) for row in read_table(path, COLUMNS)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('Title\n\nid,text\na,"x\n\ny"\n\nb,z', [(4, "a", "x\n\ny"), (8, "b", "z")]),
        ('[\n{"id": "a",\n"text": "x"},\n\n{"id": "b", "text": "y"}]', [(2, "a", "x"), (5, "b", "y")]),
        ('{"id": 7, "text": 1.50}\n{"id": 8, "text": true}', [(1, "7", "1.50"), (2, "8", "true")]),
        ('id, text\na, "x, y"', [(2, "a", "x, y")]),
        ("id,text,note\na,x", [(2, "a", "x")]),
        ("id,text\na,x,\nb,y,", [(2, "a", "x"), (3, "b", "y")]),
        ("id;text\na;x, y, z", [(2, "a", "x, y, z")]),
        ('id\ttext\na\t"{X}" means', [(2, "a", '"{X}" means')]),
        ("id,text\n#1,x\u2028y", [(2, "#1", "x\u2028y")]),
        ("```\nid,text\na,x\n```\n", [(3, "a", "x")]),
    ],
)
def test_rows_and_their_lines(write, content, rows):
    assert read(write(content)) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "the file is empty"),
        ("Some prose\nand more", "line 1: found neither JSON nor a header"),
        ("a,b\nc,d", "line 1, field 'id': has the columns 'a', 'b', and lacks id, text;"),
        ("Mine, v2\na;b;c\n1;2;3", "line 2, field 'id': has the columns 'a', 'b', 'c', and lacks id, text;"),
        ("Title\nid,txet\na,b", "line 2, field 'text': has the columns 'id', 'txet', and lacks text;"),
        (",".join("abcdefghijklmn"), "'k', 'l' and 2 more, and lacks id, text;"),
        ('[{"a": 1, "b": 2}]', "line 1: has the columns 'a', 'b', and lacks id, text;"),
        (
            '\n{"ID": 1}\n{"b": 2, "id": 2}',
            "line 2, field 'text': has the columns 'ID', 'b', 'id', and lacks text;",
        ),
        ('{"id": 1}\n{"id": 2, "text": "x"}', "line 1, field 'text': is missing or null"),
        ("id,text,Text\na,b,c", "line 1, field 'text': is given twice"),
        ("a,x\nid,text\nb,y", "line 1: looks like a row"),
        ("id,text\na,x\nb,y, z", "line 3: has 3 cells"),
        ("id,text,note\na,x,\nb,y, z,", "line 3: has 4 cells"),
        ("id,text,\na,x,\nb,y, z", "line 3: has 3 cells"),
        ('id,text\na,x\nb,"y\nc,z', "line 3: a quoted cell does not end"),
        ('id,text\na,"x" and y', "line 2: a quoted cell does not end"),
        ('id\ttext\na\t"x\nb\ty"', "line 2: a quote opens here"),
        ('id\ttext\na\t"x ""y"""\nb\t"z" w', "line 3: a quoted cell does not end"),
        ('{"id": "a", "text": "x"}\n{"id": "b", "text"}', "line 2: not valid JSON"),
        ('{"id": "a", "text": "x"}\n{"id": "b", "id": "c"}', "line 2: the key 'id' appears twice"),
        ('{"id": "a", "text": "x", "Text": "y"}', "field 'text': is given twice"),
        ('[{"id": "a", "text": "x"},\n', "no closing ]"),
        ('[["id", "text"]]', "must be a JSON object"),
        ('{"rows": [{"id": "a", "text": "x"}]}', "give an array of rows"),
        ('{"id": "a", "text": ["x"]}', "field 'text': holds a list"),
        ('{"id": "a", "text": null}', "field 'text': is missing or null"),
        ('{"id": "a", "text": "\\ud83d"}', "field 'text': holds half"),
        ('{"id": "a", "text": "\\u0000"}', "field 'text': holds the control character"),
        pytest.param('{"id": ' + "[" * 100_000, "nested", id="deep"),
    ],
)
def test_faults_are_named_not_guessed_at(write, content, message):
    with refused("input.dat", message):
        read(write(content))


@pytest.mark.parametrize("dump", FORMATS.values(), ids=FORMATS)
def test_row_limit(write, monkeypatch, dump):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    row = {"id": "a", "text": "x"}
    assert len(read(write(dump([row] * 3)))) == 3
    with refused("more than 3 rows"):
        read(write(dump([row] * 4)))


@pytest.mark.parametrize("dump", FORMATS.values(), ids=FORMATS)
def test_a_long_cell_is_whole_or_refused(write, dump):
    longest = "x" * table.MAX_CELL_CHARACTERS
    assert read(write(dump([{"id": "a", "text": longest}])))[0][2] == longest
    for text in (longest + "x", longest * 2):
        with refused("line", "longer than 100,000"):
            read(write(dump([{"id": "a", "text": text}])))


def test_line_and_size_limits(write):
    path = write("id,text" + "\n" * (table.MAX_LINES + 1))
    with refused("more than 2,000,000 lines"):
        read(path)
    os.truncate(path, table.MAX_TABLE_BYTES + 1)
    with refused(f"the limit is {table.MAX_TABLE_BYTES:,}"):
        read(path)
