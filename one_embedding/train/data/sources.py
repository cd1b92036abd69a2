"""Opening input files, and finding columns in them."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from . import parquet
from .chunks import DataError, Source
from .tsv import TsvSource


def open_source(path: Path, known_names: Sequence[str]) -> Source:
    """Open a Parquet or TSV file. `known_names` tell a TSV header from a row."""
    if not path.is_file():
        raise DataError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}. Name the data files."
        )
    with path.open("rb") as file:
        is_parquet = file.read(len(parquet.MAGIC)) == parquet.MAGIC or path.suffix.lower() == ".parquet"
    return parquet.ParquetSource(path) if is_parquet else TsvSource(path, known_names)


def find_column(source: Source, name: str) -> str:
    """Return a column's name as this file spells it."""
    spellings = {own.casefold(): own for own in source.names}
    if name.casefold() not in spellings:
        nearest = difflib.get_close_matches(name.casefold(), spellings, n=1)
        hint = f" The nearest is {spellings[nearest[0]]!r}." if nearest else ""
        raise DataError(f"{source.path} has no column {name!r}.{hint}")
    return spellings[name.casefold()]
