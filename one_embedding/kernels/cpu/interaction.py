"""Dot products of every pair of a sample's features.

The features come as two `(batch, n, dim)` parts, which saves joining them. The pairs (i, j) with j < i, or j <= i under
`diagonal`, lie in row order from column `offset` of a `(batch, width)` array. Loops take four features at a time, so
that each load feeds four sums that do not wait for each other.
"""

import numpy as np

from ..arrays import Array
from ..threads import parallel
from .gather import copy_span
from .hashing import u64
from .jit import helper, kernel, prefetch_span
from .lanes import LANES, load, multiply_add, store, zeros
from .memory import empty

__all__ = ["dot_interaction", "dot_interaction_backward"]


@helper
def _stage(head: Array, tail: Array, sample: int, x: Array) -> None:
    first, second = head.shape[1] * head.shape[2], tail.shape[1] * tail.shape[2]
    prefetch_span(tail, (sample + 2) * second, second)
    copy_span(head, sample * first, x, 0, first)
    copy_span(tail, sample * second, x, first, second)


@helper
def _four_sums(factors: Array, row: int, vectors: Array, column: int, terms: int) -> tuple[Array, ...]:
    """Return lanes from `column` of `factors[row : row + 4, :terms] @ vectors[:terms]`."""
    a = b = c = d = zeros(vectors)
    for term in range(terms):
        vector, at = load(vectors, term * vectors.shape[1] + column, LANES), u64(term)
        a, b = multiply_add(vector, factors[u64(row), at], a), multiply_add(vector, factors[u64(row + 1), at], b)
        c, d = multiply_add(vector, factors[u64(row + 2), at], c), multiply_add(vector, factors[u64(row + 3), at], d)
    return a, b, c, d


@kernel
def _forward(
    start: int, stop: int, head: Array, tail: Array, diagonal: int, offset: int, out: Array, x: Array, turned: Array
) -> None:
    n, dim = head.shape[1] + tail.shape[1], tail.shape[2]
    for sample in range(start, stop):
        _stage(head, tail, sample, x)
        for i in range(n):
            for d in range(dim):
                turned[u64(d), u64(i)] = x[u64(i), u64(d)]
        for first in range(0, n, 4):
            for j in range(0, min(first + 3, n - 1) + diagonal, LANES):
                for i, total in enumerate(_four_sums(x, first, turned, j, dim), first):
                    at = sample * out.shape[1] + offset + i * (i - 1) // 2 + i * diagonal
                    store(out, at + j, i + diagonal - j if i < n else 0, total)


def _staging(head: Array, tail: Array) -> Array:
    """Room for a sample, and for the loops to run past its end."""
    return np.zeros((head.shape[1] + tail.shape[1] + LANES, tail.shape[2]), tail.dtype)


def dot_interaction(head: Array, tail: Array, diagonal: bool, prefix: Array, out: Array) -> None:
    n, dim, offset = head.shape[1] + tail.shape[1], tail.shape[2], prefix.shape[1]

    def forward(start: int, stop: int) -> None:
        out[start:stop, :offset] = prefix[start:stop]
        out[start:stop, offset + n * (n - 1) // 2 + n * diagonal :] = 0
        turned = np.zeros((dim, -(-n // LANES) * LANES), out.dtype)
        _forward(start, stop, head, tail, int(diagonal), offset, out, _staging(head, tail), turned)

    parallel(forward, len(out), n * n * dim // 4)


@kernel
def _backward(
    start: int,
    stop: int,
    head: Array,
    tail: Array,
    diagonal: int,
    offset: int,
    gradient: Array,
    to_head: Array,
    to_tail: Array,
    x: Array,
    square: Array,
) -> None:
    split, n, dim = head.shape[1], square.shape[1], tail.shape[2]
    for sample in range(start, stop):
        _stage(head, tail, sample, x)
        prefetch_span(gradient, (sample + 2) * gradient.shape[1], gradient.shape[1])
        at = offset
        for i in range(n):
            for j in range(i):
                square[u64(i), u64(j)] = square[u64(j), u64(i)] = gradient[u64(sample), u64(at + j)]
            if diagonal:
                square[i, i] = 2 * gradient[sample, at + i]
            at += i + diagonal
        for column in range(0, dim, LANES):
            for first in range(0, n, 4):
                for i, total in enumerate(_four_sums(square, first, x, column, n), first):
                    if i < split:
                        store(to_head, (sample * split + i) * dim + column, dim - column, total)
                    elif i < n:
                        store(to_tail, (sample * (n - split) + i - split) * dim + column, dim - column, total)


def dot_interaction_backward(
    head: Array, tail: Array, diagonal: bool, offset: int, gradient: Array
) -> tuple[Array, Array]:
    n, outs = head.shape[1] + tail.shape[1], (empty(head.shape, head.dtype), empty(tail.shape, tail.dtype))

    def backward(start: int, stop: int) -> None:
        scratch = _staging(head, tail), np.zeros((n + 3, n), tail.dtype)
        _backward(start, stop, head, tail, int(diagonal), offset, gradient, *outs, *scratch)

    parallel(backward, len(tail), n * n * tail.shape[2] // 4)
    return outs
