"""Opening Parquet files."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from .remote import RemotePath


def open_file(path: Path | RemotePath) -> Any:
    """Open a file so that it streams by page, and a huge row group is never held whole."""
    try:
        return pyarrow.parquet.ParquetFile(
            path if isinstance(path, Path) else path.open("rb"),
            buffer_size=256 << 10,
            pre_buffer=False,
            page_checksum_verification=True,
        )
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file: {error}") from error
