"""Optimizer steps, and the sums of each key's gradients.

One thread adds all of a key's gradients, in batch order, so the bits do not depend on the number of threads.
"""

import itertools

import numpy as np

from .. import codes
from ..arrays import Array
from ..threads import parallel, run_ranges, split
from .hashing import u64
from .jit import helper, kernel, peek, prefetch, prefetch_span, summing_kernel
from .lanes import LANES, has_nan, load, store, where_less, zeros
from .rules import apply_rule, coefficients

__all__ = ["reduce_bag_gradients", "reduce_gradients", "update_rows"]

_ROWS_AHEAD = 32
_POSITIONS_AHEAD = 48
_TILE_ROWS = 16
_BLOCK = 4096
_RUN_BITS = 4  # threads own keys in runs, so that narrow rows of two threads never share a cache line
_MAX_PARTS = 16  # each part scans the whole batch
_NO_BAGS, _NO_SCALES = np.empty(0, np.int64), np.empty(0, np.float32)


@helper
def _sum_run(gradients: Array, positions: Array, first: int, end: int, last: int, out: Array, at: int) -> None:
    """Sum a few rows at a time, each vector of columns in a register, while the rows after them are being fetched."""
    dim, begin = gradients.shape[1], first
    while begin < end:
        stop = min(begin + _TILE_ROWS, end)
        for column in range(0, dim, LANES):
            total = load(out, at + column, dim - column) if begin > first else zeros(out)
            for i in range(begin, stop):
                coming = peek(positions, min(i + _POSITIONS_AHEAD, last)) * dim + column
                prefetch(gradients, coming)
                prefetch(gradients, coming + LANES - 1)  # rows need not start on a cache line
                total += load(gradients, peek(positions, i) * dim + column, dim - column)
            store(out, at + column, dim - column, total)
        begin = stop


def _even_ranges(starts: Array, count: Array, dim: int) -> list[tuple[int, int]]:
    """Cut the keys into ranges of about as many positions each: the first keys are the hottest by far."""
    starts = starts[: count[0] + 1]
    shares = split(int(starts[-1]), 8 * dim, tasks_per_thread=4)
    cuts = np.searchsorted(starts, np.array([start for start, _ in shares], starts.dtype))
    return list(itertools.pairwise([*cuts.tolist(), int(count[0])]))


@helper
def _note_bags(offsets: Array, bag: int, first: int, stop: int, bags: Array) -> int:
    """Write the bag of each of these positions, none of which is before `bag`, and return the last."""
    while True:
        for i in range(max(peek(offsets, bag), first), min(peek(offsets, bag + 1), stop)):
            bags[u64(i - first)] = bag
        if peek(offsets, bag + 1) >= stop:
            return bag
        bag += 1


@kernel
def _reduce(
    part: int, parts: int, gradients: Array, offsets: Array, scales: Array, inverse: Array, out: Array, scratch: Array
) -> None:
    """Sum the gradients of one part of the keys, reading the batch in order. `parts` is a power of two."""
    dim, own, bags, bag, newest = out.shape[1], scratch[0], scratch[1], 0, -1
    for block in range(0, len(inverse), _BLOCK):
        stop, owned = min(block + _BLOCK, len(inverse)), 0
        for i in range(block, stop):  # without a branch, which could not be predicted
            k = peek(inverse, i)
            own[u64(owned)] = i
            owned += (k >= 0) & ((k >> _RUN_BITS) & (parts - 1) == part)
        if len(offsets):
            bag = _note_bags(offsets, bag, block, stop, bags)
        for j in range(owned):
            coming, i = peek(own, min(j + _ROWS_AHEAD, owned - 1)), peek(own, j)
            prefetch_span(out, peek(inverse, coming) * dim, dim)
            if not len(offsets):
                prefetch_span(gradients, coming * dim, dim)
            k, source = peek(inverse, i), (peek(bags, i - block) if len(offsets) else i) * dim
            has_sum, newest = (1.0 if k <= newest else 0.0), max(k, newest)  # this saves a pass to zero the sums
            for column in range(0, dim, LANES):
                value, total = load(gradients, source + column, dim - column), load(out, k * dim + column, dim - column)
                total = where_less(zeros(out), has_sum, total, 0.0) + (value * scales[i] if len(scales) else value)
                store(out, k * dim + column, dim - column, total)


def reduce_bag_gradients(gradients: Array, offsets: Array, scales: Array, inverse: Array, out: Array) -> None:
    parts = 1 << len(split(len(inverse), 8 * out.shape[1], tasks_per_thread=1, most=_MAX_PARTS)).bit_length() - 1

    def reduce(part: int, _: int) -> None:
        _reduce(part, parts, gradients, offsets, scales, inverse, out, np.empty((2, _BLOCK), np.int64))

    run_ranges(reduce, list(itertools.pairwise(range(parts + 1))))


