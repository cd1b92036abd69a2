"""Parquet logs."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ...store.formats.parquet import open_file
from .chunks import Chunk, DataError, check_names

MAGIC = b"PAR1"
_CHUNK_ROWS = 16384


class ParquetSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_file(path) as file:
            # pandas stores an unnamed index as a column, which is no feature.
            self.names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_names(path, self.names)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        first = 0
        with open_file(self.path) as file:
            bytes_per_row = self.path.stat().st_size / max(file.metadata.num_rows, 1)
            try:
                for group in range(file.num_row_groups):
                    for batch in file.iter_batches(_CHUNK_ROWS, [group], list(columns), use_threads=False):
                        yield Chunk(pa.table(batch), functools.partial(self._place, first), len(batch) * bytes_per_row)
                        first += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.path} is damaged after row {first}: {error}") from error

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"
