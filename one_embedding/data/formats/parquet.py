"""Parquet logs."""

import functools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._io.parquet import open_file
from ..chunks import Chunk, DataError, Form, Piece, Source, Wanted, check_names, unread
from ..columns import names_and_structs, select
from ..standard_input import StandardInput
from .lines import File

_MAGIC = b"PAR1"
_CHUNK_ROWS, _CHUNK_VALUES = 16384, 1 << 21


def _chunk_rows(group: Any) -> int:
    """Long lists and wide rows come fewer at a time."""
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(min(_CHUNK_ROWS, _CHUNK_VALUES * group.num_rows // max(values, 1)), 1)


class ParquetSource(Source):
    def __init__(self, path: File, form: Form) -> None:
        if isinstance(path, StandardInput):
            raise DataError("Parquet is read from its end, so it cannot come from standard input. Name the file.")
        self.path, self.form = path, form
        with open_file(path) as file:
            names, self.structs = names_and_structs(file.schema_arrow)
            self._rows = int(file.metadata.num_rows)
        # pandas stores an unnamed index as a column, which is no feature.
        self.names = [name for name in names if name and not name.startswith("__index_level_")]
        check_names(path, self.names)

    @staticmethod
    def recognises(path: File) -> bool:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC or path.suffix.lower() == ".parquet"

    def count_rows(self) -> int:
        return self._rows

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        first, is_local = 0, isinstance(self.path, Path)  # Arrow's threads would queue for a Python file
        with open_file(self.path) as file:
            try:
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    if is_wanted is not None and not is_wanted(first, group.num_rows):
                        yield unread(group.num_rows)
                        first += group.num_rows
                        continue
                    for batch in file.iter_batches(_chunk_rows(group), [number], list(columns), use_threads=is_local):
                        yield Piece(len(batch), functools.partial(self._chunk, batch, columns, first))
                        first += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.path} is damaged after row {first}: {error}") from error

    def _chunk(self, batch: Any, columns: Sequence[str], first: int) -> Chunk:
        return Chunk(select(pa.table(batch), columns), lambda row: f"{self.path}, row {first + row + 1}")
