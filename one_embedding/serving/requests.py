"""From a request's raw values to examples."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..data import values
from ..data.chunks import Chunk, DataError, check_names, folded, id_column
from ..data.columns import is_list, is_text, matches, plain
from ..data.examples import Examples, convert, find_columns, time_keys
from ..data.frames import Frame, as_array, columns_of
from ..data.schema import Schema
from . import limits


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__iter__") or getattr(value, "ndim", 1) == 0


def _needed(columns: Mapping[str, Any], inputs: Mapping[str, str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the columns that the model reads, under its own names, and the structs that hold some."""
    for name, column in columns.items():
        path = folded(f"{prefix}{name}")
        if path in inputs:
            yield inputs[path], column
        elif any(own.startswith(f"{path}.") for own in inputs):
            if isinstance(column, Mapping):
                yield from _needed(column, inputs, f"{path}.")
            else:
                yield path, column


def is_one_list(name: str, array: Any, schema: Schema, has_singles: bool, has_rows: bool) -> bool:
    """Tell one row's list from a column that has a value for each row."""
    if is_list(array) or (name not in schema.vectors and name not in schema.bags):
        return False
    if is_text(array) and matches(array, rf"^\s*\[|{re.escape(schema.reading.list_separator)}").any():
        return False
    if name in schema.vectors:
        return len(array) == schema.vectors[name] > 1 and array.null_count < len(array)
    return has_singles and (name in schema.histories or not has_rows)


def _check_repeats(arrays: dict[str, Any], singles: set[str], rows: int) -> None:
    for name, array in arrays.items():
        limits.check_rows(name, len(array))
        if name in singles and is_list(array):
            limits.check_list_length(name, len(array.values))
    sizes = {name: arrays[name].nbytes * rows for name in singles}
    if sum(sizes.values()) > limits.MAX_REPEATED_BYTES:
        raise limits.TooLarge(
            f"{max(sizes, key=sizes.__getitem__)} and the other values that stand for every row come to over "
            f"{limits.MAX_REPEATED_BYTES >> 20} MiB for {rows:,} rows. Send fewer rows."
        )


def _check_flat_lists(arrays: dict[str, Any], singles: set[str], schema: Schema) -> None:
    """A flat list has a value for each row, which is easily taken for one list that all rows share."""
    lengths = {name: len(array) for name, array in arrays.items() if name not in singles}
    for name in schema.bags:
        if name in lengths and not is_list(arrays[name]) and len(set(lengths.values())) > 1:
            raise DataError(
                f"The columns differ in length: {', '.join(f'{one} has {size}' for one, size in lengths.items())}. "
                f'To give every row the same {name}, put that list in another, as in [["a", "b"]].'
            )


def _with_singles_repeated(columns: dict[str, Any], schema: Schema, is_limited: bool) -> dict[str, Any]:
    singles = {name for name, column in columns.items() if _is_single(column)}
    arrays = {name: as_array(name, [column] if name in singles else column) for name, column in columns.items()}
    lists = {*schema.bags, *schema.vectors}
    has_singles, has_rows = bool(singles), bool(arrays.keys() - singles - lists)
    for name in lists & arrays.keys() - singles:
        array = arrays[name]
        if is_one_list(name, array, schema, has_singles, has_rows):
            arrays[name] = pa.ListArray.from_arrays([0, len(array)], plain(array))
        if len(arrays[name]) == 1:
            singles.add(name)
    rows = next((len(array) for name, array in arrays.items() if name not in singles), 1)
    if is_limited:
        _check_repeats(arrays, singles, rows)
    _check_flat_lists(arrays, singles, schema)
    first = np.zeros(rows, np.int64)
    repeated = {name: array.take(first) for name, array in arrays.items() if name in singles}
    return repeated | {name: array for name, array in arrays.items() if name not in singles}  # a message names the last


def chunks_of(data: Any, schema: Schema, is_limited: bool = False) -> Iterator[tuple[Chunk, dict[str, str]]]:
    """Take what `Model.predict` takes. Each chunk comes with its spellings of the model's columns."""
    if isinstance(data, list | tuple) and not data:
        return
    if is_limited:
        limits.check_nesting(data)
    given, inputs = columns_of(data), {folded(name): name for name in schema.inputs}
    pairs = list(_needed(given, inputs))
    if len(columns := dict(pairs)) < len(pairs):
        check_names("The input", [name for name, _ in pairs])
    frame = Frame(_with_singles_repeated(columns, schema, is_limited) if isinstance(data, Mapping) else columns)
    frame.names += [name for name in given if folded(name) not in inputs and folded(name) not in columns]  # for hints
    spelling = find_columns(frame, schema, training=False, labelled=False)
    for piece in frame.pieces(list(spelling.values())):
        yield piece.parse(), spelling


def examples_of(data: Any, schema: Schema, is_limited: bool = False) -> Iterator[Examples]:
    for chunk, spelling in chunks_of(data, schema, is_limited):
        yield convert(chunk, schema, spelling, read_targets=None)


def sample_row(schema: Schema) -> dict[str, Any]:
    """Return a record that the model takes, with made-up values."""
    row: dict[str, Any] = {name: [1] * schema.vectors[name] if name in schema.vectors else 1 for name in schema.dense}
    row |= dict.fromkeys(schema.sparse, "a") | {name: ["a", "b"] for name in schema.bags}
    return row | ({schema.time: "2024-03-04T18:30:00Z"} if schema.time else {})


def keys_of(column: str, raw: Any, schema: Schema) -> np.ndarray:
    name = id_column(column, [*schema.ids, *schema.bags])
    chunk = Chunk(pa.table({name: as_array(name, raw)}), lambda row: f"Value {row + 1}")
    if name in schema.time_parts:
        return time_keys(chunk, name, schema)[schema.time_parts.index(name)]
    return values.keys(chunk, name, schema.feature_of(name), schema.rules)
