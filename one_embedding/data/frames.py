"""Data in memory: pandas and polars frames, Arrow tables, dicts of columns and lists of records."""

import datetime
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Number
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import xxhash

from .chunks import Chunk, DataError, Form, Piece, Source, Wanted, check_names
from .columns import is_list, names_and_structs, select

_CHUNK_ROWS = 16384
_SCALARS = (str, Number, Decimal, UUID, datetime.date, np.generic)


def is_frame(data: Any) -> bool:
    is_records = isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)
    return is_records or hasattr(data, "keys") or hasattr(data, "__arrow_c_stream__")


def columns_of(data: Any) -> dict[str, Any]:
    """Return each column's values, as they are."""
    if isinstance(data, list | tuple):
        if not all(isinstance(record, Mapping) for record in data):
            raise DataError("A list must hold records: dicts from the columns' names to their values.")
        names = dict.fromkeys(itertools.chain.from_iterable(data))
        pairs = [(name, [record.get(name) for record in data]) for name in names]
    elif hasattr(data, "keys"):
        if hasattr(data, "reset_index") and all(name and name not in data for name in data.index.names):
            data = data.reset_index()  # as pandas' own files have it
        pairs = [(name, data[name]) for name in data.keys()]  # noqa: SIM118
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise DataError(
            f"The input must be a frame, a dict of columns or a list of records, not {type(data).__name__}."
        )
    if len(columns := {str(name): values for name, values in pairs}) < len(pairs):
        check_names("The input", [str(name) for name, _ in pairs])
    return columns


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_text(field) for name, field in value.items()}
    if isinstance(value, list | tuple | set | np.ndarray):
        return [_as_text(entry) for entry in value]
    if not isinstance(value, _SCALARS):
        return value
    return str(value) if value == value else None


def as_array(name: str, values: Any) -> Any:
    """Values that no Arrow type holds unchanged, such as a mix of types, become text, which means the same."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Mapping):
        raise DataError(f"The column {name!r} is a dict, not a list of values. With pandas, use to_dict('list').")
    if isinstance(values, str | bytes | set) or not hasattr(values, "__iter__"):
        raise DataError(f"The column {name!r} must be a sequence of values, not {type(values).__name__}.")
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.size:
        return pa.FixedSizeListArray.from_arrays(as_array(name, values.reshape(-1)), values.shape[1])
    values = values if hasattr(values, "__len__") else list(values)
    try:
        array = pa.array(values, from_pandas=True)
        # Among Python's objects, Arrow cuts a time to the first one's kind and to microseconds.
        holds_times = pa.types.is_temporal(array.type.value_type if is_list(array) else array.type)
        if not holds_times or str(getattr(values, "dtype", "object")) != "object":
            return array
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        pass
    try:
        return pa.array(_as_text(list(values)), from_pandas=True)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise DataError(f"The column {name!r} must hold single values, or lists of them: {error}") from error


class Frame(Source):
    """A column that cannot be converted is an error only if it is read."""

    path, name = "The input", "frame"

    def __init__(self, columns: Mapping[str, Any]) -> None:
        arrays, self._errors = {}, {}
        for name, values in columns.items():
            try:
                arrays[name] = as_array(name, values)
            except DataError as error:
                self._errors[name] = error
        if len(sizes := {len(array): name for name, array in arrays.items()}) > 1:
            lengths = ", ".join(f"{name} has {size}" for size, name in sizes.items())
            raise DataError(f"The columns differ in length: {lengths}.")
        self._table, self.form = pa.table(arrays), Form()
        names, self.structs = names_and_structs(self._table.schema)
        self.names = [*names, *self._errors]
        check_names(self.path, self.names)

    def open(self, form: Form) -> Source:
        self.form = form
        return self

    def digest(self) -> str:
        """Hash the values as Parquet has them, since equal arrays need not have equal buffers."""
        digest = xxhash.xxh3_128(repr(self.names).encode())
        for start in range(0, len(self._table), _CHUNK_ROWS):
            sink = pa.BufferOutputStream()
            rows = self._table.slice(start, _CHUNK_ROWS).combine_chunks()
            pyarrow.parquet.write_table(rows, sink, compression="none", use_dictionary=False, store_schema=False)
            data = sink.getvalue()
            footer = int.from_bytes(data[-8:-4], "little") + 8  # it names the library's version
            digest.update(data[:-footer])
        return digest.hexdigest()

    def has_changed(self) -> bool:
        return False

    def count_rows(self) -> int:
        return len(self._table)

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        if errors := [self._errors[name] for name in columns if name in self._errors]:
            raise errors[0]
        table = select(self._table, columns)
        for start in range(0, len(table), _CHUNK_ROWS):
            rows = table.slice(start, _CHUNK_ROWS)
            yield Piece(len(rows), functools.partial(Chunk, rows, functools.partial(self._place, start)))

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"
