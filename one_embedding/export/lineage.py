"""A delta from an ancestor, at the cost of what has changed.

Snapshots share their segments, and later segments win. So if one snapshot's segments are the first ones of another,
the rest hold all that differs between the two. That also holds if some of a parent's segments have been compacted
away, since their live rows were appended, but only if no row can have gone. A table that has been written anew has no
such ancestor.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..store.index import KeyIndex
from ..store.rows import Rows
from ..store.snapshots.recasting import with_float32_weights
from ..store.snapshots.segment import NO_KEYS, Segment
from ..store.snapshots.snapshot import RowSource, Shard, Snapshot
from . import lmdb_file
from .encoding import encode
from .index import ExportIndex, Lineage
from .served_model import ServedModel
from .version import Version

_MOST_BYTES = 1 << 30  # of later segments, since their rows are sorted in memory


class _Later(NamedTuple):
    """What a table's later segments say."""

    keys: np.ndarray
    weights: np.ndarray
    deleted: np.ndarray


def _with_rows(shard: Shard) -> list[Segment]:
    """A snapshot may end in a list of deletions that the next one replaces."""
    return list(itertools.dropwhile(lambda segment: not segment.records, shard.segments[::-1]))[::-1]


def lineage_of(weights: RowSource, totals: RowSource | None) -> Lineage:
    """Return each table's digests of segments, by shard."""
    tables = {name: table for name, table in (("weights", weights), ("totals", totals)) if isinstance(table, Snapshot)}
    return {
        name: [[segment.entry.digest for segment in _with_rows(shard)] for shard in table.shards]
        for name, table in tables.items()
    }


def _weights_of(batches: Iterator[Rows], table: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    layout = table.description.layout
    keys, weights = [NO_KEYS], [np.empty((0, layout.dim), np.float32)]
    for rows in batches:
        keys.append(rows.keys)
        weights.append(with_float32_weights(rows.values, layout)[:, : layout.dim].copy())
    return np.concatenate(keys), np.concatenate(weights)


def _later(table: Snapshot, earlier: list[list[str]] | None, may_lack_some: bool) -> _Later | None:
    if earlier is None or len(earlier) != len(table.shards):
        return None
    segments = []
    for shard, digests in zip(table.shards, earlier, strict=True):
        own = [segment.entry.digest for segment in shard.segments]
        if may_lack_some:
            digests = [digest for digest in digests if digest in own]
        if not digests or own[: len(digests)] != digests:
            return None
        segments += shard.segments[len(digests) :]
    if sum(segment.size for segment in segments) > _MOST_BYTES or any(segment.entry.base for segment in segments):
        return None
    keys, weights = _weights_of(Shard(segments, 0).scan(), table)
    return _Later(
        keys, weights, np.setdiff1d(np.concatenate([NO_KEYS, *(one.deleted_keys() for one in segments)]), keys)
    )


def _picked(table: Snapshot, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A snapshot has no index, so this reads it through, unless there are no keys."""
    wanted = KeyIndex()
    wanted.assign(keys, np.zeros(len(keys), np.int64))
    return _weights_of((rows.take(wanted.find(rows.keys) >= 0) for rows in (table.scan() if len(keys) else ())), table)


def changes_since(
    base: Version | Snapshot,
    base_totals: RowSource | None,
    weights: RowSource,
    model: ServedModel | None,
    index: ExportIndex,
) -> Rows | None:
    """Return a delta's rows, in order of key, or None if the base is no ancestor."""
    if isinstance(base, Version):
        base_id, lineage = base.index.snapshot_id, base.index.lineage
    else:
        base_id, lineage = base.description.snapshot_id, lineage_of(base, base_totals)
    totals, evicts = (None, True) if model is None else (model.totals, model.evicts)
    may_lack_some = model is not None and weights is model.snapshot and model.parent_id == base_id and not evicts
    if not isinstance(weights, Snapshot) or weights.description.dim != index.dim:
        return None
    later, edge = _later(weights, lineage.get("weights"), may_lack_some), index.stored_width - index.totals_dim
    later_totals = _Later(NO_KEYS, np.empty((0, 0), np.float32), NO_KEYS)
    if isinstance(totals, Snapshot):
        later_totals = _later(totals, lineage.get("totals"), may_lack_some)  # type: ignore[assignment]
    if later is None or later_totals is None:
        return None
    touched = np.concatenate([later.keys, later.deleted, later_totals.keys, later_totals.deleted])
    ordered = np.unique(touched.view(np.uint64))
    keys = ordered.view(np.int64)

    def places(some: np.ndarray) -> np.ndarray:
        return ordered.searchsorted(some.view(np.uint64))

    # A row is written whole, so the part of it that has not changed must come from somewhere too.
    if isinstance(base, Version):
        before, had_row = base.read_stored(keys[:, None])
        words, has_row = before.copy(), had_row.copy()
        lack_totals = later.keys[~had_row[places(later.keys)]] if evicts else NO_KEYS
    else:
        words, has_row = np.zeros((len(keys), index.stored_width), np.float32), np.zeros(len(keys), np.bool_)
        found, found_weights = _picked(weights, np.setdiff1d(keys, np.concatenate([later.keys, later.deleted])))
        words[places(found), :edge], has_row[places(found)] = encode(found_weights, index.encoding), True
        lack_totals = later.keys
    if isinstance(totals, Snapshot):
        found, found_totals = _picked(totals, np.setdiff1d(lack_totals, later_totals.keys))
        words[places(found), edge:] = found_totals
    words[places(later.keys), :edge] = encode(later.weights, index.encoding)
    words[places(later_totals.keys), edge:], words[places(later_totals.deleted), edge:] = later_totals.weights, 0
    has_row[places(later.keys)], has_row[places(later.deleted)] = True, False
    rows = lmdb_file.marked(Rows.unused(keys, words), deleted=~has_row)
    if not isinstance(base, Version):
        return rows.take(has_row | np.isin(keys, later.deleted))
    return rows.take((has_row != had_row) | (has_row & (words.view(np.uint32) != before.view(np.uint32)).any(1)))
