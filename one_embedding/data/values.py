"""From a column's raw values to numbers, labels, times and keys. A bad value is reported with its place."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..embedding.keys import as_texts, missing_key
from . import lists, times
from .chunks import RULES, Chunk, DataError
from .columns import first_failure, is_list, is_text, matches, plain
from .ids import hash_ids

Positive = str | Sequence[str] | None  # the values of a label that count as 1, if those are not 1 and true
_MISSING_WORDS = ["", "?", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "nan", "nat"]
_WORDS = pa.array(["false", "true", *_MISSING_WORDS])
_NUMBERS_OF_WORDS = pa.array(["0", "1", *["nan"] * len(_MISSING_WORDS)])
MISSING_NUMBER = rf"(?i)^\s*({'|'.join(map(re.escape, _MISSING_WORDS))})\s*$"
_LABEL_KINDS = (
    "0 or 1, -1 or 1, or true or false, or a chance between 0 and 1. For other values, name the positive one: "
    "--label NAME=VALUE. To predict a number, pass --loss mse"
)
_WITH_DECIMAL_COMMA = r"^\s*(-?\d+),(\d+([eE][-+]?\d+)?)\s*$"
LARGEST = float(np.finfo(np.float32).max)
TOO_LARGE = "which is too large without --dense-transform log"


class Label(NamedTuple):
    column: str
    positive: Positive


def parse_numbers(column: Any, decimal_comma: bool = False) -> np.ndarray:
    """Return float64 values, with NaN for the missing. Raises a ValueError for text that is no number."""
    column = plain(column)
    if pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
        column = column.cast(pa.string())
    elif is_text(column):
        column = pc.ascii_trim_whitespace(column.cast(pa.string()))
        column = pc.coalesce(_NUMBERS_OF_WORDS.take(pc.index_in(pc.ascii_lower(column), _WORDS)), column)
        if decimal_comma:
            if matches(column, r"\.").any():
                raise ValueError("a point may separate thousands")
            column = pc.replace_substring(column, ",", ".")
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(chunk: Chunk, name: str, expected: str = "a number") -> np.ndarray:
    column = chunk.columns[name]
    try:
        values = parse_numbers(column, chunk.decimal_comma)
    except ValueError:
        row = first_failure(len(column), lambda rows: parse_numbers(column[:rows], chunk.decimal_comma))
        if chunk.decimal_comma and "." in str(column[row]):
            expected += ". Under --decimal-comma it cannot have a point: remove that, or pass --no-decimal-comma"
        elif not chunk.decimal_comma and matches(plain(column[row : row + 1]), _WITH_DECIMAL_COMMA).any():
            expected += ". If that is a decimal comma, pass --decimal-comma"
        raise chunk.bad_value(name, row, f"but must be {expected}") from None
    except NotImplementedError:
        hint = ". Name a time with --time" if times.is_instant(column) else ""
        raise chunk.bad_value(name, 0, f"of type {column.type}, but must be {expected}{hint}") from None
    chunk.refuse(name, np.isinf(values), "but must be finite")
    return values


def vectors(chunk: Chunk, name: str, length: int, separator: str) -> np.ndarray:
    """Return `(rows, length)` numbers. An empty list is missing."""
    entries = lists.entries(chunk, name, separator)
    chunk.refuse(name, (entries.lengths != length) & (entries.lengths > 0), f"but must be a list of {length} numbers")
    values = np.full((len(entries.lengths), length), np.nan)
    values[entries.lengths > 0] = numbers(entries.chunk, name).reshape(-1, length)
    return values


def transformed(values: np.ndarray, transform: str) -> np.ndarray:
    """The logarithm tames counts that span many orders of magnitude."""
    return np.copysign(np.log1p(np.abs(values)), values) if transform == "log" else values


def chances(chunk: Chunk, label: Label) -> np.ndarray:
    """Read a label as values from 0 to 1."""
    name, positive = label
    if positive is not None:
        found = keys(chunk, name, "")
        chunk.refuse(name, found == missing_key(""), "but a label cannot be missing")
        wanted = pa.array([positive] if isinstance(positive, str) else positive)
        return np.isin(found, hash_ids("", name, wanted, RULES))
    values = numbers(chunk, name, _LABEL_KINDS)
    chunk.refuse(name, ~((values >= 0) & (values <= 1) | (values == -1)), f"but must be {_LABEL_KINDS}")
    return np.maximum(values, 0)


def amounts(chunk: Chunk, label: Label) -> np.ndarray:
    """Read a label as any numbers."""
    if label.positive is not None:
        return chances(chunk, label)
    values = numbers(chunk, label.column)
    chunk.refuse(label.column, np.isnan(values), "but a label cannot be missing")
    chunk.refuse(label.column, np.abs(values) > LARGEST, "which is too large for a label")
    return values


def weights(chunk: Chunk, name: str) -> np.ndarray:
    values = numbers(chunk, name)
    chunk.refuse(name, ~((values >= 0) & (values <= LARGEST)), "but a weight must be a number of at least 0")
    return values


def dates_and_numbers(chunk: Chunk, name: str, expected: str) -> tuple[times.Instants, np.ndarray]:
    """Read a column of times. Return those that are dates, and the others as numbers, which are NaN for the dates."""
    column = plain(chunk.columns[name])
    if times.is_instant(column):
        return times.of_timestamps(column), np.full(len(column), np.nan)
    if not is_text(column):
        return times.of_numbers(np.full(len(column), np.nan)), numbers(chunk, name, expected)
    texts = pc.ascii_trim_whitespace(column.cast(pa.string()))
    written = times.of_texts(texts)
    others = Chunk(pa.table({name: pc.if_else(written.valid, None, texts)}), chunk.place, chunk.decimal_comma)
    return written, numbers(others, name, expected)


def instants(chunk: Chunk, name: str) -> times.Instants:
    written, others = dates_and_numbers(chunk, name, "a time: ISO text, as in 2024-03-04 18:30, or an epoch number")
    counted = times.of_numbers(others)
    return times.Instants(*(np.where(written.valid, a, b) for a, b in zip(written, counted, strict=True)))


def keys(chunk: Chunk, name: str, feature: str, rules: int = RULES) -> np.ndarray:
    """Hash the column `name` as the model's `feature`, which may be spelled in another case."""
    column = chunk.columns[name]
    if chunk.decimal_comma and is_text(column):
        column = pc.replace_substring_regex(column, _WITH_DECIMAL_COMMA, r"\1.\2")
    try:
        return hash_ids(feature, name, column, rules)
    except ValueError as error:
        row = first_failure(len(column), lambda rows: hash_ids(feature, name, column[:rows], rules))
        raise DataError(f"{chunk.place(row)}: {error}") from None
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{chunk.place(0)}: {error} Leave the column out with --ignore.") from None


