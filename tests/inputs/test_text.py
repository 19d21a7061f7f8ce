import os
import subprocess
import sys

import pytest

from mechkit.inputs.text import MAX_FILE_BYTES, MAX_JSON_DEPTH, parse_json, read_text
from tests.inputs.tables import ENCODINGS, refused


@pytest.mark.parametrize("encoding", ["utf-8", *ENCODINGS])
def test_encodings_give_the_same_text(write, encoding):
    assert read_text(write("id,café\r\n“it’s” €5\r\n".encode(encoding))) == "id,café\n“it’s” €5\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_that_is_mostly_not_latin(write, encoding):
    text = "id,text\n" + "1,今日は天気がとても良いので一緒に散歩に行きましょう\n" * 9
    assert read_text(write(text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04\x14\x00", ".xlsx"),
        (b"\x1f\x8b\x08", "gzip"),
        (bytes(range(256)), "binary"),
        (b"id\nab\x00\n", "line 2: holds the control character"),
        ("id\ncafé\n".encode() + "café".encode("cp1252"), "line 3: is partly UTF-8"),
        ("id\nпривет".encode("cp1251"), "line 2: the encoding is neither"),
        ("id\ncafé".encode("mac-roman"), "line 2: the encoding is neither"),
        ("id\nab".encode("utf-16")[:-1], "line 2: is not valid UTF-16"),
    ],
)
def test_what_is_not_text_is_refused(write, content, message):
    with refused("input.dat", message):
        read_text(write(content))


def test_only_regular_files_are_read(tmp_path):
    with refused("a folder"):
        read_text(tmp_path)
    with refused(r"two\nlines", "no such file"):
        read_text(tmp_path / "two\nlines")
    with refused("cannot be read"):
        read_text(tmp_path / ("x" * 5000))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with refused("a pipe"):
        read_text(tmp_path / "pipe")


def test_size_limit(write):
    path = write("abc")
    assert read_text(path, limit=3) == "abc"
    os.truncate(path, MAX_FILE_BYTES + 1)
    with refused(f"the limit is {MAX_FILE_BYTES:,}"):
        read_text(path)


def test_json_keeps_its_types():
    assert (
        repr(parse_json(' {"a": [1, 2.0, null, true, "NaN"]}\n', "f")) == "{'a': [1, 2.0, None, True, 'NaN']}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"b": 1, "b": 2}}', "'b' appears twice"),
        ("[NaN]", "finite"),
        ("[-Infinity]", "finite"),
        ("[1e999]", "finite"),
        pytest.param("9" * 5000, "digits", id="long-number"),
        pytest.param("[" * 200_000, "nested", id="deep"),
        ('{\n"a": }', "line 2: not valid JSON"),
        ("{} {}", "not valid JSON"),
        ("", "not valid JSON"),
    ],
)
def test_json_is_strict(text, message):
    with refused("report.json", message):
        parse_json(text, "report.json")


def test_nesting_limit_is_exact():
    deepest = "[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH
    assert str(parse_json(deepest, "f")) == deepest
    with refused("nested"):
        parse_json(f'{{"a": {deepest}}}', "f")


def test_readers_import_nothing_heavy():
    code = (
        "import sys, mechkit.inputs.behaviour, mechkit.inputs.release, mechkit.inputs.tasks;"
        "print({'torch', 'numpy', 'pandas', 'filelock', 'urllib.request'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
