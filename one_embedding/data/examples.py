"""Rows as the arrays that a model reads."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..embedding.keys import hash_keys
from . import values
from .chunks import Chunk, Named, folded
from .schema import Schema
from .sources import spell_columns

TargetReader = Callable[[Chunk, Sequence[values.Label]], list[np.ndarray]]


class Bags(NamedTuple):
    """The bags of each row, column after column, laid end to end."""

    lengths: np.ndarray  # (rows, bag columns)
    keys: np.ndarray
    scales: np.ndarray  # a bag's value is the sum of its rows times these

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()]).astype(np.int64)

    @property
    def columns(self) -> np.ndarray:
        """The number of each key's bag column."""
        return np.repeat(np.tile(np.arange(self.lengths.shape[1]), len(self.lengths)), self.lengths.reshape(-1))

    def pick(self, bags: np.ndarray, offsets: np.ndarray | None = None) -> "Bags":
        """Return the bags whose flat numbers are given, in the shape given."""
        lengths, starts = self.lengths.reshape(-1)[bags], (self.offsets if offsets is None else offsets)[bags]
        places = np.repeat(starts.reshape(-1) - lengths.cumsum() + lengths.reshape(-1), lengths.reshape(-1))
        places += np.arange(len(places))
        return Bags(lengths, self.keys[places], self.scales[places])

    def take(self, rows: slice | np.ndarray, offsets: np.ndarray) -> "Bags":
        numbers = np.arange(*rows.indices(len(self.lengths))) if isinstance(rows, slice) else rows
        return self.pick(numbers[:, None] * self.lengths.shape[1] + np.arange(self.lengths.shape[1]), offsets)


@dataclass(frozen=True)
class Examples:
    dense: np.ndarray  # (n, dense values) float32, scaled
    missing: np.ndarray  # which of those were missing, and are 0
    ids: np.ndarray  # (n, id columns) int64
    labels: np.ndarray  # (n, labels) float32
    weights: np.ndarray  # (n, 1) float32
    groups: np.ndarray  # (n, 1) int64. These three have no column where they were not read.
    bags: Bags
    kept: Any = None  # an Arrow table of raw columns to copy to the output

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def id_count(self) -> int:
        return self.ids.size + len(self.bags.keys)

    @property
    def ids_by_row(self) -> np.ndarray:
        return self.ids.shape[1] + self.bags.lengths.sum(1)

    def keys_by_column(self) -> list[np.ndarray]:
        """Return the keys of each id column, and then those of each bag column."""
        columns = self.bags.columns
        return [*self.ids.T, *(self.bags.keys[columns == bag] for bag in range(self.bags.lengths.shape[1]))]

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.dense, self.missing, self.ids, self.labels, self.weights, self.groups

    @functools.cached_property
    def _bag_offsets(self) -> np.ndarray:
        return self.bags.offsets

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        dense, missing, ids, labels, weights, groups = (
            array[rows] if isinstance(rows, slice) else array.take(rows, 0) for array in self._arrays
        )
        kept = self.kept
        if kept is not None:
            kept = kept[rows] if isinstance(rows, slice) else kept.take(rows)
        return Examples(dense, missing, ids, labels, weights, groups, self.bags.take(rows, self._bag_offsets), kept)

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        arrays = zip(*(part._arrays for part in parts), strict=True)
        dense, missing, ids, labels, weights, groups = map(np.concatenate, arrays)
        bags = Bags(*map(np.concatenate, zip(*(part.bags for part in parts), strict=True)))
        kept = None if parts[0].kept is None else pa.concat_tables(part.kept for part in parts)
        return cls(dense, missing, ids, labels, weights, groups, bags, kept)


def find_columns(source: Named, schema: Schema, training: bool, labelled: bool = True) -> dict[str, str]:
    """Map each column that is needed to its spelling in this file. Outside training, weights are optional."""
    wanted = schema.inputs
    wanted += [*schema.labels, *filter(None, [schema.group])] if labelled else []
    if schema.weight and labelled and (training or folded(schema.weight) in map(folded, source.names)):
        wanted.append(schema.weight)
    return spell_columns(source, wanted)


