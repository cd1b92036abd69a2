"""Which shard holds a key: OneFlow's rule, so that its tables and ours agree."""

from collections.abc import Iterator

import numpy as np

from ..kernels import backend
from ..kernels.arrays import Array
from .rows import Rows
from .snapshot import RowSource

MAX_SHARDS = 256  # that one process writes at once, each with open files


def shard_of(keys: Array, key_type: str, shards: int) -> Array:
    """Return `XXH64(key, seed=1) % shards`. A 32-bit key is extended with zeros."""
    data = np.ascontiguousarray(keys & 0xFFFFFFFF if key_type == "int32" else keys).view(np.uint8)
    starts, hashes = np.arange(0, len(data), 8), np.empty(len(keys), np.int64)
    data.flags.writeable = False  # the array type that the kernel is compiled for already
    backend("cpu").hash_texts(data, starts, starts + 8, np.uint64(1), hashes)
    return (hashes.view(np.uint64) % np.uint64(shards)).astype(np.int64)


def split_by_shard(rows: Rows, key_type: str, shards: int) -> Iterator[Rows]:
    """Yield each shard's rows, in their order."""
    if shards == 1:
        yield rows
        return
    owners = shard_of(rows.keys, key_type, shards)
    order = np.argsort(owners.astype(np.uint16), kind="stable")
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
