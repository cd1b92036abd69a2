"""A count-min sketch of byte counters. A key has three, all in one cache line, and its count is their least.

Counters only add and saturate, so their values do not depend on the order of the keys, nor on who counts which.
`counters` is a power of two long, and the low bits of a hash choose the line, so a sketch grows by repeating itself.
"""

import numpy as np

from ..arrays import Array
from ..threads import parallel
from .hashing import GOLDEN_RATIO, mix, u64
from .jit import AHEAD, LINE_BYTES, helper, kernel, peek, prefetch

__all__ = ["admission_add", "admission_check", "admission_count"]


@helper
def _counters(counters: Array, key: int) -> tuple[int, int, int]:
    """The three come from different thirds of the line, so that they never coincide."""
    bits = mix(u64(key) + GOLDEN_RATIO)
    line = u64(64) * (bits & u64(len(counters) // 64 - 1))
    return (
        line + ((bits >> u64(56)) * u64(21) >> u64(8)),
        line + u64(21) + ((bits >> u64(48) & u64(255)) * u64(21) >> u64(8)),
        line + u64(42) + ((bits >> u64(40) & u64(255)) * u64(21) >> u64(8)),
    )


@helper
def _announce(counters: Array, key: int) -> None:
    """NumPy does not align an array to cache lines, so a key's counters may lie in two."""
    first, _, last = _counters(counters, key)
    prefetch(counters, np.int64(first))
    prefetch(counters, np.int64(last))


@kernel
def _occurrences(inverse: Array, limit: int, times: Array) -> int:
    used = 0
    for i in range(len(inverse)):
        number = peek(inverse, i)
        if number >= 0:
            times[u64(number)] += times[u64(number)] < limit
            used = max(used, number + 1)
    return used


@kernel
def admission_add(keys: Array, times: Array, limit: int, counters: Array) -> None:
    for number in range(len(keys)):
        _announce(counters, keys[min(number + AHEAD, len(keys) - 1)])
        for at in _counters(counters, keys[number]):
            counters[at] = max(counters[at], min(counters[at] + times[number], limit))


def admission_count(keys: Array, inverse: Array, limit: int, counters: Array) -> None:
    times = np.zeros(len(keys), np.uint8)
    admission_add(keys[: _occurrences(inverse, limit, times)], times, limit, counters)


@kernel
def _check(start: int, stop: int, keys: Array, limit: int, counters: Array, admitted: Array) -> None:
    for i in range(start, stop):
        _announce(counters, keys[min(i + AHEAD, stop - 1)])
        first, second, third = _counters(counters, keys[i])
        admitted[i] = min(counters[first], counters[second], counters[third]) >= limit


def admission_check(keys: Array, count: Array, limit: int, counters: Array, admitted: Array) -> None:
    parallel(_check, int(count[0]), 2 * LINE_BYTES, keys, limit, counters, admitted)
