"""The cache's replacement policy: a clock that spares hot rows.

A row's `heat` counts its lookups, and from `HOT` on it has proved itself. The hand takes cold rows in order of arrival.
It cools hot ones only while they crowd the cache, so rows that are read once, as by a scan, replace only each other.
A row that comes back soon after it was dropped gets credit for its earlier lookup, so a new working set can move in.
"""

import numpy as np

from .. import codes
from ..arrays import Array
from .hashing import mix, u64
from .jit import AHEAD, kernel, prefetch, scale_down

__all__ = ["cache_remember", "cache_touch", "cache_victims"]


@kernel
def cache_touch(slots: Array, heat: Array, clock: Array) -> None:
    """Warm the rows in `slots`, which are distinct or negative."""
    for i in range(len(slots)):
        prefetch(heat, slots[min(i + AHEAD, len(slots) - 1)])
        if slots[i] >= 0:
            before = heat[slots[i]]
            clock[codes.HOT_ROWS] += before == codes.HOT - 1
            heat[slots[i]] = min(before + 1, codes.HOTTEST)


@kernel
def cache_victims(heat: Array, pins: Array, most_hot: int, clock: Array, victims: Array, count: Array) -> None:
    """Move the hand, for one turn at most, and list up to `len(victims)` cold slots that are not pinned."""
    hand, found = clock[codes.HAND], 0
    for _ in range(len(heat)):
        if found == len(victims):
            break
        slot, hand = hand, hand + 1 if hand + 1 < len(heat) else 0
        if pins[slot] > 0:
            continue
        if heat[slot] < codes.HOT:
            victims[found] = slot
            found += 1
        elif clock[codes.HOT_ROWS] > most_hot:
            heat[slot] -= 1
            clock[codes.HOT_ROWS] -= heat[slot] < codes.HOT
        else:
            continue
        clock[codes.HAND] = hand  # it rests where it last acted, or a whole turn would favour the same slots again
    count[0] = found


@kernel
def cache_remember(keys: Array, salt: int, history: Array, recalled: Array) -> None:
    """Note missed keys in a lossy table of 16-bit digests, and set `recalled` for those that it held already."""
    for i in range(len(keys)):
        bits = mix(keys[i])
        place, digest = scale_down(bits, len(history)), np.uint16(bits | u64(1))
        recalled[i] = history[place] == digest
        # By chance only, or two keys that take turns at one place would never be recalled.
        if history[place] == 0 or mix(bits + u64(salt)) & u64(1):
            history[place] = digest
