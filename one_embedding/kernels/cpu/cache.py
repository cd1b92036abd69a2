"""A cache's bookkeeping. Its replacement policy is a clock that spares hot rows.

A row's `heat` counts its lookups, and from `HOT` on it has proved itself. The hand takes cold rows in order of arrival.
It cools hot ones only while they crowd the cache, so rows that are read once, as by a scan, replace only each other.
A row that comes back soon after it was dropped gets credit for its earlier lookup, so a new working set can move in.

Lists are padded, and their lengths are in a `tally`, which `kernels/tallies.py` describes.
"""

import numpy as np

from .. import codes, tallies
from ..arrays import Array
from .gather import copy_rows
from .hashing import mix, u64
from .jit import AHEAD, kernel, prefetch, scale_down

__all__ = [
    "cache_copy",
    "cache_count_new",
    "cache_install",
    "cache_mark",
    "cache_probe",
    "cache_remember",
    "cache_unpin",
    "cache_victims",
]


@kernel
def cache_probe(
    keys: Array, count: Array, sources: Array, slots: Array, warm: bool, heat: Array, pins: Array, clock: Array,
    places: Array, absent: Array, tally: Array,
) -> None:  # fmt: skip
    listed = 0
    for i in range(count[0]):
        coming = slots[min(i + AHEAD, count[0] - 1)]
        prefetch(pins, coming)
        if warm:
            prefetch(heat, coming)
        slot = slots[i]
        if len(sources) and sources[i] < 0:
            slots[i] = -1
        elif slot < 0:
            places[listed], absent[listed] = i, keys[i]
            listed += 1
        else:
            pins[slot] += 1
            if warm:
                clock[codes.HOT_ROWS] += heat[slot] == codes.HOT - 1
                heat[slot] = min(heat[slot] + 1, codes.HOTTEST)
    tally[tallies.KEYS], tally[tallies.ABSENT] = count[0], listed


@kernel
def cache_unpin(slots: Array, tally: Array, pins: Array) -> None:
    for i in range(tally[tallies.KEYS]):
        if slots[i] >= 0:
            pins[slots[i]] -= 1


@kernel
def cache_remember(keys: Array, places: Array, salt: int, history: Array, ordered: Array, tally: Array) -> None:
    size, recalled = tally[tallies.ABSENT], 0
    for i in range(size):
        bits = mix(keys[places[i]])
        entry, digest = scale_down(bits, len(history)), np.uint16(bits | u64(1))
        if history[entry] == digest:
            ordered[recalled] = places[i]
            recalled += 1
        else:
            ordered[size - 1 - (i - recalled)] = places[i]
        # By chance only, or two keys that take turns at one entry would never be recalled.
        if history[entry] == 0 or mix(bits + u64(salt)) & u64(1):
            history[entry] = digest
    for i in range((size - recalled) // 2):  # back into the batch's order
        ordered[recalled + i], ordered[size - 1 - i] = ordered[size - 1 - i], ordered[recalled + i]
    tally[tallies.RECALLED] = recalled


@kernel
def cache_victims(
    slot_keys: Array, heat: Array, states: Array, pins: Array, unused: int, most_hot: int, clock: Array,
    victims: Array, evicted_keys: Array, changed: Array, changed_keys: Array, tally: Array,
) -> None:  # fmt: skip
    wanted = min(tally[tallies.ABSENT] - unused, len(victims))
    hand, found, evicted, written = clock[codes.HAND], 0, 0, 0
    for _ in range(len(heat)):
        if found >= wanted:
            break
        slot, hand = hand, hand + 1 if hand + 1 < len(heat) else 0
        if pins[slot] > 0:
            continue
        if heat[slot] < codes.HOT:
            victims[found] = slot
            found += 1
            if states[slot] != tallies.VACANT:
                evicted_keys[evicted] = slot_keys[slot]
                evicted += 1
            if states[slot] == tallies.CHANGED:
                changed[written], changed_keys[written] = slot, slot_keys[slot]
                written += 1
        elif clock[codes.HOT_ROWS] > most_hot:
            heat[slot] -= 1
            clock[codes.HOT_ROWS] -= heat[slot] < codes.HOT
        else:
            continue
        clock[codes.HAND] = hand  # it rests where it last acted, or a whole turn would favour the same slots again
    tally[tallies.VICTIMS], tally[tallies.EVICTED], tally[tallies.CHANGED_VICTIMS] = found, evicted, written


@kernel
def cache_install(
    keys: Array, places: Array, used: int, unused: int, victims: Array, first_heat: int, slot_keys: Array, heat: Array,
    states: Array, pins: Array, clock: Array, slots: Array, new_keys: Array, new_slots: Array, tally: Array,
) -> None:  # fmt: skip
    for i in range(len(new_keys)):
        slot = used + i if i < unused else victims[i - unused]
        slot_keys[slot] = new_keys[i] = keys[places[i]]
        slots[places[i]] = new_slots[i] = slot
        heat[slot] = first_heat + (i < tally[tallies.RECALLED])
        clock[codes.HOT_ROWS] += heat[slot] >= codes.HOT
        states[slot] = tallies.CLEAN
        pins[slot] += 1
    tally[tallies.PLACED] = len(new_keys)


@kernel
def cache_mark(slots: Array, states: Array) -> None:
    for slot in slots:
        if slot >= 0:
            states[slot] = tallies.CHANGED


@kernel
def cache_count_new(found: Array, sources: Array, tally: Array) -> None:
    new = 0
    for i in range(len(sources)):
        new += found[i] < 0 and sources[i] >= 0
    tally[tallies.NEW_ROWS] = new


def cache_copy(
    source: tuple[Array, Array], source_rows: Array, target: tuple[Array, Array], target_rows: Array | None,
    count: Array, numbers: Array | None = None,
) -> None:  # fmt: skip
    source_rows = source_rows[: count[0]]
    target_rows = np.arange(count[0]) if target_rows is None else target_rows[: count[0]]
    for old, new in zip(source, target, strict=True):
        copy_rows(old, source_rows, new, target_rows)
    if numbers is not None:
        _number(source_rows, target_rows, numbers)


@kernel
def _number(source_rows: Array, target_rows: Array, numbers: Array) -> None:
    for i in range(len(source_rows)):
        if target_rows[i] >= 0:
            numbers[target_rows[i]] = target_rows[i] if source_rows[i] >= 0 else -1
