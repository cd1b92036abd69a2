"""libsvm (`label index:value ...`) and libffm (`label field:index:value ...`). Each field becomes a weighted bag."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..chunks import MAX_COLUMNS, Chunk, DataError, Form, check_names
from .lines import Block, File, first_block
from .text import TextSource

_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"  # digits match in one way only, or a long run of them would hang
_LINE = re.compile(rf"\s*({_NUMBER} +)?(\d+:(\d+:)?{_NUMBER}\s+)+")


def looks_sparse(line: str) -> bool:
    return bool(_LINE.fullmatch(" ".join(line.split("#")[0].split()[:4]) + " "))


class _Entries(NamedTuple):
    labels: Any  # null where a line has none
    rows: np.ndarray
    fields: np.ndarray  # as libffm gives them; for libsvm, the positions in the line
    indices: Any
    values: np.ndarray
    has_fields: bool


def _entries(block: Block) -> _Entries:
    lines = pc.replace_substring_regex(block.column(), "#.*", "")
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    tokens, rows = words.flatten(), pc.list_parent_indices(words).to_numpy()
    is_label = np.zeros(len(tokens), np.bool_)
    firsts = pc.list_element(words, 0)
    unlabelled = pc.match_substring(firsts, ":")
    is_label[words.offsets.to_numpy()[:-1]] = pc.invert(unlabelled).to_numpy(zero_copy_only=False)
    tokens, rows = tokens.filter(~is_label), rows[~is_label]
    has_fields = len(tokens) > 0 and tokens[0].as_py().count(":") == 2
    shape = "field:index:value" if has_fields else "index:value"
    bad = pc.invert(pc.match_substring_regex(tokens, "^" + r"\d{1,9}:" * has_fields + rf"\d+:{_NUMBER}$"))
    if bad.true_count:
        at = bad.index(True).as_py()
        raise DataError(f"{block.place(rows[at])}: expected {shape}, but found {tokens[at].as_py()[:60]!r}.")
    parts = pc.split_pattern(tokens, ":")
    values = pc.list_element(parts, 1 + has_fields).cast(pa.float32()).to_numpy()
    if not np.isfinite(values).all():
        raise DataError(f"{block.place(rows[np.isfinite(values).argmin()])}: a value must be finite.")
    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    fields = pc.list_element(parts, 0).cast(pa.int64()).to_numpy() if has_fields else positions
    labels = pc.if_else(unlabelled, None, firsts)
    return _Entries(labels, rows, fields, pc.list_element(parts, int(has_fields)), values, has_fields)


class SparseTextSource(TextSource):
    """libsvm rows of one constant length are fields by position. Otherwise, or with one field, a row is one bag."""

    endings = frozenset({".libsvm", ".svm", ".libffm", ".ffm"})

    def __init__(self, path: File, form: Form) -> None:
        self.path, head = path, first_block(path, form.reading.encoding)
        sample = _entries(head)
        lengths = np.bincount(sample.rows, minlength=len(head.numbers))
        even = sample.has_fields or lengths.min() == lengths.max() <= MAX_COLUMNS
        self._fields = form.fields or (int(sample.fields.max(initial=0)) + 1 if even else 1)
        if self._fields > MAX_COLUMNS:
            raise DataError(f"{path} has {self._fields:,} fields, and the limit is {MAX_COLUMNS:,}.")
        labelled = sample.labels.null_count < len(sample.labels)
        self.names = [*(["label"] if labelled else []), *(f"f{number}" for number in range(self._fields))]
        check_names(path, self.names)
        self.form = dataclasses.replace(form, fields=self._fields)

    @staticmethod
    def recognises(first_line: str) -> bool:
        return looks_sparse(first_line)

    def _fields_of(self, block: Block, entries: _Entries) -> np.ndarray:
        if entries.has_fields:
            if (beyond := entries.fields >= self._fields).any():
                at = int(beyond.argmax())
                raise DataError(
                    f"{block.place(entries.rows[at])}: field {entries.fields[at]} is beyond the {self._fields} that "
                    "training began with. Train with --fields set to their number."
                )
            return entries.fields
        if self._fields == 1:
            return np.zeros_like(entries.fields)
        lengths = np.bincount(entries.rows, minlength=len(block.numbers))
        if (uneven := lengths != self._fields).any():
            row = int(uneven.argmax())
            raise DataError(
                f"{block.place(row)}: expected {self._fields} entries, one for each field, but found {lengths[row]}. "
                "Train with --fields 1 to read each row as one bag."
            )
        return entries.fields

    def _parse(self, block: Block, columns: Sequence[str], numeric: Collection[str]) -> Chunk:
        entries = _entries(block)
        fields, result = self._fields_of(block, entries), {"label": entries.labels}
        order = np.argsort(fields, kind="stable")
        for number, own in enumerate(np.split(order, np.bincount(fields, minlength=self._fields).cumsum()[:-1])):
            pairs = pa.StructArray.from_arrays([entries.indices.take(own), entries.values[own]], ["id", "weight"])
            offsets = np.searchsorted(entries.rows[own], np.arange(len(block.numbers) + 1))
            result[f"f{number}"] = pa.LargeListArray.from_arrays(offsets, pairs)
        return Chunk(pa.table({name: result[name] for name in columns}), block.place)
