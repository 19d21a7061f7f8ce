"""Reading users' files as they are really saved. The names in `__all__` are public."""

from mechkit.inputs._messages import quote, refusal
from mechkit.inputs.table import Columns, Row, read_table, require_unique
from mechkit.inputs.text import normalise, parse_json, read_text, unfence
from mechkit.paths import as_path, as_text

__all__ = [
    "Columns",
    "Row",
    "as_path",
    "as_text",
    "normalise",
    "parse_json",
    "quote",
    "read_table",
    "read_text",
    "refusal",
    "require_unique",
    "unfence",
]
