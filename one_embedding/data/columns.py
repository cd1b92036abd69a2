"""Arrow columns, whichever of its many types they come in."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DASHED = np.delete(np.arange(36), [8, 13, 18, 23])  # where a UUID's digits stand


def is_text(column: Any) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return not pa.types.is_nested(kind) and any(word in str(kind) for word in ("string", "binary"))


def is_list(column: Any) -> bool:
    return hasattr(column.type, "value_field")


def plain(column: Any) -> Any:
    """Return one array, in a type that Arrow's functions take. UUIDs become text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if isinstance(column.type, pa.BaseExtensionType):
        return plain(column.storage)
    if column.type == pa.binary(16):
        return _uuid_texts(column)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column


def _uuid_texts(column: Any) -> Any:
    data = (column.buffers()[1] or pa.py_buffer(b"")).slice(16 * column.offset, 16 * len(column))
    characters = np.full((len(column), 36), ord("-"), np.uint8)
    characters[:, _DASHED] = np.frombuffer(data.hex().lower(), np.uint8).reshape(-1, 32)
    texts = pa.FixedSizeBinaryArray.from_buffers(pa.binary(36), len(column), [None, pa.py_buffer(characters)])
    return pc.if_else(column.is_valid(), texts.cast(pa.binary()).cast(pa.string()), None)


def matches(texts: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def first_failure(count: int, convert: Callable[[int], object]) -> int:
    """Find the first bad row, given a function that takes that many rows and raises if one is bad."""

    def fails_within(row: int) -> bool:
        try:
            convert(row + 1)
        except ValueError:
            return True
        return False

    return bisect.bisect_left(range(count), True, key=fails_within)


def _all_fields(fields: Any, prefix: str = "") -> Iterator[tuple[str, bool]]:
    for field in fields:
        yield prefix + field.name, pa.types.is_struct(field.type)
        if pa.types.is_struct(field.type):
            yield from _all_fields(field.type, f"{prefix}{field.name}.")


def names_and_structs(schema: Any) -> tuple[list[str], list[str]]:
    """Return the columns, with a struct's fields in its place, and the structs."""
    fields = list(_all_fields(schema))
    return [name for name, is_struct in fields if not is_struct], [name for name, is_struct in fields if is_struct]


def select(table: Any, names: Sequence[str]) -> Any:
    """Return these columns, which may be fields of structs. Those that the table lacks are missing values."""
    found = dict(zip(table.column_names, table.columns, strict=True))
    while not found.keys() >= set(names) and any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
        found.update(zip(table.column_names, table.columns, strict=True))
    return pa.table({name: found[name] if name in found else pa.nulls(len(table)) for name in names})
