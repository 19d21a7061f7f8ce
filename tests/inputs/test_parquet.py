import datetime
import math

import pyarrow as pa
import pytest

from mechkit.inputs import Columns, read_table, table
from tests.inputs.tables import parquet, refused

COLUMNS = Columns(("id",), ("value",))


@pytest.mark.parametrize(
    ("cells", "raw"),
    [
        (pa.array([7, None]), ["7", None]),
        (pa.array([0.1, math.nan], pa.float32()), ["0.1", None]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([datetime.date(2024, 2, 1), None]), ["2024-02-01", None]),
        (pa.array(["NA", "NA"]).dictionary_encode(), ["NA", "NA"]),
        (pa.array(["é".encode(), b""]), ["é", ""]),
        (pa.array([[1, 2], []], pa.large_list(pa.int8())), [["1", "2"], []]),
        (pa.array([None, None]), [None, None]),
        (pa.array([{"a": "b"}, None]), [{"a": "b"}, None]),
    ],
)
def test_cells_are_text(write, cells, raw):
    rows = read_table(write(parquet({"image": [b"\xff"] * 2, " Value": cells, "ID": [1, 2]})), COLUMNS)
    assert [(row.line, row.text("id"), row.raw("value")) for row in rows] == [
        (1, "1", raw[0]),
        (2, "2", raw[1]),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a"]}, "has the columns 'text', and lacks id"),
        ({"id": ["a"], "ID": ["b"]}, "is given twice"),
        ({"id": [b"\xff"]}, "cannot be read as Parquet"),
        ({"id": range(table.MAX_ROWS + 1)}, "more than 100,000 rows"),
    ],
)
def test_a_faulty_table_is_refused(write, columns, message):
    with refused("input.dat", message):
        read_table(write(parquet(columns)), COLUMNS)


def test_the_limit_holds_for_a_value_that_is_stored_once_and_repeated(write, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 100_000)
    assert len(read_table(write(parquet({"id": ["a" * 1000] * 90})), COLUMNS)) == 90
    with refused("unpacks to more than 100,000 bytes"):
        read_table(write(parquet({"id": ["a" * 1000] * 110})), COLUMNS)


def test_text_may_begin_as_parquet_does(write):
    assert read_table(write("PAR1,id\nx,7"), COLUMNS)[0].text("id") == "7"
