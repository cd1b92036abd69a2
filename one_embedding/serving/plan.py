"""The quick way from Python's lists and single values to a graph's inputs.

`requests.py` takes everything, but at the cost of many Arrow calls for each column. A plan reads all plain columns in
one kernel, and leaves to Arrow only those with unusual values. It gives the same result, or else None: it takes no
other form of input, and explains no mistake.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import ormsgpack
import pyarrow as pa

from ..data import values
from ..data.batches import BATCH_IDS
from ..data.chunks import Chunk, DataError, folded
from ..data.examples import time_keys
from ..data.frames import as_array
from ..data.schema import Schema
from ..embedding.keys import missing_key, seed_of
from ..kernels import backend
from ..train.model_graph import Encoded, PaddedBag
from .requests import is_one_list

_LISTS = frozenset([list, tuple])
_SCALARS = frozenset([str, int, float, bool, type(None)])
_PLAIN_TYPES_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS | ormsgpack.OPT_PASSTHROUGH_DATETIME | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS | ormsgpack.OPT_PASSTHROUGH_UUID
)  # fmt: skip
_MOST_DIGITS = len(str(-(2**64)))


class _Unplanned(Exception):
    """The input needs the general way."""


def _chunk(name: str, column: Any) -> Chunk:
    return Chunk(pa.table({name: as_array(name, column if type(column) in _LISTS else [column])}), str)


class _Columns:
    """Reads columns of single numbers, and then columns of single ids."""

    def __init__(self, schema: Schema, numbers: Sequence[str], ids: Sequence[str]) -> None:
        self._schema, self._numbers, self._names = schema, len(numbers), [*numbers, *ids]
        self._seeds = np.array([seed_of(schema.feature_of(name)) for name in ids], np.uint64)
        self._encode = backend("cpu").encode_columns

    def read(self, columns: Sequence[Any], rows: int) -> tuple[np.ndarray, np.ndarray]:
        numbers, keys = np.empty((rows, self._numbers)), np.empty((rows, len(self._seeds)), np.int64)
        irregular, digits = np.zeros(len(columns), bool), np.empty(_MOST_DIGITS, np.uint8)
        try:
            packed = np.frombuffer(ormsgpack.packb(columns, option=_PLAIN_TYPES_ONLY), np.uint8)
        except ormsgpack.MsgpackEncodeError:
            raise _Unplanned from None
        if not self._encode(packed, self._seeds, numbers, keys, irregular, digits):
            raise _Unplanned
        for place in irregular.nonzero()[0].tolist():
            name = self._names[place]
            chunk = _chunk(name, columns[place])
            if place < self._numbers:
                numbers[:, place] = values.numbers(chunk, name)
            else:
                keys[:, place - self._numbers] = values.keys(chunk, name, self._schema.feature_of(name))
        return numbers, keys


class Plan:
    """It is for the newest value rules."""

    def __init__(self, schema: Schema) -> None:
        self._schema, numbers = schema, [name for name in schema.dense if name not in schema.vectors]
        self._plain, self._plain_count = _Columns(schema, numbers, schema.sparse), len(numbers) + len(schema.sparse)
        self._lists = {name: _Columns(schema, [name], []) for name in schema.vectors}
        self._lists |= {name: _Columns(schema, [], [name]) for name in schema.bags}
        self._names = [*numbers, *schema.sparse, *filter(None, [schema.time]), *self._lists]
        self._first_list = len(self._names) - len(self._lists)
        getter = operator.itemgetter(*self._names)
        self._values_of = getter if len(self._names) > 1 else lambda record: (getter(record),)
        self._spellings = {folded(name).partition(".")[0] for name in self._names}
        self._places = schema.dense_places
        self._number_places = [self._places[name].start for name in numbers]
        self._count_places = np.array([self._places[name].start for name in schema.counts], np.int64)
        self._means, self._deviations = np.array(schema.means), np.array(schema.deviations)

    def _check_other_names(self, records: Sequence[dict[Any, Any]]) -> None:
        """Another spelling of a column's name is an error."""
        if sum(map(len, records)) > len(records) * len(self._names):
            others = set().union(*records).difference(self._names)
            if any(folded(str(name)).partition(".")[0] in self._spellings for name in others):
                raise _Unplanned

    def encode(self, data: Any) -> Encoded | None:
        try:
            if type(data) is dict:
                self._check_other_names([data])
                return self._encode(self._with_lists_nested(self._values_of(data)))
            if type(data) in _LISTS and set(map(type, data)) == {dict}:
                self._check_other_names(data)
                return self.encode_rows(list(map(self._values_of, data)))
        except (_Unplanned, KeyError, DataError):
            pass
        return None

    def single_row(self, data: Any) -> Sequence[Any] | None:
        """If a request is plainly one row, return that as `encode_rows` takes it."""
        is_record = type(data) is list and len(data) == 1
        if type(record := data[0] if is_record else data) is not dict:
            return None
        try:
            self._check_other_names([record])
            row = self._values_of(record)
        except (_Unplanned, KeyError):
            return None
        if is_record or list not in (kinds := set(map(type, row))):
            return row
        return next(zip(*row, strict=True)) if len(kinds) == 1 and set(map(len, row)) == {1} else None

    def encode_rows(self, rows: Sequence[Sequence[Any]]) -> Encoded | None:
        try:
            return self._encode(list(zip(*rows, strict=True)))
        except (_Unplanned, DataError):
            return None

    def _with_lists_nested(self, columns: Sequence[Any]) -> Sequence[Any]:
        """Make each bag and vector a column with one row, or with all."""
        if not self._lists:
            return columns
        nested, kinds = list(columns), list(map(type, columns))
        has_singles, has_rows = not _LISTS.issuperset(kinds), not _LISTS.isdisjoint(kinds[: self._first_list])
        for place, name in enumerate(self._lists, self._first_list):
            column = columns[place]
            if kinds[place] not in _LISTS or (
                _SCALARS.issuperset(map(type, column))
                and is_one_list(name, as_array(name, column), self._schema, has_singles, has_rows)
            ):
                nested[place] = [column]
        return nested

    def _count_rows(self, columns: Sequence[Any]) -> int:
        """The kernel checks the other plain columns against the first."""
        plain = (column for column in columns[: self._plain_count] if type(column) in _LISTS)
        counts = set(map(len, itertools.islice(plain, 1)))
        if self._schema.time and type(times := columns[self._plain_count]) in _LISTS:
            counts.add(len(times))
        counts.update(len(column) for column in columns[self._first_list :] if len(column) != 1)
        if len(counts) > 1 or 0 in counts:
            raise _Unplanned
        return counts.pop() if counts else 1

    def _encode(self, columns: Sequence[Any]) -> Encoded:
        schema, rows = self._schema, self._count_rows(columns)
        numbers, keys = self._plain.read(columns[: self._plain_count], rows)
        lists = dict(zip(self._lists, columns[self._first_list :], strict=True))
        if schema.vectors:
            numbers, singles = np.empty((rows, len(schema.means))), numbers
            numbers[:, self._number_places] = singles
            for name in schema.vectors:
                numbers[:, self._places[name]] = self._vectors(name, lists[name])
        if schema.time:
            times = columns[self._plain_count]
            if not _SCALARS.issuperset(map(type, times if type(times) in _LISTS else [times])):
                raise _Unplanned
            parts = time_keys(_chunk(schema.time, times), schema.time, schema)
            keys = np.column_stack([keys, *(np.broadcast_to(part, rows) for part in parts)])
        return Encoded(self._scaled(numbers), keys, [self._bag(name, lists[name]) for name in schema.bags])

    def _scaled(self, numbers: np.ndarray) -> np.ndarray:
        counts = numbers[:, self._count_places]
        scaled = (values.transformed(numbers, self._schema.dense_transform) - self._means) / self._deviations
        if np.count_nonzero(counts > np.floor(counts)) or np.count_nonzero(np.abs(scaled) > values.LARGEST):
            raise _Unplanned
        return scaled.astype(np.float32)

    def _entries(self, name: str, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the lengths of a column of lists, and all entries as numbers and as keys."""
        if not _LISTS.issuperset(map(type, column)):
            raise _Unplanned
        entries = list(itertools.chain.from_iterable(column))
        numbers, keys = self._lists[name].read([entries], len(entries))
        return np.fromiter(map(len, column), np.int64, len(column)), numbers.ravel(), keys.ravel()

    def _vectors(self, name: str, column: Sequence[Any]) -> np.ndarray:
        lengths, numbers, _ = self._entries(name, column)
        if (lengths != self._schema.vectors[name]).any():
            raise _Unplanned
        return numbers.reshape(len(column), -1)

    def _bag(self, name: str, column: Sequence[Any]) -> PaddedBag:
        schema, feature = self._schema, self._schema.feature_of(name)
        if _SCALARS.issuperset(map(type, column)):
            rules = schema.dense_transform, schema.reading.list_separator, schema.rules
            lengths, keys, weights = values.bag(_chunk(name, column), name, feature, *rules)
        else:
            lengths, _, keys = self._entries(name, column)
            is_there = keys != missing_key(feature)
            rows, keys = np.repeat(np.arange(len(lengths)), lengths)[is_there], keys[is_there]
            lengths = np.bincount(rows, minlength=len(lengths))
            weights = 1 / lengths[rows]
        if len(lengths) * lengths.max() > BATCH_IDS:
            raise _Unplanned
        return PaddedBag.of(lengths, keys, weights)
