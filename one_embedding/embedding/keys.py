"""Keys from raw feature values. Saved tables depend on these rules, so they never change."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from .._tensor import Tensor
from ..kernels import backend

_LARGEST_EXACT_FLOAT = 2**53


def hash_keys(feature: str, values: Any) -> np.ndarray:
    """Return an int64 key for each of a feature's values: `XXH64(text, seed=XXH64(feature))`.

    `values` is a list, or a NumPy, Arrow or pandas column. A string's text is its UTF-8. Integers and whole floats are
    written as plain integers, other floats in their shortest form, and booleans as `true` and `false`. None and NaN
    are the empty text. For the keys of a trained model, which reads values by more rules, use `Model.keys`.
    """
    if not isinstance(feature, str):
        raise TypeError(f"hash_keys: the feature's name must be a string, but got {feature!r}.")
    if isinstance(values, str | bytes):
        raise TypeError("hash_keys: values must be a list or an array. Wrap a single value in a list.")
    if isinstance(values, Tensor):
        values = values.numpy()
    if isinstance(values, np.ndarray) and values.ndim != 1:
        return hash_keys(feature, values.reshape(-1)).reshape(values.shape)
    return hash_texts(feature, as_texts(feature, _as_column(feature, values)))


def _as_column(feature: str, values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    kinds = (
        set(map(type, values)) - {type(None)}
        if getattr(values, "dtype", np.dtype(object)) == np.dtype(object)
        else set()
    )
    if len(kinds) > 1 or kinds == {int}:
        # Python values have no one type, and Python integers no limit, so each is written by itself.
        return pa.array([_text_of(feature, value) for value in values], pa.large_binary())
    return pa.array(values)


def _text_of(feature: str, value: Any) -> bytes | None:
    import pyarrow as pa

    if type(value) in (int, str):
        return str(value).encode()
    return as_texts(feature, pa.array([value]))[0].as_py()


def as_texts(feature: str, column: Any) -> Any:
    """Return an Arrow column as one array of byte strings, with no nulls."""
    import pyarrow as pa

    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        column = _float_texts(feature, column.to_numpy(zero_copy_only=False))
    elif pa.types.is_nested(column.type):
        raise TypeError(f"{feature!r} holds {column.type} values, but a key is made from one string or number.")
    elif "binary" not in str(column.type):
        column = column.cast(pa.large_string())
    return column.cast(pa.large_binary()).fill_null(b"")


def _float_texts(feature: str, numbers: np.ndarray) -> Any:
    if (too_large := np.abs(numbers.astype(np.float64)) > _LARGEST_EXACT_FLOAT).any():
        raise ValueError(
            f"{feature!r} holds the float {numbers[too_large][0]}, and floats past 2**53 have lost digits. "
            "Store these ids as integers or strings."
        )
    return spell_floats(numbers, lambda fractions: fractions.astype(str))


def spell_floats(numbers: np.ndarray, spell_fractions: Callable[[np.ndarray], Any]) -> Any:
    """Write whole numbers as integers, and NaN as null. `spell_fractions` is given the distinct values that remain."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_whole = numbers == np.floor(numbers)
    texts = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole).cast(pa.string())
    has_fraction = ~is_whole & ~np.isnan(numbers)
    distinct, which = np.unique(numbers[has_fraction], return_inverse=True)
    return pc.replace_with_mask(texts, has_fraction, pa.array(spell_fractions(distinct), pa.string()).take(which))


def text_buffers(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of an array from `as_texts`, and the bounds of its values."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(content or b"", np.uint8)
    data.flags.writeable = bounds.flags.writeable = False  # one array type, so one compiled kernel
    return data, bounds


def seed_of(feature: str) -> int:
    return xxhash.xxh64_intdigest(feature.encode())


def hash_spans(feature: str, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    keys = np.empty(len(starts), np.int64)
    backend("cpu").hash_texts(data, starts, ends, np.uint64(seed_of(feature)), keys)
    return keys


def hash_texts(feature: str, texts: Any, trim: bool = False) -> np.ndarray:
    """Hash an array from `as_texts`. With `trim` they are fields of a file, in which ` 260.0` means `260`."""
    data, bounds = text_buffers(texts)
    starts, ends = bounds[:-1].copy(), bounds[1:].copy()
    if trim:
        backend("cpu").trim_fields(data, bounds, starts, ends)
    return hash_spans(feature, data, starts, ends)


def missing_key(feature: str) -> int:
    """Return the key of the empty text."""
    return int.from_bytes(xxhash.xxh64_digest(b"", seed_of(feature)), signed=True)
