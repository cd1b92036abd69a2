"""From a column's raw values to numbers, labels and keys. A bad value is reported with its place."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...embedding.keys import as_texts, hash_texts
from .chunks import Chunk, DataError


def _bad_value(chunk: Chunk, name: str, row: int, problem: str) -> DataError:
    value = chunk.columns[name][int(row)].as_py()
    shown = "empty" if value in (None, "") else repr(value)[:60]
    return DataError(f"{chunk.place(int(row))}: {name} is {shown}, {problem}.")


def _first_failure(column: Any, convert: Callable[[Any], object]) -> int:
    def fails_within(rows: int) -> bool:
        try:
            convert(column[: rows + 1])
        except ValueError:
            return True
        return False

    return bisect.bisect_left(range(len(column)), True, key=fails_within)


def is_text(column: Any) -> bool:
    return any(kind in str(column.type) for kind in ("string", "binary"))


def parse_numbers(column: Any) -> np.ndarray:
    """Return float64 values, with NaN for the missing. Raises a ValueError for text that is no number."""
    if is_text(column):
        column = pc.ascii_trim_whitespace(column.cast(pa.string()))
        column = pc.if_else(pc.equal(column, ""), None, column)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(chunk: Chunk, name: str, expected: str = "a number") -> np.ndarray:
    column = chunk.columns[name]
    try:
        values = parse_numbers(column)
    except ValueError:
        raise _bad_value(chunk, name, _first_failure(column, parse_numbers), f"but must be {expected}") from None
    except NotImplementedError:
        raise _bad_value(chunk, name, 0, f"of type {column.type}, but must be {expected}") from None
    if (infinite := np.isinf(values)).any():
        raise _bad_value(chunk, name, int(infinite.argmax()), "but must be finite")
    return values


def labels(chunk: Chunk, name: str) -> np.ndarray:
    values = numbers(chunk, name, "0 or 1")
    if (bad := (values != 0) & (values != 1)).any():
        raise _bad_value(chunk, name, int(bad.argmax()), "but must be 0 or 1")
    return values.astype(np.float32)


def keys(chunk: Chunk, name: str, feature: str) -> np.ndarray:
    """Hash the column `name` as the model's `feature`, which may be spelled in another case."""
    column = chunk.columns[name]
    try:
        return hash_texts(feature, as_texts(name, column), trim=True)
    except ValueError as error:
        raise DataError(f"{chunk.place(_first_failure(column, lambda part: as_texts(name, part)))}: {error}") from None
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{chunk.place(0)}: {error} Leave the column out with --ignore.") from None


def compress(values: np.ndarray) -> np.ndarray:
    """Tame counts that span many orders of magnitude."""
    return np.sign(values) * np.log1p(np.abs(values))
