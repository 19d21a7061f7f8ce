import gzip
import io
import os
import subprocess
import sys

import pytest

from mechkit import progress
from mechkit.inputs.text import MAX_FILE_BYTES, MAX_JSON_DEPTH, parse_json, read_text
from tests.inputs.tables import ENCODINGS, refused


@pytest.mark.parametrize("encoding", ["utf-8", *ENCODINGS])
def test_encodings_give_the_same_text(write, encoding):
    text = "input,output\ncoffee,café\nthe price,“it’s” €5\n"
    assert read_text(write(text.replace("\n", "\r\n").encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_that_is_mostly_not_latin(write, encoding):
    text = "id,text\n" + "1,今日は天気がとても良いので一緒に散歩に行きましょう\n" * 9
    assert read_text(write(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["", "a", "é", "id\ncafé", "id\nit’s", "id\n20°C", "id\nÉTÉ\n"])
def test_short_files(write, text, encoding):
    assert read_text(write(text.encode(encoding))) == text


def table_of(words):
    return "input,output\n" + "".join(f"word{n},{word}\n" for n, word in enumerate(words.split()))


@pytest.mark.parametrize("word", ["£3", "€5", "café", "año", "à", "Größe", "¿qué?"])
def test_one_western_word_makes_no_other_page_of_a_small_table(write, word):
    text = table_of(f"cold small dark slow young weak empty early low {word}")
    assert read_text(write(text.encode("cp1252"))) == text


@pytest.mark.parametrize(
    ("page", "name", "words"),
    [
        ("cp1251", "Windows-1251", "кошка собака дом вода солнце Москва"),
        ("koi8-r", "KOI8-R", "кошка собака дом вода солнце Москва"),
        ("cp1253", "Windows-1253", "γάτα σκύλος σπίτι νερό ήλιος Άνδρος"),
        ("iso8859-7", "ISO 8859-7", "γάτα σκύλος σπίτι νερό ήλιος Άνδρος"),
        ("gbk", "GB 18030", "中国 北京 上海 太阳 大海 苹果"),
        ("cp950", "Big5", "中國 台北 上海 太陽 大海 蘋果"),
        ("shift-jis", "Shift JIS", "東京 ねこ いぬ 太陽 学校 テレビ"),
        ("euc-jp", "EUC-JP", "東京 ねこ いぬ 太陽 学校 テレビ"),
        ("euc-kr", "code page 949", "서울 고양이 강아지 태양 학교 사과"),
    ],
)
def test_a_code_page_is_read_and_named(write, monkeypatch, page, name, words):
    monkeypatch.setattr(progress, "_waiting", [])
    monkeypatch.setattr(progress, "_stream", shown := io.StringIO())
    assert read_text(write(table_of(words).encode(page))) == table_of(words)
    assert f"input.dat: read as {name}" in " ".join(shown.getvalue().split())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(write, encoding):
    text = "1,plain words\n" * 100_000 + "2,café\n"
    assert read_text(write(text.encode(encoding))) == text


@pytest.mark.parametrize(
    "text",
    [
        "id\n😀🎉 привет 今日は नमस्ते ┌─┐",
        "id\nÃ© â€™ \ufffd",
        "ID3,text\n1,é",
        "id\n+ZeVnLIqe- ~{ab~}",
        "id\n<meta charset=windows-1252> é",
        "id\n<meta charset=utf-16>.",
        "<?xml version='1.0' encoding='utf-16-le'?>",
        "# coding: cp1251\nid",
    ],
)
def test_utf8_that_looks_like_something_else(write, text):
    assert read_text(write(text)) == text


@pytest.mark.parametrize(
    ("content", "noticed"),
    [
        (b"id\ncafe\n", False),
        ("id\ncafé\n".encode(), False),
        ("id\ncafé\n".encode("utf-16"), False),
        ("input,output\ncoffee,café\n".encode("cp1252"), True),
        ("input,output\ntea,thé\n".encode() + "coffee,café\n".encode("cp1252"), True),
    ],
)
def test_a_code_page_is_never_assumed_silently(write, monkeypatch, content, noticed):
    monkeypatch.setattr(progress, "_waiting", [])
    monkeypatch.setattr(progress, "_stream", shown := io.StringIO())
    read_text(write(content))
    assert ("input.dat: read as " in " ".join(shown.getvalue().split())) == noticed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04\x14\x00", ".xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16), "is binary"),
        (gzip.compress(b"id,text", mtime=0)[:-3], "cannot be unpacked"),
        (b"%PDF-1.7\n", "is binary"),
        (bytes(range(256)), "is binary"),
        (b"id\n" + b"ab" * 100 + b"\x00\n", "line 2: holds the control character"),
        ("id\nab".encode("utf-16")[:-1], "cut short"),
        ("id\néé".encode()[:-1], "cut short"),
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


def test_the_limit_holds_for_what_is_unpacked(write):
    path = write(gzip.compress(b"a" * 500) + gzip.compress(b"b" * 500))
    assert read_text(path, limit=1000) == "a" * 500 + "b" * 500
    with refused("unpacks to more than 999 bytes"):
        read_text(path, limit=999)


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
        "import sys, mechkit.inputs.table, fixtures.steering.tasks;"
        "import fixtures.framing.behaviour_file, fixtures.framing.release;"
        "heavy = {'torch', 'chardet', 'numpy', 'pandas', 'pyarrow', 'filelock', 'urllib.request'};"
        "print(heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
