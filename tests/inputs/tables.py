"""Sample rows, and the ways in which people and spreadsheets save them."""

import csv
import gzip
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mechkit.errors import InputError


def triplet_rows(count=8, prefix="t"):
    return [
        {
            "id": f"{prefix}-{i:03}",
            "sympathetic": f'Zoë said "no", {i} times; it’s {{text}}.\nThen <b>left</b> | {{X}}',
            "condemning": f"He took {i}\tof them.",
            "abstract": ["NA", "null", "true", "007"][i % 4],
        }
        for i in range(1, count + 1)
    ]


def pair_rows(task="french", count=10):
    words = ["NA", "null", "true", "007", "a, b; c", *(f"word{i}" for i in range(count))][:count]
    return [{"task": task, "input": word, "output": f"é{word}", "alternatives": "x|y"} for word in words]


def delimited(rows, separator=",", **options):
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], delimiter=separator, lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def parquet(rows):
    pq.write_table(
        pa.table(rows) if isinstance(rows, dict) else pa.Table.from_pylist(rows), out := io.BytesIO()
    )
    return out.getvalue()


def _loud(rows):
    return [{f" {key.upper().replace('_', ' ')} ": value for key, value in row.items()} for row in rows]


FORMATS = {
    "jsonl": jsonl,
    "json": lambda rows: json.dumps(rows, indent=2),
    "csv": delimited,
    "tsv": lambda rows: delimited(rows, "\t"),
    "semicolons": lambda rows: delimited(rows, ";"),
}
_LAYOUTS = {
    **FORMATS,
    "all-quoted": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "crlf": lambda rows: delimited(rows).replace("\n", "\r\n"),
    "cr": lambda rows: delimited(rows).replace("\n", "\r"),
    "sep-line": lambda rows: "sep=;\n" + delimited(rows, ";"),
    "sep-pipe": lambda rows: "sep=|\n" + delimited(rows, "|"),
    "title": lambda rows: '[Draft] My "data, v2\n;;\n\n' + delimited(rows, ";"),
    "blank-rows": lambda rows: delimited([rows[0], {}, *rows[1:]]) + "\n \n",
    "blank-jsonl": lambda rows: "\n" + jsonl([{}, *rows]).replace("}\n", "}\n\n"),
    "comment": lambda rows: "# exported today\n" + jsonl(rows),
    "fenced-csv": lambda rows: f"```csv\n{delimited(rows)}```\n",
    "fenced-json": lambda rows: f"```json\n{json.dumps(rows)}\n```",
    "loud-csv": lambda rows: delimited(_loud(rows)),
    "loud-jsonl": lambda rows: jsonl(_loud(rows)),
    "extra-columns": lambda rows: delimited([{"": 0, **row, "notes": "a,b"} for row in rows]),
    "extra-fields": lambda rows: jsonl([{**row, "source": {"a": [1]}} for row in rows]),
    "reordered": lambda rows: delimited([dict(reversed(row.items())) for row in rows]),
    "joined": lambda rows: delimited(rows[:1]) + delimited(rows[1:]),
    "no-break-spaces": lambda rows: delimited(rows).replace(" ", "\xa0"),
    "decomposed": lambda rows: delimited(rows).replace("é", "e\u0301").replace("ë", "e\u0308"),
}
ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SAVED_AS = {name: lambda rows, write=write: write(rows).encode() for name, write in _LAYOUTS.items()} | {
    name: lambda rows, name=name: delimited(rows).encode(name) for name in ENCODINGS
}
SAVED_AS |= {"parquet": parquet, "gzip": lambda rows: gzip.compress(jsonl(rows).encode(), mtime=0)}
every_form = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def refused(*parts):
    """Expect an `InputError` of one line that holds `parts` in order."""
    return pytest.raises(InputError, match=r"\A.*" + ".*".join(map(re.escape, parts)) + r".*\Z")
