"""From a batch of ids to its distinct keys, and back to the positions of each.

`table_ids` repeats along the batch: position i belongs to table `table_ids[i % len(table_ids)]`. `padding` holds the
padding id, or nothing.
"""

import numpy as np

from .. import codes
from ..arrays import Array
from ..threads import get_num_threads, parallel, run_ranges, split
from .hashing import GOLDEN_RATIO, u64
from .jit import helper, kernel, peek, prefetch
from .memory import empty

__all__ = ["check_ids", "deduplicate", "group_positions", "lowest_tables", "substitute_keys"]

_FREE = -1
_BLOCK = 512
_AHEAD = 24
_FULL_LOAD = 0.6
_MAX_PARTS, _MANY_THREADS = 8, 4


@kernel
def check_ids(ids: Array, table_ids: Array, num_tables: int, padding: Array, per_table: bool, fault: Array) -> None:
    fault[0] = fault[1] = 0
    if per_table:
        for i in range(len(ids) - 1, -1, -1):
            if ids[i] >> codes.TABLE_SHIFT != 0 and not (len(padding) > 0 and ids[i] == padding[0]):
                fault[0], fault[1] = codes.BAD_ID, ids[i]
    for i in range(len(table_ids) - 1, -1, -1):
        if not 0 <= table_ids[i] < num_tables:
            fault[0], fault[1] = codes.BAD_TABLE, table_ids[i]


@helper
def _home(seen: Array, key: int) -> np.uint64:
    """No product is wider than 64 bits, so that a loop of these uses vector registers."""
    bits = u64(key) * GOLDEN_RATIO
    return ((bits ^ (bits >> u64(32))) * GOLDEN_RATIO >> u64(32)) * u64(len(seen)) >> u64(32)


@helper
def _number(seen: Array, keys: Array, key: int, place: int, unused: int) -> int:
    """Return the place of `key` in `keys`. A new key is put at `unused`."""
    while True:
        number = peek(seen, place)
        if number == _FREE:
            seen[u64(place)] = unused
            keys[u64(unused)] = key
            return unused
        if peek(keys, number) == key:
            return number
        place = place + 1 if place + 1 < len(seen) else 0


@kernel
def _number_all(
    source: Array, ids: Array, padding: Array, seen: Array, keys: Array, unused: int, inverse: Array, scratch: Array
) -> tuple[int, int]:
    """Number the keys in `source` until `seen` is crowded. Return how many were, and the next unused number."""
    homes, doubtful = scratch[0], scratch[1]
    for block in range(0, len(source), _BLOCK):
        size, doubts = min(_BLOCK, len(source) - block), 0
        if unused + size > _FULL_LOAD * len(seen):
            return block, unused
        for j in range(size):
            homes[u64(j)] = _home(seen, peek(source, block + j))
        for j in range(size):
            prefetch(seen, peek(homes, j + _AHEAD))
            inverse[u64(block + j)] = peek(seen, peek(homes, j))
        # Most keys are repeats that sit at their home. Settling those without a branch lets the loads overlap.
        for j in range(size):
            prefetch(source, block + _BLOCK + j)
            number = peek(inverse, block + j)
            doubtful[u64(doubts)] = j
            doubts += (number == _FREE) | (peek(keys, max(number, 0)) != peek(source, block + j))
        for j in doubtful[:doubts]:
            if len(padding) == 0 or peek(ids, block + j) != padding[0]:
                number = _number(seen, keys, peek(source, block + j), peek(homes, j), unused)
                inverse[u64(block + j)] = number
                unused += number == unused
        for i in range(block, block + size if len(padding) > 0 else block):
            inverse[u64(i)] = -1 if peek(ids, i) == padding[0] else peek(inverse, i)
    return len(source), unused


class _Numbering:
    """Gives keys consecutive numbers, and lists them in `keys`."""

    def __init__(self, keys: Array, expected: int) -> None:
        self.keys, self.count = keys, 0
        self._scratch = np.zeros((2, _BLOCK + _AHEAD), np.uint32)
        self._rebuild(expected // 2)  # most ids repeat, and a small table stays in the processor's cache

    def _rebuild(self, entries: int) -> None:
        self._seen = empty((entries + 2 * _BLOCK,), np.int32)
        self._seen.fill(_FREE)
        known, self.count = self.keys[: self.count], 0
        self.add(known, known, known[:0], empty(known.shape, np.int32))

    def add(self, source: Array, ids: Array, padding: Array, inverse: Array) -> None:
        if len(source):
            state = self._seen, self.keys, self.count
            done, self.count = _number_all(source, ids, padding, *state, inverse, self._scratch)
            if done < len(source):
                self._rebuild(2 * (self.count + len(source) - done))
                self.add(source[done:], ids[done:], padding, inverse[done:])


@kernel
def _renumber(start: int, stop: int, inverse: Array, numbers: Array) -> None:
    for i in range(start, stop):
        if inverse[i] >= 0:
            inverse[i] = peek(numbers, inverse[i])


@kernel
def _prefix_tables(ids: Array, table_ids: Array, out: Array) -> None:
    for row in range(0, len(ids), len(table_ids)):
        for column in range(min(len(table_ids), len(ids) - row)):
            out[row + column] = ids[row + column] | table_ids[column] << codes.TABLE_SHIFT


def deduplicate(
    ids: Array, table_ids: Array, padding: Array, per_table: bool, keys: Array, count: Array, inverse: Array,
    for_update: bool = False,
) -> None:  # fmt: skip
    source = ids
    if per_table and len(ids):
        source = empty(ids.shape, np.int64)
        _prefix_tables(ids, table_ids, source)
    # On a few threads only long batches are split, since merging the parts takes about as long as two threads save.
    cost = 2 if get_num_threads() < _MANY_THREADS else 16
    ranges, parts = split(len(ids), cost, tasks_per_thread=1, most=_MAX_PARTS), {}

    def number(start: int, stop: int) -> None:
        parts[start] = part = _Numbering(keys[start:], stop - start)
        part.add(source[start:stop], ids[start:stop], padding, inverse[start:stop])

    run_ranges(number, ranges)
    for start, stop in ranges[1:]:
        later = keys[start : start + parts[start].count].copy()
        parts[0].add(later, later, padding[:0], numbers := empty(later.shape, np.int32))
        parallel(_renumber, stop - start, 32, inverse[start:stop], numbers)
    count[0] = parts[0].count


@kernel
def substitute_keys(
    keys: Array, inverse: Array, is_kept: Array, fallbacks: Array, numbers: Array, new_keys: Array, new_inverse: Array,
    kept_ids: Array,
) -> int:  # fmt: skip
    count = column = 0
    for i in range(len(inverse)):
        own = peek(inverse, i)
        kept_ids[i] = is_kept[u64(own)]
        old = own if kept_ids[i] else peek(fallbacks, column)
        # Without a branch, which could not be predicted: a key that is not new is overwritten by the next one.
        is_new, new_keys[u64(count)] = peek(numbers, old) < 0, peek(keys, old)
        new_inverse[i] = numbers[u64(old)] = count if is_new else peek(numbers, old)
        count, column = count + is_new, column + 1 if column + 1 < len(fallbacks) else 0
    return count


@kernel
def lowest_tables(inverse: Array, table_ids: Array, count: Array, tables: Array) -> None:
    for number in range(count[0]):
        tables[number] = 255
    column = 0
    for number in inverse:
        if number >= 0:
            tables[number] = min(tables[number], table_ids[column])
        column = column + 1 if column + 1 < len(table_ids) else 0


@kernel
def group_positions(inverse: Array, count: Array, starts: Array, positions: Array) -> None:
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
