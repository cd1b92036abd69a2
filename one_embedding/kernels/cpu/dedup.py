"""From a batch of ids to its distinct keys, and back to the positions of each.

`table_ids` repeats along the batch: position i belongs to table `table_ids[i % len(table_ids)]`. `padding` holds the
padding id, or nothing.
"""

import numpy as np

from .. import codes
from ..arrays import Array
from .hashing import GOLDEN_RATIO, u64
from .jit import helper, kernel, peek, scale_down
from .memory import empty

_FREE = -1
_BLOCK = 512


@kernel
def check_ids(ids: Array, table_ids: Array, num_tables: int, padding: Array, per_table: bool, fault: Array) -> None:
    """Set `fault` to the kind and value of a table id out of range or an id too wide for `per_table`, or to zeros."""
    fault[0] = fault[1] = 0
    if per_table:
        for i in range(len(ids) - 1, -1, -1):
            if ids[i] >> codes.TABLE_SHIFT != 0 and not (len(padding) > 0 and ids[i] == padding[0]):
                fault[0], fault[1] = codes.BAD_ID, ids[i]
    for i in range(len(table_ids) - 1, -1, -1):
        if not 0 <= table_ids[i] < num_tables:
            fault[0], fault[1] = codes.BAD_TABLE, table_ids[i]


@helper
def _home(seen: Array, key: int) -> int:
    bits = u64(key) * GOLDEN_RATIO
    return scale_down((bits ^ (bits >> u64(32))) * GOLDEN_RATIO, len(seen))


@helper
def _number(seen: Array, keys: Array, key: int, unused: int) -> int:
    """Return the place of `key` in `keys`. A new key is put at `unused`."""
    place = _home(seen, key)
    while True:
        number = peek(seen, place)
        if number == _FREE:
            seen[place] = unused
            keys[unused] = key
            return unused
        if peek(keys, number) == key:
            return number
        place = place + 1 if place + 1 < len(seen) else 0


@kernel
def _number_all(
    source: Array, ids: Array, padding: Array, seen: Array, keys: Array, inverse: Array, doubtful: Array
) -> int:
    """Number the keys in `source`, and return how many are distinct."""
    unused = 0
    for block in range(0, len(source), len(doubtful)):
        # Most keys are repeats that sit at their home. Settling those without a branch lets the loads overlap.
        doubts = 0
        for i in range(block, min(block + len(doubtful), len(source))):
            key = peek(source, i)
            number = peek(seen, _home(seen, key))
            inverse[u64(i)] = number
            doubtful[u64(doubts)] = i
            doubts += (number == _FREE) | (peek(keys, max(number, 0)) != key)
        for i in doubtful[:doubts]:
            if len(padding) == 0 or ids[i] != padding[0]:
                number = _number(seen, keys, peek(source, i), unused)
                inverse[u64(i)] = number
                unused += number == unused
    if len(padding) > 0:
        for i in range(len(ids)):
            inverse[i] = -1 if ids[i] == padding[0] else inverse[i]
    return unused


@kernel
def _prefix_tables(ids: Array, table_ids: Array, out: Array) -> None:
    for row in range(0, len(ids), len(table_ids)):
        for column in range(min(len(table_ids), len(ids) - row)):
            out[row + column] = ids[row + column] | table_ids[column] << codes.TABLE_SHIFT


def deduplicate(
    ids: Array, table_ids: Array, padding: Array, per_table: bool, keys: Array, count: Array, inverse: Array
) -> None:
    """Write the distinct keys in order of first appearance, and each position's key number (-1 for padding)."""
    source = ids
    if per_table and len(ids):
        source = empty(ids.shape, np.int64)
        _prefix_tables(ids, table_ids, source)
    # One thread: merging the results of two takes as long as the second saves.
    seen = empty((2 * len(ids) + 1,), np.int32)
    seen.fill(_FREE)
    count[0] = _number_all(source, ids, padding, seen, keys, inverse, np.empty(_BLOCK, np.int32))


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
        starts[u64(number + 2)] += number >= 0
    for number in range(2, count[0] + 2):
        starts[number] += starts[number - 1]
    # Each start sits one entry late, and filling its run moves it on to the next key's start.
    for i in range(len(inverse)):
        if inverse[i] >= 0:
            at = peek(starts, inverse[i] + 1)
            positions[u64(at)] = i
            starts[u64(inverse[i] + 1)] = at + 1
