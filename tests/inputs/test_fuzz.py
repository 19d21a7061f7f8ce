"""Any bytes give a result or a one-line `InputError`, and any text survives every format."""

import json
import os
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.framing.behaviour_file import read_behaviour
from fixtures.framing.triplets import Triplet, read_contrasts, read_triplets
from fixtures.steering.tasks import read_tasks
from mechkit.errors import InputError
from mechkit.inputs.text import parse_json, read_text
from tests.inputs.tables import FORMATS, jsonl, pair_rows, triplet_rows

EXAMPLES = int(os.environ.get("MECHKIT_FUZZ_EXAMPLES", "60"))
TOML = b'prompt = "{text}"\nanswers = ["a", "b"]\npairs = "pairs.jsonl"\n'
SAMPLES = {
    read_triplets: [dump(triplet_rows()).encode() for dump in FORMATS.values()],
    read_contrasts: [dump(triplet_rows()).encode() for dump in FORMATS.values()],
    read_tasks: [dump(pair_rows()).encode() for dump in FORMATS.values()],
    read_behaviour: [TOML],
}
SYNTAX = [*'"\n\r\t,;[]{}\\|=#\0', "sep=", "null", "NaN", "\\ud800", "\ufeff", "```\n"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "pairs.jsonl").write_bytes(jsonl(triplet_rows()).encode())
    return folder / "input"


@st.composite
def damaged(draw, samples):
    content = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(content)))
        insert = draw(st.sampled_from(SYNTAX).map(str.encode) | st.binary(max_size=3))
        content = content[:at] + insert + content[at + draw(st.sampled_from([0, 1, 9, 9999])) :]
    return content


def outcome(read, path):
    try:
        read(path)
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize("read", SAMPLES)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_a_damaged_file_gives_a_result_or_one_line(path, read, data):
    path.write_bytes(data.draw(damaged(SAMPLES[read]) | st.binary()))
    message = outcome(read, path)
    assert message is None or (message.isprintable() and message.startswith(str(path.parent)))


@settings(max_examples=EXAMPLES)
@given(damaged([b'{"a": [1, 2.5e3, null], "b": {"c": "d"}}']))
def test_json_that_is_accepted_means_what_the_standard_library_reads(path, content):
    path.write_bytes(content)
    try:
        value = parse_json(read_text(path), path)
    except InputError:
        return
    assert value == json.loads(read_text(path))


characters = st.characters(exclude_categories=("Cs", "Cc"), exclude_characters="\xa0")


@settings(max_examples=EXAMPLES)
@given(st.text(characters | st.sampled_from("\n\t,")))
def test_valid_utf8_is_read_as_utf8(path, text):
    path.write_bytes(text.encode())
    assert read_text(path) == text.lstrip("\ufeff")


texts = (
    st.lists(st.text(characters, max_size=6) | st.sampled_from([s for s in SYNTAX if s not in "\r\0"]))
    .map(lambda parts: unicodedata.normalize("NFC", "".join(parts)).strip())
    # In TSV, such a cell cannot be told from rows taken in by a stray quote, and is refused.
    .filter(lambda text: text and not ("\n" in text and text.count("\t") >= 3))
)


@settings(max_examples=EXAMPLES)
@given(st.tuples(texts, texts, texts, texts), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_text_survives_every_format(path, cells, encoding):
    row = dict(zip(("id", "sympathetic", "condemning", "abstract"), cells, strict=True))
    for dump in FORMATS.values():
        path.write_bytes(dump([row]).encode(encoding))
        assert read_triplets(path, minimum=1) == (Triplet(*cells),)
