"""Normalisation layers, in the fewest passes over memory. Sums are taken in float64.

Values are `(samples, groups, size)`. Weights, biases and their gradients are `(groups, size)`, and means and variances
`(samples, groups)`, or over a batch `(1, groups)`.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..threads import parallel, run_ranges, split
from .jit import kernel, summing_kernel
from .memory import empty

__all__ = ["standardise", "standardise_backward"]


@summing_kernel
def _row_sum(row: Array, shift: float, squared: bool) -> float:
    total = 0.0
    for i in range(len(row)):
        centred = row[i] - shift
        total += centred * centred if squared else centred
    return total


@kernel
def _by_sample(
    start: int, stop: int, x: Array, weight: Array, bias: Array, eps: float, means: Array, variances: Array, out: Array
) -> None:
    for position in range(start, stop):
        sample, group = divmod(position, x.shape[1])
        row, result, factors, shifts = x[sample, group], out[sample, group], weight[group], bias[group]
        means[sample, group] = _row_sum(row, 0.0, False) / len(row)
        variances[sample, group] = _row_sum(row, means[sample, group], True) / len(row)
        mean, scale = means[sample, group], x.dtype.type(1 / math.sqrt(variances[sample, group] + eps))
        for i in range(len(row)):
            result[i] = (row[i] - mean) * scale * factors[i] + shifts[i]


@summing_kernel
def _gather_slopes(
    g: Array, row: Array, factors: Array, mean: float, scale: float, to_weight: Array, to_bias: Array
) -> tuple[float, float]:
    slope = level = 0.0
    for i in range(len(row)):
        weighted = g[i] * (row[i] - mean) * scale
        to_weight[i] += weighted
        to_bias[i] += g[i]
        slope += weighted * factors[i]
        level += g[i] * factors[i]
    return slope / len(row), level / len(row)


@kernel
def _by_sample_backward(
    start: int, stop: int, g: Array, x: Array, weight: Array, means: Array, scales: Array, out: Array, sums: Array
) -> None:
    for position in range(start, stop):
        sample, group = divmod(position, x.shape[1])
        row, incoming, result, factors = x[sample, group], g[sample, group], out[sample, group], weight[group]
        mean, scale = means[sample, group], scales[sample, group]
        figures = _gather_slopes(incoming, row, factors, mean, scale, sums[0, group], sums[1, group])
        slope, level = x.dtype.type(figures[0] * scale), x.dtype.type(figures[1])
        for i in range(len(row)):
            result[i] = (incoming[i] * factors[i] - level - (row[i] - mean) * slope) * scale


@kernel
def _column_sums(start: int, stop: int, a: Array, a_shift: Array, b: Array, b_shift: Array, sums: Array) -> None:
    plain, products = sums[0], sums[1]
    for row in range(start, stop):
        left, right = a[row], b[row]
        for i in range(len(left)):
            plain[i] += left[i] - a_shift[i]
            products[i] += (left[i] - a_shift[i]) * (right[i] - b_shift[i])


@kernel
def _by_column(start: int, stop: int, x: Array, g: Array, terms: Array, out: Array) -> None:
    mean, x_factor, g_factor, shift = terms[0], terms[1], terms[2], terms[3]
    for row in range(start, stop):
        own, other, result = x[row], g[row], out[row]
        for i in range(len(own)):
            result[i] = (own[i] - mean[i]) * x_factor[i] + other[i] * g_factor[i] + shift[i]


def _summed(run: Callable[..., None], count: int, like: Array, *args: Array) -> Array:
    """Give each thread its own pair of sums, shaped like a sample, and add those up."""
    shares = split(count, 4 * like.nbytes // count, tasks_per_thread=1)
    sums = {start: np.zeros((2, *like.shape[1:])) for start, _ in shares}
    run_ranges(lambda start, stop: run(start, stop, *args, sums[start]), shares)
    return functools.reduce(operator.iadd, sums.values())


def _columns(x: Array, *figures: Array | float) -> Array:
    """Spread each group's figures over its part of a flattened sample."""
    spread = np.empty((len(figures), *x.shape[1:]), x.dtype)
    for row, figure in zip(spread, figures, strict=True):
        row[...] = figure
    return spread.reshape(len(figures), -1)


def _batch_sums(a: Array, a_shift: Array | float, b: Array, b_shift: Array | float) -> Array:
    left, right, shifts = a.reshape(len(a), -1), b.reshape(len(b), -1), _columns(a, a_shift, b_shift)
    return _summed(_column_sums, len(a), left, left, shifts[0], right, shifts[1]).reshape(2, *a.shape[1:])


def _combined(x: Array, g: Array, *terms: Array | float) -> Array:
    out = empty(x.shape, x.dtype)
    rows = [array.reshape(len(x), -1) for array in (x, g, out)]
    parallel(_by_column, len(x), 3 * x[0].nbytes, *rows[:2], _columns(x, *terms), rows[2])
    return out


def standardise(x: Array, weight: Array, bias: Array, eps: float, over_batch: bool) -> tuple[Array, Array, Array]:
    if over_batch:
        mean = _batch_sums(x, 0, x, 0)[0].mean(1, keepdims=True) / len(x)
        variance = _batch_sums(x, mean, x, mean)[1].mean(1, keepdims=True) / len(x)
        out = _combined(x, x, mean, weight / np.sqrt(variance + eps), 0, bias)
        return out, mean.T.astype(x.dtype), variance.T.astype(x.dtype)
    out, (means, variances) = empty(x.shape, x.dtype), np.empty((2, *x.shape[:2]), x.dtype)
    parallel(_by_sample, means.size, 4 * x[0, 0].nbytes, x, weight, bias, float(eps), means, variances, out)
    return out, means, variances


def standardise_backward(
    g: Array, x: Array, weight: Array, means: Array, scales: Array, over_batch: bool
) -> list[Array]:
    if over_batch:
        mean, scale = means.T, scales.T
        to_bias, products = _batch_sums(g, 0, x, mean)
        to_weight = products * scale
        slope, level = ((sums * weight).mean(1, keepdims=True) / len(x) for sums in (to_weight, to_bias))
        return [_combined(x, g, mean, -slope * scale**2, weight * scale, -level * scale), to_weight, to_bias]
    out = empty(x.shape, x.dtype)
    return [out, *_summed(_by_sample_backward, means.size, x, g, x, weight, means, scales, out)]
