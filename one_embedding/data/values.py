"""From a column's raw values to numbers, labels and keys. A bad value is reported with its place."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..embedding.keys import as_texts, hash_keys, hash_texts
from .chunks import Chunk, DataError

_MISSING = pa.array(["", "?", "na", "n/a", "null", "none"])
_LABEL_TEXTS = pa.array(["0", "1", "-1", "+1", "false", "true"])  # negative and positive in turn
_LABEL_KINDS = "0 or 1, -1 or 1, or true or false. For other values, name the positive one: --label NAME=VALUE"
_LARGEST = float(np.finfo(np.float32).max)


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
    return not is_list(column) and any(kind in str(column.type) for kind in ("string", "binary"))


def is_list(column: Any) -> bool:
    return hasattr(column.type, "value_field")


def _trimmed(column: Any) -> Any:
    return pc.ascii_trim_whitespace(column.cast(pa.string()))


def parse_numbers(column: Any) -> np.ndarray:
    """Return float64 values, with NaN for the missing. Raises a ValueError for text that is no number."""
    if is_text(column):
        column = _trimmed(column)
        column = pc.if_else(pc.is_in(pc.ascii_lower(column), _MISSING), None, column)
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


def _refuse(chunk: Chunk, name: str, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise _bad_value(chunk, name, int(bad.argmax()), problem)


def transformed(values: np.ndarray, transform: str) -> np.ndarray:
    """The logarithm tames counts that span many orders of magnitude."""
    return np.copysign(np.log1p(np.abs(values)), values) if transform == "log" else values


def scaled(chunk: Chunk, name: str, transform: str, mean: float, deviation: float, whole: bool) -> np.ndarray:
    values = numbers(chunk, name)
    if whole:
        problem = "but it held whole numbers in training. If the point separates thousands, remove it"
        _refuse(chunk, name, values > np.floor(values), problem)
    result = (transformed(values, transform) - mean) / deviation
    _refuse(chunk, name, np.abs(result) > _LARGEST, "which is too large without --dense-transform log")
    result[np.isnan(result)] = 0
    return result


def labels(chunk: Chunk, name: str, positive: str | None) -> np.ndarray:
    if positive is not None:
        found, (wanted, empty) = keys(chunk, name, ""), hash_texts("", as_texts(name, pa.array([positive, ""])), True)
        _refuse(chunk, name, found == empty, "but a label cannot be missing")
        return found == wanted
    column = chunk.columns[name]
    if is_text(column):
        known = pc.index_in(pc.ascii_lower(_trimmed(column)), _LABEL_TEXTS)
        if not known.null_count:
            return known.to_numpy() % 2 == 1
        as_digits = pc.coalesce(pc.take(pa.array(["0", "1"] * (len(_LABEL_TEXTS) // 2)), known), _trimmed(column))
        chunk = Chunk(pa.table({name: as_digits}), chunk.place)
    values = numbers(chunk, name, _LABEL_KINDS)
    _refuse(chunk, name, (values != 0) & (np.abs(values) != 1), f"but must be {_LABEL_KINDS}")
    return values == 1


def weights(chunk: Chunk, name: str) -> np.ndarray:
    values = numbers(chunk, name)
    _refuse(chunk, name, ~((values >= 0) & (values <= _LARGEST)), "but a weight must be a number of at least 0")
    return values


def _hashed(column: Any, name: str, feature: str, place: Callable[[int], str]) -> np.ndarray:
    try:
        return hash_texts(feature, as_texts(name, column), trim=True)
    except ValueError as error:
        raise DataError(f"{place(_first_failure(column, lambda part: as_texts(name, part)))}: {error}") from None
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{place(0)}: {error} Leave the column out with --ignore.") from None


def keys(chunk: Chunk, name: str, feature: str) -> np.ndarray:
    """Hash the column `name` as the model's `feature`, which may be spelled in another case."""
    return _hashed(chunk.columns[name], name, feature, chunk.place)


def _tamed(scales: np.ndarray) -> np.ndarray:
    """Counts in the millions would swamp every other field. Weights up to 1 stay as they are."""
    return np.clip(scales, -1, 1) * (1 + np.log(np.maximum(np.abs(scales), 1)))


def bag(chunk: Chunk, name: str, feature: str, transform: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's length, and the keys and scales of all entries. Weighted bags sum, and the others average."""
    column = chunk.columns[name].combine_chunks()
    lists = column if is_list(column) else pc.split_pattern(as_texts(name, column), "|")
    entries, scales = lists.flatten(), None
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    if pa.types.is_struct(entries.type) and entries.type.names == ["id", "weight"]:
        entries, scales = entries.field("id"), np.asarray(entries.field("weight").fill_null(1), np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(scales))):
            raise _bad_value(chunk, name, rows[bad[0]], "but its weights must be finite")
        scales = _tamed(scales) if transform == "log" else scales
    hashed = _hashed(entries, name, feature, lambda entry: chunk.place(rows[entry]))
    present = hashed != hash_keys(feature, [""])[0]
    lengths = np.bincount(rows[present], minlength=len(lists))
    return (
        lengths,
        hashed[present],
        (1 / lengths[rows[present]]).astype(np.float32) if scales is None else scales[present],
    )
