"""Parquet logs."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from .chunks import Chunk, DataError, check_names

MAGIC = b"PAR1"
_CHUNK_ROWS = 16384


def open_parquet(path: Path) -> Any:
    """Open a file so that it streams by page, and a huge row group is never held whole."""
    try:
        return pyarrow.parquet.ParquetFile(
            path, buffer_size=256 << 10, pre_buffer=False, page_checksum_verification=True
        )
    except pa.ArrowException as error:
        raise DataError(f"{path} is not a whole Parquet file: {error}") from error


class ParquetSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_parquet(path) as file:
            # pandas stores an unnamed index as a column, which is no feature.
            self.names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_names(path, self.names)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        first = 0
        with open_parquet(self.path) as file:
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