def _tamed(scales: np.ndarray) -> np.ndarray:
    """Counts in the millions would swamp every other field. Weights up to 1 stay as they are."""
    return np.clip(scales, -1, 1) * (1 + np.log(np.maximum(np.abs(scales), 1)))


def bag(
    chunk: Chunk, name: str, feature: str, transform: str, separator: str, rules: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's length, and the keys and scales of all entries. Weighted bags sum, and the others average."""
    column, scales = chunk.columns[name], None
    if rules == 1 and not is_list(column):
        entries, rows, _ = lists.of_lists(chunk, name, pc.split_pattern(as_texts(name, column), separator))
    else:
        entries, rows, _ = lists.entries(chunk, name, separator)
    pairs = plain(entries.columns[name]) if pa.types.is_struct(entries.columns[name].type) else None
    if pairs is not None and sorted(pairs.type.names) == ["id", "weight"]:
        ids, given = (pc.struct_field(pairs, part) for part in ("id", "weight"))
        try:
            scales = np.asarray(given.cast(pa.float64(), safe=False).fill_null(1).cast(pa.float32()))
        except (ValueError, NotImplementedError):
            raise DataError(f"{chunk.place(0)}: the weights of {name} must be numbers, not {given.type}.") from None
        if len(bad := np.flatnonzero(~np.isfinite(scales))):
            raise chunk.bad_value(name, rows[bad[0]], "but its weights must be finite")
        entries, scales = Chunk(pa.table({name: ids}), entries.place), _tamed(scales) if transform == "log" else scales
    hashed = keys(entries, name, feature, rules)
    present = hashed != missing_key(feature)
    lengths = np.bincount(rows[present], minlength=len(column))
    return (
        lengths,
        hashed[present],
        (1 / lengths[rows[present]]).astype(np.float32) if scales is None else scales[present],
    )
