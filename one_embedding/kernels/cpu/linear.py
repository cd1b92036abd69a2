"""A linear layer with its bias, ReLU and dropout, and the log loss.

Each thread multiplies a block of rows, with serial BLAS or in bfloat16, and finishes it while it is still in cache.
"""

import math

import numpy as np

from ..arrays import Array
from ..masks import Mask
from ..threads import MULTIPLIES_PER_BYTE, run_products, split
from .bfloat16 import TILE_ROWS, multiply, with_columns_paired, with_rows_paired
from .dropout import drop_span
from .jit import kernel
from .lanes import LANES, load, store, where_less
from .memory import empty

__all__ = ["linear", "linear_backward", "log_loss", "mean_log_loss", "mean_log_loss_backward"]

_NO_ADDEND = np.empty((0, 0), np.float32)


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


class _Products:
    """A layer's three products, for a block of rows."""

    block_rows = 512

    def __init__(self, weight: Array) -> None:
        self._weight = weight

    def blocks(self, start: int, stop: int) -> list[slice]:
        return [slice(first, min(first + self.block_rows, stop)) for first in range(start, stop, self.block_rows)]

    def output(self, x: Array, bias: Array, relu: bool, out: Array) -> None:
        np.matmul(x, self._weight.T, out=out)
        _add_bias(out, bias, relu)

    def to_input(self, gradient: Array, out: Array) -> None:
        # NumPy's matmul leaves BLAS when the inner dimension is one; dot does not.
        (np.dot if len(self._weight) == 1 else np.matmul)(gradient, self._weight, out=out)

    def to_weight(self, gradient: Array, x: Array, is_first: bool, total: Array) -> None:
        if is_first:
            np.matmul(gradient.T, x, out=total)
        else:
            total += np.matmul(gradient.T, x, out=empty(total.shape, total.dtype))


class _Bfloat16Products(_Products):
    block_rows = 32 * TILE_ROWS

    def __init__(self, right_factor: Array) -> None:
        """That is the weight's transpose for `output`, and the weight for `to_input`."""
        self._right = with_rows_paired(np.ascontiguousarray(right_factor))

    def output(self, x: Array, bias: Array, relu: bool, out: Array) -> None:
        multiply(with_columns_paired(x), False, self._right, x.shape[1], bias[None], relu, out)

    def to_input(self, gradient: Array, out: Array) -> None:
        multiply(with_columns_paired(gradient), False, self._right, gradient.shape[1], _NO_ADDEND, False, out)

    def to_weight(self, gradient: Array, x: Array, is_first: bool, total: Array) -> None:
        addend = _NO_ADDEND if is_first else total
        multiply(with_rows_paired(gradient), True, with_rows_paired(x), len(x), addend, False, total)


def linear(
    x: Array, weight: Array, bias: Array, relu: bool, mask: Mask, out: Array, operands: str | None = None
) -> None:
    products = _Bfloat16Products(weight.T) if operands else _Products(weight)

    def forward(start: int, stop: int) -> None:
        for rows in products.blocks(start, stop):
            products.output(x[rows], bias, relu, out[rows])
            if mask.threshold:
                drop_span(rows.start * len(weight), rows.stop * len(weight), out, mask, out)

    run_products(forward, _shares(x, weight))


def linear_backward(
    gradient: Array, x: Array, weight: Array, output: Array, relu: bool, mask: Mask, x_gradient: Array | None,
    operands: str | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    shares, scale = _shares(x, weight), gradient.dtype.type(mask.scale)
    sums = {start: (empty(weight.shape, weight.dtype), np.zeros(len(weight), weight.dtype)) for start, _ in shares}
    products = _Bfloat16Products(weight) if operands else _Products(weight)

    def backward(start: int, stop: int) -> None:
        weight_sum, bias_sum = sums[start]
        masked = empty((products.block_rows, len(weight)), weight.dtype)
        for rows in products.blocks(start, stop):
            block = gradient[rows]
            _through_bias(block, output[rows], relu, scale, masked, bias_sum)
            if relu:
                block = masked[: len(block)]
            products.to_weight(block, x[rows], rows.start == start, weight_sum)
            if x_gradient is not None:
                products.to_input(block, x_gradient[rows])

    run_products(backward, shares)
    (weight_gradient, bias_gradient), *others = sums.values()

    def add_up(start: int, stop: int) -> None:
        for weight_sum, bias_sum in others:
            weight_gradient[start:stop] += weight_sum[start:stop]
            bias_gradient[start:stop] += bias_sum[start:stop]

    if others:
        run_products(add_up, split(len(weight), weight[0].nbytes * len(others)))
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
