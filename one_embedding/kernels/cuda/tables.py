"""Launchers for the kernels of index and batches."""

import numpy as np

from .. import determinism
from ..arrays import Array, cupy
from ..protocols import GrowingArrayLike
from .launch import BLOCK, PLAIN, Variant, kernel, or_null
from .memory import GrowingArray, constant, empty

__all__ = [
    "ERASING_LEAVES_MARKS",
    "admission_check",
    "admission_count",
    "check_ids",
    "copy_rows",
    "count_found",
    "deduplicate",
    "gather",
    "group_positions",
    "index_assign",
    "index_claim",
    "index_erase",
    "index_find",
    "index_locate",
    "index_scan",
    "initial_values",
    "lowest_tables",
    "new_index",
    "read_rows",
]

ERASING_LEAVES_MARKS = True
_CHUNK = 1024  # `CHUNK` in dedup.cu


def new_index(capacity: int) -> GrowingArray:
    return GrowingArray(capacity, 2, np.int64)


def _on_index(name: str, index: GrowingArrayLike, threads: int, *args: Array) -> None:
    kernel("index.cu", name)(threads, index.array, len(index.array), *args)


def index_find(index: GrowingArrayLike, keys: Array, count: Array, values: Array) -> None:
    _on_index("index_find", index, len(keys), keys, count, values)


def index_locate(index: GrowingArrayLike, keys: Array, count: Array, values: Array, tally: Array) -> None:
    _on_index("index_locate", index, len(keys), keys, count, values, tally)


def index_claim(
    index: GrowingArrayLike, size: Array, slot_keys: Array, keys: Array, count: Array, found: Array | None, slots: Array
) -> None:
    if found is None:
        index_find(index, keys, count, found := slots)
    _on_index("index_claim", index, len(keys), size, slot_keys, keys, count, found, slots)


def index_assign(index: GrowingArrayLike, keys: Array, count: Array, values: Array, previous: Array) -> None:
    for name in ("index_change", "index_insert"):
        _on_index(name, index, len(keys), keys, count, values, previous)


def index_erase(index: GrowingArrayLike, keys: Array, count: Array, previous: Array) -> None:
    _on_index("index_change", index, len(keys), keys, count, None, previous)


def index_scan(entries: Array, keys: Array, values: Array, count: Array) -> None:
    count.fill(0)
    kernel("index.cu", "index_scan")(len(entries), entries, len(entries), keys, values, count)


