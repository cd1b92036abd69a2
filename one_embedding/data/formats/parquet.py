"""Parquet logs."""

import functools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._io.parquet import open_file
from ..chunks import Chunk, DataError, Form, Piece, check_names

_MAGIC = b"PAR1"
_CHUNK_ROWS, _CHUNK_VALUES = 16384, 1 << 21


def _chunk_rows(group: Any) -> int:
    """Long lists and wide rows come fewer at a time."""
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(min(_CHUNK_ROWS, _CHUNK_VALUES * group.num_rows // max(values, 1)), 1)


class ParquetSource:
    def __init__(self, path: Path, form: Form) -> None:
        self.path, self.form = path, form
        with open_file(path) as file:
            # pandas stores an unnamed index as a column, which is no feature.
            self.names = [name for name in file.schema_arrow.names if name and not name.startswith("__index_level_")]
            self._rows = int(file.metadata.num_rows)
        check_names(path, self.names)

    @staticmethod
    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC or path.suffix.lower() == ".parquet"

    def count_rows(self) -> int:
        return self._rows

    def pieces(self, columns: Sequence[str], numeric: Collection[str] = ()) -> Iterator[Piece]:
        first = 0
        with open_file(self.path) as file:
            try:
                for group in range(file.num_row_groups):
                    size = _chunk_rows(file.metadata.row_group(group))
                    for batch in file.iter_batches(size, [group], list(columns), use_threads=False):
                        place = functools.partial(self._place, first)
                        yield Piece(len(batch), functools.partial(Chunk, pa.table(batch), place))
                        first += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.path} is damaged after row {first}: {error}") from error

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"
