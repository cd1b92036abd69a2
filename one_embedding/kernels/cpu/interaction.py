"""Dot products of every pair of a sample's features.

`features` is `(batch, n, dim)`. The pairs (i, j) with j < i, or j <= i under `diagonal`, lie in row order from column
`offset` of a `(batch, width)` array.
"""

import numpy as np

from ..arrays import Array
from ..threads import parallel
from .jit import kernel
from .lanes import LANES, load, multiply_add, store, zeros


@kernel
def _forward(start: int, stop: int, features: Array, diagonal: int, offset: int, out: Array, turned: Array) -> None:
    _, n, dim = features.shape
    stride = turned.shape[1]
    for sample in range(start, stop):
        x = features[sample]
        for i in range(n):
            for d in range(dim):
                turned[d, i] = x[i, d]
        at = sample * out.shape[1] + offset
        for i in range(n):
            partners = i + diagonal
            for j in range(0, partners, LANES):
                total = zeros(out)
                for d in range(dim):
                    total = multiply_add(load(turned, d * stride + j, LANES), x[i, d], total)
                store(out, at + j, partners - j, total)
            at += partners


def dot_interaction(features: Array, diagonal: bool, offset: int, out: Array) -> None:
    batch, n, dim = features.shape

    def forward(start: int, stop: int) -> None:
        _forward(start, stop, features, int(diagonal), offset, out, np.zeros((dim, -(-n // LANES) * LANES), out.dtype))

    parallel(forward, batch, n * n * dim // 4)


@kernel
def _backward(
    start: int, stop: int, features: Array, diagonal: int, offset: int, gradient: Array, out: Array, square: Array
) -> None:
    _, n, dim = features.shape
    for sample in range(start, stop):
        at = offset
        for i in range(n):
            for j in range(i):
                square[i, j] = square[j, i] = gradient[sample, at + j]
            if diagonal:
                square[i, i] = 2 * gradient[sample, at + i]
            at += i + diagonal
        first = sample * n * dim
        for column in range(0, dim, LANES):
            count = dim - column
            # Two features at a time: each load then feeds two sums that do not wait for each other.
            for i in range(0, n, 2):
                even, odd = zeros(out), zeros(out)
                for j in range(n):
                    partner = load(features, first + j * dim + column, count)
                    even = multiply_add(partner, square[i, j], even)
                    odd = multiply_add(partner, square[i + 1, j], odd)
                store(out, first + i * dim + column, count, even)
                if i + 1 < n:
                    store(out, first + (i + 1) * dim + column, count, odd)


def dot_interaction_backward(features: Array, diagonal: bool, offset: int, gradient: Array, out: Array) -> None:
    batch, n, dim = features.shape

    def backward(start: int, stop: int) -> None:
        _backward(start, stop, features, int(diagonal), offset, gradient, out, np.zeros((n + 1, n), out.dtype))

    parallel(backward, batch, n * n * dim // 4)
