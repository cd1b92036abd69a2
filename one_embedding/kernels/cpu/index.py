"""A hash table from every int64 to a non-negative int64, by linear probing.

Layout:    `entries` is `(capacity, 2)`: a key, and its value plus one. Zero there means free, so no key is reserved
           and untouched pages are an empty table.
Requires:  the caller leaves at least one entry free, and no write overlaps another call.
Invariant: no free entry lies between a key's home and its place. Homes rise with the hash at any capacity, so growth
           reads and writes memory in order and can free the old table as it goes.
"""

import numpy as np

from ..arrays import Array
from ..protocols import GrowingArrayLike
from ..threads import parallel
from .hashing import mix
from .jit import AHEAD, LINE_BYTES, helper, kernel, prefetch, scale_down
from .memory import GrowingArray

__all__ = [
    "ERASING_LEAVES_MARKS",
    "count_found",
    "index_assign",
    "index_claim",
    "index_erase",
    "index_find",
    "index_locate",
    "index_scan",
    "new_index",
]

ERASING_LEAVES_MARKS = False


def new_index(capacity: int) -> GrowingArray:
    return GrowingArray(capacity, 2, np.int64)


@helper
def _home(entries: Array, key: int) -> int:
    return scale_down(mix(key), len(entries))


@helper
def _next(entries: Array, place: int) -> int:
    return place + 1 if place + 1 < len(entries) else 0


@helper
def _place(entries: Array, key: int) -> int:
    """Return the entry that holds `key`, or the free one where it belongs."""
    place = _home(entries, key)
    while entries[place, 1] != 0 and entries[place, 0] != key:
        place = _next(entries, place)
    return place


@helper
def _prefetch_home(entries: Array, keys: Array, i: int, stop: int) -> None:
    if i + AHEAD < stop:
        home = _home(entries, keys[i + AHEAD])
        prefetch(entries, 2 * home)
        prefetch(entries, 2 * home + 4)  # a probe often runs into the next line


@kernel
def _find(start: int, stop: int, entries: Array, keys: Array, values: Array) -> None:
    for i in range(start, stop):
        _prefetch_home(entries, keys, i, stop)
        values[i] = entries[_place(entries, keys[i]), 1] - 1


def index_find(index: GrowingArrayLike, keys: Array, count: Array, values: Array) -> None:
    parallel(_find, int(count[0]), 2 * LINE_BYTES, index.array, keys, values)


@kernel
def _claim(entries: Array, size: Array, slot_keys: Array, keys: Array, count: int, found: Array, slots: Array) -> None:
    for i in range(count):
        if i + AHEAD < count and found[i + AHEAD] < 0:
            _prefetch_home(entries, keys, i, count)
        slots[i] = found[i]
        if found[i] < 0:
            place = _place(entries, keys[i])
            if entries[place, 1] == 0:
                slot_keys[size[0], 0] = entries[place, 0] = keys[i]
                size[0] += 1
                entries[place, 1] = size[0]
            slots[i] = entries[place, 1] - 1


def index_claim(
    index: GrowingArrayLike, size: Array, slot_keys: Array, keys: Array, count: Array, found: Array | None, slots: Array
) -> None:
    if found is None:
        slots.fill(-1)
    _claim(index.array, size, slot_keys, keys, int(count[0]), slots if found is None else found, slots)


@kernel
def _assign(entries: Array, keys: Array, count: int, values: Array, previous: Array) -> None:
    for i in range(count):
        _prefetch_home(entries, keys, i, count)
        place = _place(entries, keys[i])
        previous[i] = entries[place, 1] - 1
        entries[place, 0] = keys[i]
        entries[place, 1] = values[i] + 1


def index_assign(index: GrowingArrayLike, keys: Array, count: Array, values: Array, previous: Array) -> None:
    """Keys may repeat here, and are taken in order."""
    _assign(index.array, keys, int(count[0]), values, previous)


@kernel
def _erase(entries: Array, keys: Array, count: int, previous: Array) -> None:
    for i in range(count):
        _prefetch_home(entries, keys, i, count)
        gap = _place(entries, keys[i])
        previous[i] = entries[gap, 1] - 1
        if previous[i] < 0:
            continue
        # Close the gap instead of leaving a marker, so that probes stay short however many keys come and go.
        place = _next(entries, gap)
        while entries[place, 1] != 0:
            home = _home(entries, entries[place, 0])
            stays = gap < home <= place if gap < place else (home > gap or home <= place)
            if not stays:
                entries[gap, 0], entries[gap, 1] = entries[place, 0], entries[place, 1]
                gap = place
            place = _next(entries, place)
        entries[gap, 1] = 0


def index_erase(index: GrowingArrayLike, keys: Array, count: Array, previous: Array) -> None:
    _erase(index.array, keys, int(count[0]), previous)


@kernel
def index_scan(entries: Array, keys: Array, values: Array, count: Array) -> None:
    found = 0
    for i in range(len(entries)):
        keys[found], values[found] = entries[i, 0], entries[i, 1] - 1
        found += entries[i, 1] != 0
    count[0] = found


@kernel
def count_found(slots: Array, count: Array, tally: Array) -> None:
    found = 0
    for i in range(count[0]):
        found += slots[i] >= 0
    tally[0] += count[0]
    tally[1] += found


def index_locate(index: GrowingArrayLike, keys: Array, count: Array, values: Array, tally: Array) -> None:
    index_find(index, keys, count, values)
    count_found(values, count, tally)