def count_found(slots: Array, count: Array, tally: Array) -> None:
    kernel("index.cu", "count_found")(len(slots) // 8, slots, count, tally)


def _batch(ids: Array, table_ids: Array, padding: Array, per_table: bool) -> tuple[Array | int | None, ...]:
    return ids, len(ids), constant(table_ids), len(table_ids), or_null(constant(padding)), per_table


def check_ids(ids: Array, table_ids: Array, num_tables: int, padding: Array, per_table: bool, fault: Array) -> None:
    fault.fill(0)
    kernel("dedup.cu", "check_ids")(len(ids), *_batch(ids, table_ids, padding, per_table), num_tables, fault)


def deduplicate(
    ids: Array, table_ids: Array, padding: Array, per_table: bool, keys: Array, count: Array, inverse: Array,
    for_update: bool = False,
) -> tuple[Array, Array] | None:  # fmt: skip
    size, batch = len(ids), _batch(ids, table_ids, padding, per_table)
    if not size:
        count.fill(0)
        return None
    groups = for_update and not determinism.are_deterministic_algorithms_enabled()
    capacity, chunks = 2 * size, -(-size // _CHUNK)
    zeros = cupy().zeros(capacity * (2 if groups else 1) + 1, np.uint32)  # three arrays, cleared at once
    seen, lengths, blocks_done = zeros[:capacity], or_null(zeros[capacity:-1]), zeros[-1:]
    firsts, tallies = empty((size,), np.uint32), (empty((size,), np.int64), empty((chunks,), np.int64))
    ranks = starts = positions = None
    if groups:
        ranks, starts, positions = empty((size,), np.uint32), empty((size + 2,), np.int32), empty((size,), np.int32)
    kernel("dedup.cu", "find_firsts")(size, *batch, seen, capacity, firsts, lengths, ranks)
    kernel("dedup.cu", "tally_firsts")(
        chunks * BLOCK, seen, lengths, size, firsts, *tallies, blocks_done, count, starts
    )
    kernel("dedup.cu", "number_keys")(size, *batch, firsts, *tallies, keys, inverse, ranks, starts, positions)
    return (starts, positions) if groups else None


def lowest_tables(inverse: Array, table_ids: Array, count: Array, tables: Array) -> None:
    lowest = cupy().full(len(tables), 255, np.uint32)  # there is no atomic on bytes
    kernel("dedup.cu", "lowest_tables")(
        len(inverse), inverse, len(inverse), constant(table_ids), len(table_ids), lowest
    )
    tables[...] = lowest.astype(np.uint8)


def group_positions(inverse: Array, count: Array, starts: Array, positions: Array) -> None:
    size, counts = len(inverse), cupy().zeros(len(starts), np.int32)
    ranks = empty((size,), np.int32)
    kernel("dedup.cu", "rank_positions")(size, inverse, size, counts, ranks)
    counts.cumsum(dtype=np.int32, out=starts)
    if determinism.are_deterministic_algorithms_enabled():
        positions[...] = inverse.view(np.uint32).argsort().astype(np.int32)  # stable, with the padding last
    else:
        kernel("dedup.cu", "place_positions")(size, inverse, size, starts, ranks, positions)


def _generator(seed: int, initializers: Array, bounds: Array) -> tuple[Array | int, ...]:
    signed_seed = (seed + 2**63) % 2**64 - 2**63
    return signed_seed, constant(initializers), len(initializers), constant(bounds), len(bounds) - 1


def initial_values(
    keys: Array, count: Array, tables: Array, found: Array, seed: int, initializers: Array, bounds: Array,
    state: Array, targets: Array, out: Array,
) -> None:  # fmt: skip
    shift = min(PLAIN.team(int(bounds[-1])), 3)  # small teams: in a steady step nearly all of them have nothing to do
    kernel("initial.cu", "initial_values")(
        len(found) << shift, keys, count, or_null(tables), found, *_generator(seed, initializers, bounds),
        constant(state), len(state), or_null(targets), out, out.shape[1], shift,
    )  # fmt: skip


def read_rows(
    keys: Array, count: Array, tables: Array, slots: Array, seed: int, initializers: Array, bounds: Array,
    values: Array, inverse: Array, out: Array,
) -> None:  # fmt: skip
    variant = Variant.of(values, out)
    (size, dim), shift = out.shape, variant.team(out.shape[1])
    kernel("initial.cu", "read_rows", variant)(
        size << shift, keys, or_null(tables), slots, *_generator(seed, initializers, bounds),
        values, values.shape[1], inverse, size, out, dim, shift,
    )  # fmt: skip


def gather(values: Array, slots: Array, fresh: Array, inverse: Array, out: Array) -> None:
    variant = Variant.of(values, fresh, out)
    (size, dim), shift = out.shape, variant.team(out.shape[1])
    kernel("gather.cu", "gather", variant)(
        size << shift, values, values.shape[1], slots, fresh, inverse, size, out, dim, shift
    )


def copy_rows(source: Array, source_rows: Array, target: Array, target_rows: Array) -> None:
    if len(source_rows) and len(source) and len(target):
        source, target = source.view(np.float32), target.view(np.float32)
        variant, size, width = Variant.of(source, target), len(source_rows), source.shape[1]
        shift = variant.team(width)
        kernel("gather.cu", "copy_rows", variant)(
            size << shift, source, source_rows, target, target_rows, size, width, shift
        )


def admission_count(keys: Array, inverse: Array, limit: int, counters: Array) -> None:
    words = counters.view(np.uint32)
    kernel("admission.cu", "admission_count")(len(inverse), keys, inverse, len(inverse), limit, words, len(counters))


def admission_check(keys: Array, count: Array, limit: int, counters: Array, admitted: Array) -> None:
    kernel("admission.cu", "admission_check")(len(keys), keys, count, limit, counters, len(counters), admitted)
