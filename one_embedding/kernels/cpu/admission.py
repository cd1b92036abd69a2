"""A count-min sketch of byte counters. A key has three, all in one cache line, and its count is their least.

Counters only add and saturate, so their values do not depend on the order of the keys, nor on who counts which.
`counters` is a power of two long, and the low bits of a hash choose the line, so a sketch grows by repeating itself.
"""

import numpy as np

from ..arrays import Array
from .hashing import GOLDEN_RATIO, mix, u64
from .jit import AHEAD, helper, kernel, peek, prefetch


@helper
def _counter(counters: Array, key: int, which: int) -> int:
    """The three come from different thirds of the line, so that they never coincide."""
    bits = mix(u64(key) + GOLDEN_RATIO)
    line = np.int64(bits & u64(len(counters) // 64 - 1))
    return int(64 * line + 21 * which + (np.int64(bits >> u64(56 - 8 * which) & u64(255)) * 21 >> 8))


@kernel
def _count(keys: Array, inverse: Array, limit: int, counters: Array, occurrences: Array) -> None:
    used = 0
    for i in range(len(inverse)):
        number = peek(inverse, i)
        if number >= 0:
            occurrences[u64(number)] += occurrences[u64(number)] < limit
            used = max(used, number + 1)
    for number in range(used):
        prefetch(counters, _counter(counters, keys[min(number + AHEAD, used - 1)], 0))
        for which in range(3):
            at = _counter(counters, keys[number], which)
            if counters[at] < limit:
                counters[at] = min(counters[at] + occurrences[number], limit)


def admission_count(keys: Array, inverse: Array, limit: int, counters: Array) -> None:
    """Count `keys[k]` once for each k in `inverse` that is not negative, up to `limit`."""
    _count(keys, inverse, limit, counters, np.zeros(len(keys), np.uint8))


@kernel
def admission_check(keys: Array, count: Array, limit: int, counters: Array, admitted: Array) -> None:
    """Say which keys have been counted `limit` times. Collisions can admit a key early, but never late."""
    for i in range(count[0]):
        prefetch(counters, _counter(counters, keys[min(i + AHEAD, count[0] - 1)], 0))
        admitted[i] = True
        for which in range(3):
            admitted[i] &= counters[_counter(counters, keys[i], which)] >= limit


@kernel
def admission_lines(keys: Array, lines: int, out: Array) -> None:
    """Number each key's cache line in a sketch of so many. Keys that share a line in a larger sketch share one here."""
    for i in range(len(keys)):
        out[i] = np.int64(mix(u64(keys[i]) + GOLDEN_RATIO) & u64(lines - 1))