def reduce_gradients(
    gradients: Array, inverse: Array, count: Array, out: Array, runs: tuple[Array, Array] | None = None
) -> None:
    reduce_bag_gradients(gradients, _NO_BAGS, _NO_SCALES, inverse, out)


@kernel
def _update_rows(
    start: int,
    stop: int,
    rule: int,
    settings: Array,
    step: int,
    gradients: Array,
    starts: Array,
    positions: Array,
    slots: Array,
    values: Array,
    usage: Array,
    total: Array,
    diverged: Array,
) -> None:
    dim, width = gradients.shape[1], values.shape[1]
    c = coefficients(rule, settings, step, 0)
    probe = zeros(values)
    for k in range(start, stop):
        coming = slots[min(k + _ROWS_AHEAD, stop - 1)]
        prefetch_span(values, coming * width, width)
        prefetch(usage, 2 * coming)
        slot = slots[k]
        if slot < 0:
            continue
        if len(starts):
            _sum_run(gradients, positions, peek(starts, k), peek(starts, k + 1), peek(starts, stop) - 1, total, 0)
        else:
            prefetch_span(gradients, (k + _ROWS_AHEAD) * dim, dim)
        if rule == codes.SMART_DECAY_ADAM:
            c = coefficients(rule, settings, step, max(step - 1 - np.int64(usage[slot, codes.LAST_STEP]), 0))
        for column in range(0, dim, LANES):
            at = slot * width + column
            g = load(total, column, dim - column) if len(starts) else load(gradients, k * dim + column, dim - column)
            probe += apply_rule(rule, c, g, values, at, values, at + dim, dim, dim - column)
        usage[slot, codes.LAST_STEP] = step
        usage[slot, codes.UPDATE_COUNT] += usage[slot, codes.UPDATE_COUNT] < codes.MAX_USAGE
    if has_nan(probe):
        diverged[0] = True


def update_rows(
    rule: int,
    settings: Array,
    step: int,
    gradients: Array,
    starts: Array,
    positions: Array,
    count: Array,
    slots: Array,
    values: Array,
    usage: Array,
    diverged: Array,
) -> None:
    dim = gradients.shape[1]
    if rule == codes.ROW_WISE_ADAGRAD:
        parallel(_scale_by_row, int(count[0]), 16 * dim, settings, gradients, slots, values, diverged)
        rule, settings = codes.SGD, settings.copy()
        settings[[codes.GRADIENT_SCALE, codes.WEIGHT_DECAY]] = 1, 0

    def update(start: int, stop: int) -> None:
        total = np.empty(dim + LANES, np.float32)  # padded, so that two threads never share a cache line
        arrays = gradients, starts, positions, slots, values, usage, total, diverged
        _update_rows(start, stop, rule, settings, step, *arrays)

    width = values.shape[1]
    run_ranges(update, _even_ranges(starts, count, width) if len(starts) else split(int(count[0]), 16 * width))


@summing_kernel
def _scale_by_row(
    start: int, stop: int, settings: Array, gradients: Array, slots: Array, values: Array, diverged: Array
) -> None:
    """Row-wise Adagrad's part: add each summed gradient's mean square to its row's state, and divide by the root."""
    dim, scale, decay = (
        gradients.shape[1],
        np.float32(settings[codes.GRADIENT_SCALE]),
        np.float32(settings[codes.WEIGHT_DECAY]),
    )
    for k in range(start, stop):
        prefetch_span(values, max(slots[min(k + _ROWS_AHEAD, stop - 1)], 0) * values.shape[1], values.shape[1])
        if slots[k] >= 0:
            g, row, squares = gradients[k], values[slots[k]], np.float32(0)
            for i in range(dim):
                g[i] = g[i] * scale + row[i] * decay
                squares += g[i] * g[i]
            row[dim] += squares / np.float32(dim)
            if not np.isfinite(row[dim]):
                diverged[0] = True
            divisor = np.sqrt(row[dim]) + np.float32(settings[codes.EPSILON])
            if divisor == 0:  # the squares underflowed, so the row stays where it is
                divisor = np.float32(np.inf)
            for i in range(dim):
                g[i] /= divisor


@kernel
def _update_dense(
    start: int, stop: int, rule: int, settings: Array, step: int, gradient: Array, weights: Array, state: Array
) -> None:
    c = coefficients(rule, settings, step, 0)
    for at in range(start, stop, LANES):
        apply_rule(rule, c, load(gradient, at, stop - at), weights, at, state, at, len(weights), stop - at)


def update_dense(rule: int, settings: Array, step: Array, gradient: Array, weights: Array, state: Array) -> None:
    """Update flat `weights`, whose state is `(fields, len(weights))`."""
    parallel(_update_dense, len(weights), 4, rule, settings, int(step[0]), gradient, weights, state)
