"""Rows as the arrays that a model reads."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from . import values
from .chunks import Chunk, Named
from .schema import Schema
from .sources import find_column

TargetReader = Callable[[Chunk, str, str | None], np.ndarray]  # takes a label's column, and its positive value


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
    dense: np.ndarray  # (n, dense columns) float32, scaled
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
        return self.dense, self.ids, self.labels, self.weights, self.groups

    @functools.cached_property
    def _bag_offsets(self) -> np.ndarray:
        return self.bags.offsets

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        dense, ids, labels, weights, groups = (
            array[rows] if isinstance(rows, slice) else array.take(rows, 0) for array in self._arrays
        )
        kept = None if self.kept is None else self.kept[rows]
        return Examples(dense, ids, labels, weights, groups, self.bags.take(rows, self._bag_offsets), kept)

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        dense, ids, labels, weights, groups = map(np.concatenate, zip(*(part._arrays for part in parts), strict=True))
        bags = Bags(*map(np.concatenate, zip(*(part.bags for part in parts), strict=True)))
        kept = None if parts[0].kept is None else pa.concat_tables(part.kept for part in parts)
        return cls(dense, ids, labels, weights, groups, bags, kept)


def find_columns(source: Named, schema: Schema, training: bool, labelled: bool = True) -> dict[str, str]:
    """Map each column that is needed to its spelling in this file. Outside training, weights are optional."""
    wanted = [*schema.dense, *schema.sparse, *schema.bags]
    wanted += [*schema.labels, *filter(None, [schema.group])] if labelled else []
    if schema.weight and labelled and (training or schema.weight.casefold() in map(str.casefold, source.names)):
        wanted.append(schema.weight)
    return {name: find_column(source, name) for name in wanted}


def _side_by_side(columns: list[np.ndarray], rows: int, dtype: Any) -> np.ndarray:
    return np.array(columns, dtype).reshape(len(columns), rows).T.copy()


def convert(chunk: Chunk, schema: Schema, spelling: dict[str, str], read_targets: TargetReader | None) -> Examples:
    """Read a chunk's columns, whose names in its file are given by `spelling`."""
    size = len(chunk.columns)
    labels = []
    if read_targets is not None:
        labels = [read_targets(chunk, spelling[name], positive) for name, positive in schema.labels.items()]
    weights = []
    if labels and schema.weight:
        weights.append(values.weights(chunk, spelling[schema.weight]) if schema.weight in spelling else np.ones(size))
    groups = [values.keys(chunk, spelling[schema.group], schema.group)] if labels and schema.group else []
    dense = [
        values.scaled(chunk, spelling[name], schema.dense_transform, mean, deviation, name in schema.counts)
        for name, mean, deviation in zip(schema.dense, schema.means, schema.deviations, strict=True)
    ]
    ids = [values.keys(chunk, spelling[name], schema.feature_of(name)) for name in schema.sparse]
    bags = Bags(np.empty((size, 0), np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
    if schema.bags:
        columns = (
            values.bag(chunk, spelling[name], schema.feature_of(name), schema.dense_transform) for name in schema.bags
        )
        by_column = Bags(*map(np.concatenate, zip(*columns, strict=True)))
        bags = by_column.pick(np.arange(len(schema.bags) * size).reshape(-1, size).T.copy())
    return Examples(
        _side_by_side(dense, size, np.float32),
        _side_by_side(ids, size, np.int64),
        _side_by_side(labels, size, np.float32),
        _side_by_side(weights, size, np.float32),
        _side_by_side(groups, size, np.int64),
        bags,
    )
