"""From a request's raw values to examples."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ..data.chunks import Chunk, DataError
from ..data.examples import Examples, convert, find_columns
from ..data.schema import Schema
from ..train.scorer import BATCH_ROWS


class _Request(NamedTuple):
    path: str
    names: list[str]


def examples_of(columns: Any, schema: Schema) -> Iterator[Examples]:
    """`columns` maps names to sequences of raw values, as a dict, a DataFrame or an Arrow table does."""
    names = columns.column_names if hasattr(columns, "column_names") else list(columns)
    spelling = find_columns(_Request("The input", list(map(str, names))), schema, training=False, labelled=False)
    table = _table(columns, list(dict.fromkeys(spelling.values())))
    return (convert(chunk, schema, spelling, read_targets=None) for chunk in _chunks(table))


def _chunks(table: pa.Table) -> Iterator[Chunk]:
    def place(start: int, row: int) -> str:
        return f"The input, row {start + row + 1}"

    for start in range(0, len(table), BATCH_ROWS):
        yield Chunk(table.slice(start, BATCH_ROWS), functools.partial(place, start))


def _table(columns: Any, names: list[str]) -> pa.Table:
    arrays = {}
    for name in names:
        values = columns[name]
        try:
            if isinstance(values, str | bytes):
                raise TypeError("it is one value")
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            arrays[name] = values if is_arrow else pa.array(values, from_pandas=True)
        except (TypeError, OverflowError, pa.ArrowException) as error:
            raise DataError(f"The column {name!r} must be a sequence of values of one type: {error}") from error
    if len(sizes := {len(array): name for name, array in arrays.items()}) > 1:
        raise DataError(
            f"The columns differ in length: {', '.join(f'{name} has {size}' for size, name in sizes.items())}."
        )
    return pa.table(arrays)
