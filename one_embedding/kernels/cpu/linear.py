"""A linear layer with its bias, ReLU and dropout, and the log loss.

Each thread multiplies a block of rows with serial BLAS and finishes the block while it is still in cache.
"""

import math

import numpy as np

from ..arrays import Array
from ..masks import Mask
from ..threads import MULTIPLIES_PER_BYTE, run_products, split
from .dropout import drop_span
from .jit import kernel
from .lanes import LANES, load, store, where_less
from .memory import empty

__all__ = ["linear", "linear_backward", "log_loss", "mean_log_loss", "mean_log_loss_backward"]

_BLOCK_ROWS = 512


@kernel
def _add_bias(out: Array, bias: Array, relu: bool) -> None:
    width = out.shape[1]
    for row in range(len(out)):
        for column in range(0, width, LANES):
            value = load(out, row * width + column, width - column) + load(bias, column, width - column)
            store(out, row * width + column, width - column, where_less(value, 0.0, 0.0, value) if relu else value)


@kernel
def _through_bias(
    gradient: Array, output: Array, relu: bool, scale: float, masked: Array, bias_gradient: Array
) -> None:
    width = gradient.shape[1]
    for row in range(len(gradient)):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            value = load(gradient, at, count)
            if relu:
                value = where_less(0.0, load(output, at, count), value * scale, 0.0)
                store(masked, at, count, value)
            store(bias_gradient, column, count, load(bias_gradient, column, count) + value)


def _shares(x: Array, weight: Array) -> list[tuple[int, int]]:
    return split(len(x), weight.size // MULTIPLIES_PER_BYTE + 4 * sum(weight.shape), tasks_per_thread=1)


def _blocks(start: int, stop: int) -> list[slice]:
    return [slice(first, min(first + _BLOCK_ROWS, stop)) for first in range(start, stop, _BLOCK_ROWS)]


def linear(x: Array, weight: Array, bias: Array, relu: bool, mask: Mask, out: Array) -> None:

    def forward(start: int, stop: int) -> None:
        for rows in _blocks(start, stop):
            np.matmul(x[rows], weight.T, out=out[rows])
            _add_bias(out[rows], bias, relu)
            if mask.threshold:
                drop_span(rows.start * len(weight), rows.stop * len(weight), out, mask, out)

    run_products(forward, _shares(x, weight))


def linear_backward(
    gradient: Array, x: Array, weight: Array, output: Array, relu: bool, mask: Mask, x_gradient: Array | None
) -> tuple[Array, Array]:
    shares, scale = _shares(x, weight), gradient.dtype.type(mask.scale)
    sums = {start: (empty(weight.shape, weight.dtype), np.zeros(len(weight), weight.dtype)) for start, _ in shares}

    def backward(start: int, stop: int) -> None:
        weight_sum, bias_sum = sums[start]
        masked = empty((_BLOCK_ROWS, len(weight)), weight.dtype)
        product = empty(weight.shape, weight.dtype)
        for rows in _blocks(start, stop):
            block = gradient[rows]
            _through_bias(block, output[rows], relu, scale, masked, bias_sum)
            if relu:
                block = masked[: len(block)]
            np.matmul(block.T, x[rows], out=weight_sum if rows.start == start else product)
            if rows.start > start:
                weight_sum += product
            if x_gradient is not None:
                # NumPy's matmul leaves BLAS when the inner dimension is one; dot does not.
                multiply = np.dot if len(weight) == 1 else np.matmul
                multiply(block, weight, out=x_gradient[rows])

    run_products(backward, shares)
    (weight_gradient, bias_gradient), *others = sums.values()
    for weight_sum, bias_sum in others:
        weight_gradient += weight_sum
        bias_gradient += bias_sum
    return weight_gradient, bias_gradient


@kernel
def log_loss(logits: Array, targets: Array, losses: Array, slopes: Array) -> None:
    """exp() only sees values <= 0, so it cannot overflow."""
    for i in range(len(logits)):
        x = logits[i]
        small = math.exp(-abs(x))
        losses[i] = (x if x > 0 else 0) - x * targets[i] + math.log1p(small)
        slopes[i] = (1 if x > 0 else small) / (1 + small) - targets[i]


def mean_log_loss(logits: Array, targets: Array, slopes: Array) -> Array:
    losses = empty(logits.shape, logits.dtype)
    log_loss(logits, targets, losses, slopes)
    return losses.sum() / len(losses)


def mean_log_loss_backward(gradient: Array, slopes: Array) -> Array:
    return gradient / len(slopes) * slopes
