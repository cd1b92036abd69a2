"""Which rank a key goes to. Past `count`, a GPU's padding gets the number of ranks, and so sorts last."""

import numpy as np

from ..arrays import Array
from .hashing import GOLDEN_RATIO, mix, u64, xxh64
from .jit import kernel

__all__ = ["counter_owners", "shard_owners"]


@kernel
def _shard_owners(key_bytes: Array, count: Array, ranks: int, owners: Array) -> None:
    for i in range(len(owners)):
        owners[i] = ranks
        if i < count[0]:
            owners[i] = xxh64(key_bytes, 8 * i, 8 * i + 8, u64(1)) % u64(ranks)


def shard_owners(keys: Array, count: Array, mask: int, ranks: int, owners: Array) -> None:
    _shard_owners((keys & mask).view(np.uint8), count, ranks, owners)


@kernel
def counter_owners(keys: Array, count: Array, lines: int, ranks: int, owners: Array) -> None:
    for i in range(len(owners)):
        owners[i] = ranks
        if i < count[0]:
            owners[i] = np.int64(mix(u64(keys[i]) + GOLDEN_RATIO) & u64(lines - 1)) * ranks // lines
