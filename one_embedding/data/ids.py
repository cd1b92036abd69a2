"""The value rules: the one text that an id has, in whatever type or spelling it comes. Its key is that text's hash.

Stored runs depend on these rules, so a change to them is a new version. Version 1 hashes `hash_keys`' text, without
the spaces around it and the `.0` of a whole number. `docs/data.md` lists the rules of version 2.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..embedding.keys import as_texts, hash_spans, hash_texts, spell_floats, text_buffers
from ..kernels import backend
from ..kernels.codes import Spelling
from . import times
from .columns import is_text, matches, plain

_UUID = r"^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"
_SPREADSHEET_EXPONENT_FROM = 1e11


def hash_ids(feature: str, name: str, column: Any, rules: int) -> np.ndarray:
    """Return the keys of the column `name`. Raises a ValueError for a bad value, and a TypeError for a bad type."""
    if rules == 1:
        return hash_texts(feature, as_texts(name, column), trim=True)
    texts = _as_texts(name, plain(column))
    data, bounds = text_buffers(texts)
    starts, ends, spellings = np.empty_like(bounds[1:]), np.empty_like(bounds[1:]), np.empty(len(texts), np.uint8)
    backend("cpu").classify_values(data, bounds, starts, ends, spellings)
    keys = hash_spans(feature, data, starts, ends)
    if spellings.any():
        for spelling in np.unique(spellings[spellings != Spelling.PLAIN]):
            if spelling == Spelling.UNICODE and not pa.types.is_large_string(texts.type):
                continue  # bytes need not be text
            rows = np.flatnonzero(spellings == spelling)
            trimmed = pc.utf8_trim_whitespace(texts.take(rows).cast(pa.string()))
            keys[rows] = hash_texts(feature, as_texts(name, _rewritten(name, trimmed, spelling)))
    return keys


def _as_texts(name: str, column: Any) -> Any:
    kind = column.type
    if is_text(column):
        return column.cast(pa.large_binary() if "binary" in str(kind) else pa.large_string()).fill_null("")
    if pa.types.is_boolean(kind):
        column = column.cast(pa.int8())
    elif pa.types.is_floating(kind):
        column = _float_texts(name, column.to_numpy(zero_copy_only=False))
    elif pa.types.is_decimal(kind):  # these are exact, so their zeros must not make them look like floats
        column = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    elif times.is_instant(column):
        column = _instant_texts(times.of_timestamps(column), None)
    elif not pa.types.is_integer(kind) and not pa.types.is_null(kind):
        raise TypeError(f"{name!r} holds {kind} values, which are neither ids nor numbers.")
    return column.cast(pa.large_string()).fill_null("")


def _rewritten(name: str, texts: Any, spelling: int) -> Any:
    if spelling == Spelling.TRUTH:
        return pc.starts_with(texts, "t", ignore_case=True).cast(pa.int8())
    if spelling == Spelling.INSTANT:
        return _instant_texts(times.of_texts(texts), texts)
    if spelling == Spelling.UUID:
        return pc.if_else(matches(texts, _UUID), pc.ascii_lower(texts), texts)
    if spelling == Spelling.UNICODE:
        return pc.utf8_normalize(texts, "NFC")
    numbers = texts.cast(pa.float64()).to_numpy()
    digits = pc.binary_length(pc.replace_substring_regex(texts, r"E.*|\D", "")).to_numpy()
    lacks_digits = np.abs(numbers) >= np.maximum(10.0 ** np.minimum(digits, 20), _SPREADSHEET_EXPONENT_FROM)
    if (is_cut := matches(texts, r"E\+") & lacks_digits).any():
        raise ValueError(
            f"{name!r} holds {texts[int(is_cut.argmax())].as_py()}, so a spreadsheet has rounded it. Export these "
            "ids as text, or name the column with --dense if it holds amounts."
        )
    return _float_texts(name, numbers)


def _float_texts(name: str, numbers: np.ndarray) -> Any:
    bits = np.finfo(numbers.dtype).nmant + 1
    if (is_rounded := np.abs(numbers) >= 2**bits).any():
        raise ValueError(
            f"{name!r} holds the float {numbers[is_rounded][0]}, and floats from 2**{bits} on have lost digits. "
            "Store these ids as integers or text, or name the column with --dense if it holds amounts."
        )
    # A column with fractions is ids only on request, as for half stars, and then has few values.
    return spell_floats(numbers, lambda fractions: map(np.format_float_positional, fractions))


def _instant_texts(instants: times.Instants, otherwise: Any) -> Any:
    """Return epoch milliseconds, which is also how pandas writes times to JSON."""
    milliseconds, rest = np.divmod(instants.nanoseconds, 10**6)
    texts = pa.array(instants.seconds * 1000 + milliseconds).cast(pa.string())
    if rest.any():
        fractions = pc.ascii_rtrim(pc.ascii_lpad(pa.array(rest).cast(pa.string()), 6, "0"), "0")
        texts = pc.if_else(rest > 0, pc.binary_join_element_wise(texts, fractions, "."), texts)
    return pc.if_else(instants.valid, texts, otherwise)
