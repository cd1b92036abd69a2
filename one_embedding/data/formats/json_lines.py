"""JSON lines: one object on each line. A key that a record lacks is a missing value."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ..bad_rows import good_chunks
from ..chunks import MAX_COLUMNS, Chunk, DataError, EmptyFileError, Form, folded
from ..columns import first_failure, names_and_structs, select
from ..standard_input import StandardInput
from .lines import Block, File, blocks
from .text import TextSource

MAX_DEPTH = 32
_STRING = r'"((?:[^"\\]|\\.)*)"'
_SCALAR = r"(-?\d[-+.\deE]*|true|false|NaN|-?Infinity)"


def _check_limits(block: Block, lines: Any) -> None:
    """Arrow recurses for each level, and makes a whole column for each key."""
    openings = pc.add(pc.count_substring(lines, "["), pc.count_substring(lines, "{")).to_numpy()
    if len(rows := np.flatnonzero(openings > MAX_DEPTH)):
        brackets = pc.replace_substring_regex(lines.take(rows), rf'{_STRING}|[^\[\]{{}}"]+', "")
        data = np.frombuffer("".join(brackets.to_pylist()).encode(), np.uint8)
        depths = np.cumsum(np.isin(data, list(b"[{")).astype(np.int8) - np.isin(data, list(b"]}")))
        if (is_deep := depths > MAX_DEPTH).any():
            row = rows[pc.binary_length(brackets).to_numpy().cumsum().searchsorted(is_deep.argmax(), "right")]
            raise DataError(f"{block.place(row)}: a record is limited to {MAX_DEPTH} levels of nesting.")
    parts = pc.split_pattern_regex(lines, r'"\s*:').flatten()
    keys = pc.split_pattern(parts.filter(pc.invert(pc.ends_with(parts, "\n"))), '"', max_splits=1, reverse=True)
    if len(keys.values.take(keys.offsets.to_numpy()[1:] - 1).unique()) > MAX_COLUMNS:
        raise DataError(f"{block.place(0)} and after: there are over {MAX_COLUMNS:,} keys, which is the limit.")


def _read(lines: Any, schema: Any = None) -> Any:
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )
    if len(table) != len(lines):
        raise pa.ArrowInvalid("a line must hold one object")
    return table


def _quoted(lines: Any) -> Any:
    """Make every value text, which has the same meaning and holds any mix of types."""
    return pc.replace_substring_regex(lines, f"{_STRING}|{_SCALAR}", r'"\1\2"')


def _text_type(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_text_type(field.type)) for field in kind])
    return pa.list_(_text_type(kind.value_type)) if pa.types.is_list(kind) else pa.string()


def _is_changed(column: Any) -> bool:
    """Arrow drops the zone of a text that it takes for a time, and rounds integers that int64 cannot hold."""
    if pa.types.is_struct(column.type):
        return any(map(_is_changed, column.flatten()))
    if pa.types.is_list(column.type):
        return pa.types.is_null(column.type.value_type) or _is_changed(pc.list_flatten(column))
    if pa.types.is_floating(column.type):
        return (pc.max(pc.abs(column)).as_py() or 0) >= 2**53
    return pa.types.is_timestamp(column.type)


def _table_of(block: Block) -> Any:
    lines = block.column()
    _check_limits(block, lines)
    try:
        table = _read(lines)
    except pa.ArrowInvalid:
        try:
            table = _read(_quoted(lines))
        except pa.ArrowInvalid as error:
            raise _explained(block, lines, error) from error
    if changed := [field for field in table.schema if _is_changed(table[field.name])]:
        as_text = _read(_quoted(lines), pa.schema(_text_type(pa.struct(changed))))
        table = pa.table(
            {name: (as_text if name in as_text.column_names else table)[name] for name in table.column_names}
        )
    return table


def _explained(block: Block, lines: Any, error: Exception) -> DataError:
    quoted = _quoted(lines)
    row = first_failure(len(lines), lambda rows: _read(quoted[:rows]))
    try:
        is_object = isinstance(json.loads(lines[row].as_py()), dict)
    except ValueError as invalid:
        is_object, error = False, invalid
    if is_object:
        return DataError(f"{block.place(row)}: {str(error).partition(' in row')[0]}.")
    return DataError(
        f"{block.place(row)}: this is not one whole JSON object. Write JSON lines, with a record on each line and no "
        "array around them, as pandas does with to_json(orient='records', lines=True)."
    )


class JsonLinesSource(TextSource):
    """Its columns are the keys in its first block, and in as many more as it takes to find those that are needed."""

    endings = frozenset({".jsonl", ".ndjson"})
    is_schemaless = True

    def __init__(self, path: File, form: Form) -> None:
        self.path, self.form, self.names, self.structs = path, form, [], []
        self._later_names: set[str] = set()
        for block in blocks(path, form.reading.encoding):
            piece = block.piece(lambda lines: Chunk(_table_of(lines), lines.place))
            for chunk in good_chunks(piece) if form.skips_bad_rows else [piece.parse()]:
                self.add_columns(*names_and_structs(chunk.columns.schema))
            if isinstance(path, StandardInput) or set(map(folded, self.names)) >= set(map(folded, form.needed)):
                break
        if not self.names and not self.structs:
            raise EmptyFileError(f"{path} has no rows.")

    @staticmethod
    def recognises(first_line: str) -> bool:
        start = "".join(first_line[:100].split())
        return start in ("{", "[") or start.startswith(('{"', "{}", "[{"))

    def _parse(self, block: Block, columns: Sequence[str], numeric: Collection[str]) -> Chunk:
        table = _table_of(block)
        self._later_names.update(set(names_and_structs(table.schema)[0]).difference(columns, self.names, self.structs))
        return Chunk(select(table, columns), block.place)

    def warnings(self) -> list[str]:
        names = ", ".join(map(repr, sorted(self._later_names)[:10]))
        return [f"{self.path} has keys that its first records lack, which are not used: {names}."] if names else []
