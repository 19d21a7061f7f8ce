"""A Parquet file's cells, as text. Imported only when such a file is read."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mechkit.inputs._messages import refusal

# A value that many rows repeat is stored once, so only unpacking shows a table's size.
_ROWS_AT_ONCE = 32


class Parquet:
    def __init__(self, data: bytes, source: str) -> None:
        self._source = source
        with self._errors():
            self._file = pq.ParquetFile(pa.BufferReader(data))
            self.header: list[str] = self._file.schema_arrow.names
            self.count: int = self._file.metadata.num_rows

    def rows(self, names: Sequence[str], limit: int) -> Iterator[tuple[Any, ...]]:
        """Those columns of each row, which together may unpack to `limit` bytes."""
        size = 0
        with self._errors():
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                columns = [_as_text(batch[name]) for name in names]
                if (size := size + sum(column.nbytes for column in columns)) > limit:
                    raise refusal(self._source, f"unpacks to more than {limit:,} bytes; use a smaller file")
                yield from zip(*(column.to_pylist() for column in columns), strict=True)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise refusal(self._source, f"cannot be read as Parquet ({reason})") from None


def _as_text(column: Any) -> Any:
    """Lists become lists of text, and what is nested otherwise stays as it is."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(column.is_nan(), None, column)  # pandas' empty cell.
    item = getattr(column.type, "value_type", None)
    if not pa.types.is_nested(column.type):
        return column.cast(pa.string())
    return column if item is None or pa.types.is_nested(item) else column.cast(pa.list_(pa.string()))