def numeric_columns(schema: Schema, spelling: dict[str, str]) -> set[str]:
    """Return the columns that are only read as single numbers, as this file spells them."""
    return {spelling[name] for name in schema.dense if name != schema.group and name not in schema.vectors}


def _side_by_side(columns: list[np.ndarray], rows: int, dtype: Any) -> np.ndarray:
    return np.array(columns, dtype).reshape(len(columns), rows).T.copy()


def convert(chunk: Chunk, schema: Schema, spelling: dict[str, str], read_targets: TargetReader | None) -> Examples:
    """Read a chunk's columns, whose names in its file are given by `spelling`."""
    size = len(chunk.columns)
    labels = []
    if read_targets is not None:
        labels = read_targets(chunk, [values.Label(spelling[name], own) for name, own in schema.labels.items()])
    weights = []
    if labels and schema.weight:
        weights.append(values.weights(chunk, spelling[schema.weight]) if schema.weight in spelling else np.ones(size))
    groups = [values.keys(chunk, spelling[schema.group], schema.group, schema.rules)] if labels and schema.group else []
    ids = [values.keys(chunk, spelling[name], schema.feature_of(name), schema.rules) for name in schema.sparse]
    if schema.time:
        ids += time_keys(chunk, spelling[schema.time], schema)
    return Examples(
        *_dense(chunk, schema, spelling),
        _side_by_side(ids, size, np.int64),
        _side_by_side(labels, size, np.float32),
        _side_by_side(weights, size, np.float32),
        _side_by_side(groups, size, np.int64),
        _bags(chunk, schema, spelling),
    )


def raw_numbers(chunk: Chunk, schema: Schema, name: str, spelled: str) -> np.ndarray:
    """Return a dense column as `(values in a row, rows)`, with NaN for the missing."""
    if name in schema.vectors:
        return values.vectors(chunk, spelled, schema.vectors[name], schema.reading.list_separator).T
    return values.numbers(chunk, spelled)[None]


def _dense(chunk: Chunk, schema: Schema, spelling: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled values, and which are missing."""
    dense = np.empty((len(schema.means), len(chunk.columns)), np.float32)
    means, deviations = (np.array(numbers)[:, None] for numbers in (schema.means, schema.deviations))
    for name, place in schema.dense_places.items():
        own = spelling[name]
        raw = raw_numbers(chunk, schema, name, own)
        if name in schema.counts:
            problem = "but it held whole numbers in training. If the point separates thousands, remove it"
            chunk.refuse(own, (raw > np.floor(raw)).any(0), problem)
        scaled = (values.transformed(raw, schema.dense_transform) - means[place]) / deviations[place]
        chunk.refuse(own, (np.abs(scaled) > values.LARGEST).any(0), values.TOO_LARGE)
        dense[place] = scaled
    dense = dense.T.copy()
    missing = np.isnan(dense)
    dense[missing] = 0
    return dense, missing


def time_keys(chunk: Chunk, name: str, schema: Schema) -> list[np.ndarray]:
    instants = values.instants(chunk, name)
    parts = zip(schema.time_parts, instants.hours_and_weekdays(schema.time_zone), strict=True)
    return [hash_keys(part, pa.array(numbers, mask=~instants.valid)) for part, numbers in parts]


def _bags(chunk: Chunk, schema: Schema, spelling: dict[str, str]) -> Bags:
    size, rules = len(chunk.columns), (schema.dense_transform, schema.reading.list_separator, schema.rules)
    if not schema.bags:
        return Bags(np.empty((size, 0), np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
    columns = (values.bag(chunk, spelling[name], schema.feature_of(name), *rules) for name in schema.bags)
    by_column = Bags(*map(np.concatenate, zip(*columns, strict=True)))
    return by_column.pick(np.arange(len(schema.bags) * size).reshape(-1, size).T.copy())
