"""Sums over bags of rows."""

from ..arrays import Array
from ..threads import parallel
from .jit import kernel, peek, prefetch_span
from .lanes import LANES, load, store, zeros

__all__ = ["pool_bags", "pool_keys", "spread_bags"]

_POSITIONS_AHEAD = 64


@kernel
def _pool(start: int, stop: int, rows: Array, offsets: Array, scales: Array, out: Array) -> None:
    dim = out.shape[1]
    for bag in range(start, stop):
        for column in range(0, dim, LANES):
            total = zeros(out)
            for i in range(offsets[bag], offsets[bag + 1]):
                total += load(rows, i * dim + column, dim - column) * scales[i]
            store(out, bag * dim + column, dim - column, total)


def pool_bags(rows: Array, offsets: Array, scales: Array, out: Array) -> None:
    parallel(_pool, len(out), (rows.nbytes + out.nbytes) // max(len(out), 1), rows, offsets, scales, out)


@kernel
def _pool_keys(start: int, stop: int, rows: Array, inverse: Array, offsets: Array, scales: Array, out: Array) -> None:
    dim = out.shape[1]
    for bag in range(start, stop):
        first, end = peek(offsets, bag), peek(offsets, bag + 1)
        for i in range(first + _POSITIONS_AHEAD, min(end + _POSITIONS_AHEAD, len(inverse))):
            prefetch_span(rows, peek(inverse, i) * dim, dim)
        for column in range(0, dim, LANES):
            total = zeros(out)
            for i in range(first, end):
                if peek(inverse, i) >= 0:
                    value = load(rows, peek(inverse, i) * dim + column, dim - column)
                    total += value * scales[i] if len(scales) else value
            store(out, bag * dim + column, dim - column, total)


def pool_keys(rows: Array, inverse: Array, offsets: Array, scales: Array, out: Array) -> None:
    bag_bytes = 4 * out.shape[1] * (1 + len(inverse) // max(len(out), 1))
    parallel(_pool_keys, len(out), bag_bytes, rows, inverse, offsets, scales, out)


@kernel
def _spread(start: int, stop: int, gradient: Array, offsets: Array, scales: Array, out: Array) -> None:
    dim = out.shape[1]
    for bag in range(start, stop):
        for column in range(0, dim, LANES):
            value = load(gradient, bag * dim + column, dim - column)
            for i in range(offsets[bag], offsets[bag + 1]):
                store(out, i * dim + column, dim - column, value * scales[i])


def spread_bags(gradient: Array, offsets: Array, scales: Array, out: Array) -> None:
    parallel(_spread, len(gradient), out.nbytes // max(len(gradient), 1), gradient, offsets, scales, out)
