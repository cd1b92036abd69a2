"""Finding rows in a serving export's hash index, whose layout `export/hash_index.py` gives."""

import numpy as np

from ..arrays import Array
from ..codes import Sought
from .jit import AHEAD, helper, kernel, prefetch, prefetch_span, scale_down

__all__ = ["find_buckets", "read_mapped_rows"]

_HEAD = 3  # a record's words before its row: the key's two halves, and the mark of a deletion
_MOST_PREFETCHED = 3  # records of one bucket


@helper
def _bucket(starts: Array, key: int) -> int:
    return scale_down(np.uint64(key), len(starts) - 1)


@kernel
def find_buckets(keys: Array, buckets: int, out: Array) -> None:
    for i in range(len(keys)):
        out[i] = scale_down(keys[i], buckets)


@helper
def _key_of(records: Array, at: int) -> Array:
    return np.uint64(records[at, 0]) | np.uint64(records[at, 1]) << np.uint64(32)


@helper
def _candidates(records: Array, starts: Array, key: int) -> tuple[int, int]:
    """Return the bounds of the records in a key's bucket. No damage to the file leads outside it."""
    bucket = _bucket(starts, key)
    return max(starts[bucket], 0), min(starts[bucket + 1], len(records))


@helper
def _place(records: Array, starts: Array, key: int) -> int:
    """Return the number of a key's record, or -1."""
    low, high = _candidates(records, starts, key)
    while low < high:
        middle = (low + high) // 2
        found = _key_of(records, middle)
        if found == np.uint64(key):
            return middle
        if found < np.uint64(key):
            low = middle + 1
        else:
            high = middle
    return -1


@kernel
def read_mapped_rows(records: Array, starts: Array, keys: Array, period: int, states: Array, out: Array) -> None:
    count, words = len(keys), records.shape[1]
    for i in range(-2 * AHEAD, count):
        if i + 2 * AHEAD < count:
            prefetch(starts, _bucket(starts, keys[i + 2 * AHEAD]))
        if 0 <= i + AHEAD < count:
            low, high = _candidates(records, starts, keys[i + AHEAD])
            if low < high:
                prefetch_span(records, low * words, words * min(high - low, _MOST_PREFETCHED))
        if i < 0 or states[i] != Sought.WAITING.value:
            continue
        if i >= period and keys[i] == keys[i - period]:
            states[i] = states[i - period]
            for word in range(words - _HEAD):
                out[i, word] = out[i - period, word]
            continue
        at = _place(records, starts, keys[i])
        if at >= 0:
            states[i] = Sought.DELETED.value if records[at, _HEAD - 1] else Sought.FOUND.value
            for word in range(words - _HEAD):
                out[i, word] = records[at, _HEAD + word]
