"""Copies of rows between tables and batches."""

from ..arrays import Array
from ..threads import parallel
from .jit import AHEAD, LINE_BYTES, helper, kernel, peek, prefetch_span
from .lanes import LANES, fence, load, store, stream, zeros

__all__ = ["copy_rows", "gather"]

_POSITIONS_AHEAD = 128  # most positions repeat a row that is in cache already
_CACHE_BYTES = 8 << 20  # a larger result would only push the rows out of the caches


@helper
def copy_span(source: Array, source_at: int, target: Array, target_at: int, width: int) -> None:
    for column in range(0, width, LANES):
        store(target, target_at + column, width - column, load(source, source_at + column, width - column))


@helper
def _emit(source: Array, source_at: int, out: Array, at: int, streaming: bool) -> None:
    if streaming:
        for column in range(0, out.shape[1], LANES):
            stream(out, at + column, load(source, source_at + column, LANES))
    else:
        copy_span(source, source_at, out, at, out.shape[1])


@kernel
def _gather(
    start: int, stop: int, values: Array, slots: Array, fresh: Array, inverse: Array, streaming: bool, out: Array
) -> None:
    width, dim = values.shape[1], out.shape[1]
    for i in range(start, stop):
        coming = peek(inverse, min(i + _POSITIONS_AHEAD, stop - 1))
        if coming >= 0:
            prefetch_span(values, peek(slots, coming) * width, dim)
        number = peek(inverse, i)
        if number < 0:
            for column in range(0, dim, LANES):
                store(out, i * dim + column, dim - column, zeros(out))
        elif peek(slots, number) >= 0:
            _emit(values, peek(slots, number) * width, out, i * dim, streaming)
        else:
            _emit(fresh, number * dim, out, i * dim, streaming)
    fence()


def gather(values: Array, slots: Array, fresh: Array, inverse: Array, out: Array) -> None:
    streaming = out.nbytes > _CACHE_BYTES and out.ctypes.data % LINE_BYTES == out.strides[0] % LINE_BYTES == 0
    parallel(_gather, len(out), 8 * out.shape[1], values, slots, fresh, inverse, streaming, out)


@kernel
def _copy_rows(start: int, stop: int, source: Array, source_rows: Array, target: Array, target_rows: Array) -> None:
    width = source.shape[1]
    for i in range(start, stop):
        if i + AHEAD < stop:
            prefetch_span(source, max(source_rows[i + AHEAD], 0) * width, width)
            prefetch_span(target, max(target_rows[i + AHEAD], 0) * width, width)
        if source_rows[i] >= 0 and target_rows[i] >= 0:
            copy_span(source, source_rows[i] * width, target, target_rows[i] * width, width)


def copy_rows(source: Array, source_rows: Array, target: Array, target_rows: Array) -> None:
    source, target = source.view("float32"), target.view("float32")
    parallel(_copy_rows, len(source_rows), 64 + 8 * source.shape[1], source, source_rows, target, target_rows)
