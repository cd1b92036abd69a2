"""Which shard holds a key: OneFlow's rule, so that its tables and ours agree."""

from collections.abc import Iterator

import numpy as np

from ...kernels import kernels_for
from ...kernels.arrays import Array
from ..rows import Rows, count_of
from .snapshot import RowSource

MAX_SHARDS = 256  # that one process writes at once, each with open files


def shard_owners(keys: Array, count: Array, key_type: str, shards: int) -> Array:
    """Return `XXH64(key, seed=1) % shards`, and past the count `shards`. A 32-bit key is extended with zeros."""
    kernels = kernels_for(keys)
    owners = kernels.empty(keys.shape, np.uint16)
    kernels.shard_owners(keys, count, 0xFFFFFFFF if key_type == "int32" else -1, shards, owners)
    return owners


def shard_of(keys: np.ndarray, key_type: str, shards: int) -> np.ndarray:
    return shard_owners(keys, count_of(keys), key_type, shards)


def split_by_shard(rows: Rows, key_type: str, shards: int) -> Iterator[Rows]:
    """Yield each shard's rows, in their order."""
    if shards == 1:
        yield rows
        return
    owners = shard_of(rows.keys, key_type, shards)
    order = np.argsort(owners, kind="stable")
    yield from map(rows.take, np.split(order, np.bincount(owners, minlength=shards).cumsum()[:-1]))


class OneShard:
    """The rows of a source that belong to one of `shards`. Counting them takes a pass of its own."""

    def __init__(self, source: RowSource, key_type: str, shard: int, shards: int) -> None:
        self.label, self.description = source.label, source.description
        self._source, self._is_own = source, lambda rows: shard_of(rows.keys, key_type, shards) == shard
        self.rows = sum(int(self._is_own(rows).sum()) for rows in source.scan())

    def _own(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        return (own for rows in batches if len((own := rows.take(self._is_own(rows))).keys))

    def scan(self) -> Iterator[Rows]:
        return self._own(self._source.scan())

    def replay(self) -> Iterator[Rows]:
        return self._own(self._source.replay())
