"""From a batch of ids to its distinct keys, and back to the positions of each.

`table_ids` repeats along the batch: position i belongs to table `table_ids[i % len(table_ids)]`. `padding` holds the
padding id, or nothing.
"""

import numpy as np

from .. import codes
from ..arrays import Array
from ..threads import run_ranges, split
from .hashing import GOLDEN_RATIO, u64
from .jit import AHEAD, helper, kernel, prefetch, scale_down
from .memory import empty

_FREE = -1
_MAX_PARTS = 4  # merging the parts is serial, and outweighs the gain beyond this


@kernel
def check_ids(ids: Array, table_ids: Array, num_tables: int, padding: Array, per_table: bool, faults: Array) -> None:
    """Note in `faults` the first table id out of range and, under `per_table`, the first id that does not fit."""
    faults[codes.BAD_TABLE] = faults[codes.BAD_ID] = -1
    for i in range(len(table_ids) - 1, -1, -1):
        if not 0 <= table_ids[i] < num_tables:
            faults[codes.BAD_TABLE] = i
    if per_table:
        for i in range(len(ids) - 1, -1, -1):
            if ids[i] >> codes.TABLE_SHIFT != 0 and not (len(padding) > 0 and ids[i] == padding[0]):
                faults[codes.BAD_ID] = i


@helper
def _home(seen: Array, key: int) -> int:
    bits = u64(key) * GOLDEN_RATIO
    return scale_down((bits ^ (bits >> u64(32))) * GOLDEN_RATIO, len(seen))


@helper
def _number(seen: Array, keys: Array, key: int, unused: int) -> int:
    """Return the place of `key` in `keys`. A new key is put at `unused`."""
    place = _home(seen, key)
    while True:
        number = seen[place]
        if number == _FREE:
            seen[place] = unused
            keys[unused] = key
            return unused
        if keys[number] == key:
            return number
        place = place + 1 if place + 1 < len(seen) else 0


@kernel
def _number_part(
    start: int, stop: int, ids: Array, table_ids: Array, padding: Array, seen: Array, keys: Array, inverse: Array
) -> int:
    """Number one part's keys from `start` on, and return the first number left over."""
    for place in range(len(seen)):
        seen[place] = _FREE
    padded = len(padding) > 0
    padding_id = padding[0] if padded else 0
    unused = start
    column = start % max(len(table_ids), 1)
    for i in range(start, stop):
        key = ids[i]
        if len(table_ids) > 0:
            key |= table_ids[column] << codes.TABLE_SHIFT
            column = column + 1 if column + 1 < len(table_ids) else 0
        elif i + AHEAD < stop:
            prefetch(seen, _home(seen, ids[i + AHEAD]))
        if padded and ids[i] == padding_id:
            inverse[i] = -1
        else:
            number = _number(seen, keys, key, unused)
            inverse[i] = number
            unused += number == unused
    return unused


@kernel
def _merge_part(
    start: int, stop: int, end: int, seen: Array, keys: Array, unused: int, inverse: Array, renumbered: Array
) -> int:
    """Add a later part's keys, `keys[start:end]`, to the first part's, and renumber its positions."""
    for local in range(start, end):
        if local + AHEAD < end:
            prefetch(seen, _home(seen, keys[local + AHEAD]))
        number = _number(seen, keys, keys[local], unused)
        renumbered[local] = number
        unused += number == unused
    for i in range(start, stop):
        if inverse[i] >= 0:
            inverse[i] = renumbered[inverse[i]]
    return unused


def deduplicate(
    ids: Array, table_ids: Array, padding: Array, per_table: bool, keys: Array, count: Array, inverse: Array
) -> None:
    """Write the distinct keys in order of first appearance, and each position's key number (-1 for padding)."""
    parts = split(len(ids), 32, tasks_per_thread=1, most=_MAX_PARTS)
    # The first part's table takes every key in the end.
    seen = {
        start: empty((2 * (stop - start) + 1 if start else len(ids) * 3 // 2 + 1,), np.int32) for start, stop in parts
    }
    prefixes = table_ids if per_table else table_ids[:0]
    ends = {}

    def number_part(start: int, stop: int) -> None:
        ends[start] = _number_part(start, stop, ids, prefixes, padding, seen[start], keys, inverse)

    run_ranges(number_part, parts)
    count[0] = ends[0]
    for start, stop in parts[1:]:
        renumbered = empty((len(ids),), np.int32)
        count[0] = _merge_part(start, stop, ends[start], seen[0], keys, count[0], inverse, renumbered)


@kernel
def lowest_tables(inverse: Array, table_ids: Array, count: Array, tables: Array) -> None:
    """Set `tables[k]` to the lowest table under which key `k` appears."""
    for number in range(count[0]):
        tables[number] = 255
    column = 0
    for number in inverse:
        if number >= 0:
            tables[number] = min(tables[number], table_ids[column])
        column = column + 1 if column + 1 < len(table_ids) else 0


@kernel
def group_positions(inverse: Array, count: Array, starts: Array, positions: Array) -> None:
    """List each key's positions in batch order: key `k` has `positions[starts[k]:starts[k + 1]]`.

    `starts` has two more entries than `inverse`.
    """
    for number in range(count[0] + 2):
        starts[number] = 0
    for number in inverse:
        if number >= 0:
            starts[number + 2] += 1
    for number in range(2, count[0] + 2):
        starts[number] += starts[number - 1]
    # Each start sits one entry late, and filling its run moves it on to the next key's start.
    for i in range(len(inverse)):
        if inverse[i] >= 0:
            at = starts[inverse[i] + 1]
            positions[at] = i
            starts[inverse[i] + 1] = at + 1
