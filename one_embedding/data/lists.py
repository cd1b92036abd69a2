"""Lists in text: with a separator between the entries, or in brackets, as Python, NumPy, JSON and DuckDB write them."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .chunks import Chunk
from .columns import is_list, is_text, matches, plain

BRACKETED = r"(?s)^\s*\[.*\]\s*$"
NO_ENTRIES = r"^\s*(\[\s*\]|\\N)?\s*$"
_MARK = "\x1f"  # ends an entry
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ENTRY = rf"""(?s)\s*(?:(?:np\.\w+|Decimal|UUID)\(({_QUOTED}|[^()]*)\)|({_QUOTED})|([^,'"]+))\s*,?"""
_BARE_NUMBER = r"(?:[-+]?[\d.]+(?:e[-+]?\d+)?|True|False|nan|None)"
_SPACED_NUMBERS = rf"^{_BARE_NUMBER}(?:\s+{_BARE_NUMBER})+$"
_NULL = r"^((None|NULL|null|<NA>)\s*)+$"
_NOT_A_VALUE = r"^[\[{(]|^[\w.]+\(|(^|\s)\.\.\.(\s|$)"


class Entries(NamedTuple):
    """The entries of a column's lists, end to end."""

    chunk: Chunk  # with that one column
    rows: np.ndarray  # of each
    lengths: np.ndarray  # of each row


def of_lists(chunk: Chunk, name: str, lists: Any, values: Any = None) -> Entries:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    table = pa.table({name: lists.flatten() if values is None else values})
    return Entries(Chunk(table, lambda entry: chunk.place(rows[entry])), rows, lengths)


def entries(chunk: Chunk, name: str, separator: str) -> Entries:
    """Read a column as lists. A value that is neither a list nor text is a list of one."""
    column = plain(chunk.columns[name])
    if is_list(column):
        return of_lists(chunk, name, column)
    if not is_text(column):
        offsets = np.concatenate([[0], np.asarray(column.is_valid()).cumsum()])
        return of_lists(chunk, name, pa.LargeListArray.from_arrays(offsets, column.drop_null()))
    texts = pc.if_else(matches(column, NO_ENTRIES), None, column)
    in_brackets = matches(texts, BRACKETED)
    if separator.strip(" ,"):  # as in [a]|[b]
        in_brackets &= ~matches(texts, rf"\]\s*{re.escape(separator)}\s*\[")
    if not in_brackets.any():
        return of_lists(chunk, name, pc.split_pattern(texts, separator))
    texts = texts.cast(pa.string())
    lists = pc.split_pattern(
        pc.if_else(in_brackets, _marked(texts), pc.replace_substring(texts, separator, _MARK)), _MARK
    )
    _, rows, _ = of_lists(chunk, name, lists)
    values = pc.ascii_trim_whitespace(lists.flatten())
    is_quoted = in_brackets[rows] & matches(values, f"(?s)^(?:{_QUOTED})$")
    is_bare = in_brackets[rows] & ~is_quoted
    if (is_bad := is_bare & matches(values, _NOT_A_VALUE)).any():
        problem = "but a list must be written out whole, and hold plain values. Parquet keeps lists as they are"
        raise chunk.bad_value(name, rows[is_bad.argmax()], problem)
    values = pc.replace_with_mask(values, is_quoted, _unquoted(values.filter(is_quoted)))
    return of_lists(chunk, name, lists, pc.if_else(is_bare & matches(values, _NULL), None, values))


def _marked(texts: Any) -> Any:
    inside = pc.ascii_trim_whitespace(pc.utf8_slice_codeunits(pc.ascii_trim_whitespace(texts), 1, -1))
    if (is_spaced := matches(inside, _SPACED_NUMBERS)).any():
        inside = pc.if_else(is_spaced, pc.binary_join(pc.ascii_split_whitespace(inside), ","), inside)
    if matches(inside, "['\"(]").any():
        return pc.ascii_rtrim(pc.replace_substring_regex(inside, _ENTRY, rf"\1\2\3{_MARK}"), _MARK)
    return pc.replace_substring(inside, ",", _MARK)  # the same, many times as fast


def _unquoted(literals: Any) -> Any:
    has_escapes = matches(literals, r"\\")
    escaped = literals.filter(has_escapes).dictionary_encode()
    distinct = pa.array(map(_unescaped, escaped.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(pc.utf8_slice_codeunits(literals, 1, -1), has_escapes, distinct.take(escaped.indices))


def _unescaped(literal: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return str(parse(literal).encode().decode())  # half of a surrogate pair is no text
    return re.sub(r"\\(.)", r"\1", literal[1:-1])
