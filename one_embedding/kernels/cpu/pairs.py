"""Attention's arithmetic on sequences that lie end to end, with no padding."""

import math

from ..arrays import Array
from ..threads import parallel
from .jit import kernel, summing_kernel

__all__ = ["pair_dots", "pair_softmax", "pair_sums"]


def _bytes_per_position(by_pair: Array, x: Array) -> int:
    return by_pair.nbytes * x.shape[2] // max(len(x), 1)


@summing_kernel
def _dots(start: int, stop: int, later: Array, earlier: Array, offsets: Array, out: Array) -> None:
    for i in range(start, stop):
        for distance in range(offsets[i + 1] - offsets[i]):
            for head in range(later.shape[1]):
                left, right, total = later[i, head], earlier[i - distance, head], out.dtype.type(0)
                for d in range(len(left)):
                    total += left[d] * right[d]
                out[offsets[i] + distance, head] = total


def pair_dots(later: Array, earlier: Array, offsets: Array, out: Array) -> None:
    parallel(_dots, len(later), _bytes_per_position(out, later), later, earlier, offsets, out)


@kernel
def _sums(start: int, stop: int, weights: Array, x: Array, offsets: Array, of_later: bool, out: Array) -> None:
    for own in range(start, stop):
        out[own] = 0
        for distance in range(len(x) - own if of_later else own + 1):
            later = own + distance if of_later else own
            if distance >= offsets[later + 1] - offsets[later]:
                break
            for head in range(x.shape[1]):
                weight, total = weights[offsets[later] + distance, head], out[own, head]
                other = x[later if of_later else own - distance, head]
                for d in range(len(total)):
                    total[d] += weight * other[d]


def pair_sums(weights: Array, x: Array, offsets: Array, of_later: bool, out: Array) -> None:
    parallel(_sums, len(x), _bytes_per_position(weights, x), weights, x, offsets, of_later, out)


@kernel
def _softmax(start: int, stop: int, scores: Array, offsets: Array, out: Array) -> None:
    for i in range(start, stop):
        for head in range(scores.shape[1]):
            highest, total = scores[offsets[i], head], 0.0
            for pair in range(offsets[i], offsets[i + 1]):
                highest = max(highest, scores[pair, head])
            for pair in range(offsets[i], offsets[i + 1]):
                out[pair, head] = math.exp(scores[pair, head] - highest)
                total += out[pair, head]
            for pair in range(offsets[i], offsets[i + 1]):
                out[pair, head] /= total


def pair_softmax(scores: Array, offsets: Array, out: Array) -> None:
    positions = len(offsets) - 1
    parallel(_softmax, positions, 8 * scores.nbytes // max(positions, 1), scores, offsets, out)
