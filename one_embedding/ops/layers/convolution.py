"""Convolutions, as matrix products with the unfolded windows of a few samples at a time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.recording import Operand, record
from ...kernels.arrays import Array, multiply_matrices
from ...kernels.threads import in_blocks
from ..boundary import ShapeError, op
from ..common import Ints, cast_to, float_only, for_products, listed, one_of, per_dimension, widened, xp_of
from .padding import pad_constant
from .sliding import Geometry, in_layout

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]  # fmt: skip


class _Convolution(NamedTuple):
    """Three products, each linear in both of its factors, whose gradients are the other two.

    Inputs are `(batch, channels, *sizes)`, outputs `(batch, filters, *outputs)`, and weights `(groups, filters in a
    group, elements of a filter)`.
    """

    geometry: Geometry
    channels: int
    groups: int

    def _columns(self, x: Array) -> Array:
        columns = self.geometry.unfold(x)
        return columns.reshape(len(x), self.groups, self.channels // self.groups * columns.shape[2], columns.shape[3])

    def _grouped(self, y: Array) -> Array:
        return y.reshape(len(y), self.groups, y.shape[1] // self.groups, math.prod(self.geometry.outputs))

    def _by_samples(self, work: Callable[[slice], Array], like: Array) -> list[Array]:
        sample_bytes = self.channels * math.prod(self.geometry.kernel + self.geometry.outputs) * like.itemsize
        return in_blocks(work, like, sample_bytes)

    def output(self, input: Tensor, weight: Tensor) -> Tensor:
        x, w = Operand(input), Operand(weight)
        parts = self._by_samples(lambda part: multiply_matrices(w.array, self._columns(x.array[part])), x.array)
        array = xp_of(x).concatenate(parts).reshape(len(input), weight.shape[:2].numel(), *self.geometry.outputs)
        return record("conv", array, (x, lambda g: self.input(g, w.saved)), (w, lambda g: self.weight(g, x.saved)))

    def input(self, output: Tensor, weight: Tensor) -> Tensor:
        y, w = Operand(output), Operand(weight)

        def spread(part: slice) -> Array:
            columns = multiply_matrices(w.array.swapaxes(1, 2), self._grouped(y.array[part]))
            return self.geometry.fold(
                columns.reshape(len(columns), self.channels, math.prod(self.geometry.kernel), columns.shape[3])
            )

        array = xp_of(y).concatenate(self._by_samples(spread, y.array))
        return record(
            "conv_transpose", array, (y, lambda g: self.output(g, w.saved)), (w, lambda g: self.weight(y.saved, g))
        )

    def weight(self, output: Tensor, input: Tensor) -> Tensor:
        y, x = Operand(output), Operand(input)

        def correlate(part: slice) -> Array:
            return multiply_matrices(self._grouped(y.array[part]), self._columns(x.array[part]).swapaxes(2, 3)).sum(0)

        array = functools.reduce(operator.iadd, self._by_samples(correlate, x.array))
        return record(
            "conv_weight", array, (y, lambda g: self.output(x.saved, g)), (x, lambda g: self.input(y.saved, g))
        )


def _layer(
    product: Callable[[Tensor, Tensor], Tensor],
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    layout: str,
) -> Tensor:
    input, weight, bias = for_products(float_only(input), weight, bias)
    if weight.ndim != rank + 2 or groups < 1 or len(weight) % groups:
        raise ShapeError(f"a weight of shape {tuple(weight.shape)} is not {groups} group(s) of {rank}-d filters.")

    def with_bias(x: Tensor) -> Tensor:
        result = product(widened(x), widened(weight.movedim(-1, 1) if layout == "channels_last" else weight))
        if bias is not None and bias.shape != result.shape[1:2]:
            raise ShapeError(f"a bias of shape {tuple(bias.shape)} does not fit {result.shape[1]} output channels.")
        return cast_to(result if bias is None else result + bias.reshape(-1, *[1] * rank), input.dtype)

    return in_layout(with_bias, input, rank, layout)


def _check_channels(x: Tensor, weight: Tensor, wanted: int) -> None:
    if x.shape[1] != wanted:
        raise ShapeError(
            f"a weight of shape {tuple(weight.shape)} needs {wanted} input channels, but got {x.shape[1]}."
        )


def _by_group(weight: Tensor, groups: int) -> Tensor:
    return weight.reshape(groups, len(weight) // groups, weight.shape[1:].numel())


def padding_pairs(padding: Ints | str, kernel: Sequence[int], stride: Ints, dilation: Ints) -> list[int]:
    """Return a convolution's padding in the form that `pad` takes."""
    if not isinstance(padding, str):
        totals = [2 * size for size in per_dimension("padding", padding, len(kernel))]
    elif one_of("padding", padding, "valid", "same") == "same" and max(listed(stride)) > 1:
        raise ShapeError(f"padding='same' needs a stride of 1, but got {stride}.")
    else:
        gaps = per_dimension("dilation", dilation, len(kernel), 1)
        totals = [gap * (taps - 1) if padding == "same" else 0 for gap, taps in zip(gaps, kernel, strict=True)]
    return [size for total in reversed(totals) for size in (total // 2, total - total // 2)]


def _convolution(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    layout: str,
) -> Tensor:
    def product(x: Tensor, w: Tensor) -> Tensor:
        _check_channels(x, w, w.shape[1] * groups)
        if isinstance(padding, str):
            x = pad_constant(x, padding_pairs(padding, w.shape[2:], stride, dilation))
        geometry = Geometry.of(x.shape[2:], w.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation)
        return _Convolution(geometry, x.shape[1], groups).output(x, _by_group(w, groups))

    return _layer(product, rank, input, weight, bias, groups, layout)


def _transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
    layout: str,
) -> Tensor:
    steps, gaps = per_dimension("stride", stride, rank, 1), per_dimension("dilation", dilation, rank, 1)
    margins, extras = per_dimension("padding", padding, rank), per_dimension("output_padding", output_padding, rank)

    def product(x: Tensor, w: Tensor) -> Tensor:
        _check_channels(x, w, len(w))
        counts, kernel = tuple(x.shape[2:]), tuple(w.shape[2:])
        sizes = (np.array(counts) - 1) * steps - 2 * np.array(margins) + (np.array(kernel) - 1) * gaps + extras + 1
        if min(sizes) < 1 or any(extras >= np.maximum(steps, gaps)):
            raise ShapeError(
                f"the output {sizes} is empty, or output_padding {extras} is not below the stride or dilation."
            )
        geometry = Geometry(tuple(sizes.tolist()), kernel, steps, margins, gaps, counts)
        return _Convolution(geometry, w.shape[1] * groups, groups).input(x, _by_group(w, groups))

    return _layer(product, rank, input, weight, bias, groups, layout)


@op
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channel_pos: str = "channels_first",
) -> Tensor:
    """Slide filters `(out, in / groups, width)` along a signal. `padding` may also be "valid" or "same"."""
    return _convolution(1, input, weight, bias, stride, padding, dilation, groups, channel_pos)


@op
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channel_pos: str = "channels_first",
) -> Tensor:
    """`conv1d` over two dimensions."""
    return _convolution(2, input, weight, bias, stride, padding, dilation, groups, channel_pos)


@op
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channel_pos: str = "channels_first",
) -> Tensor:
    """`conv1d` over three dimensions."""
    return _convolution(3, input, weight, bias, stride, padding, dilation, groups, channel_pos)


@op
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    data_format: str = "channels_first",
) -> Tensor:
    """Spread each value through filters `(in, out / groups, width)`: the gradient of `conv1d` by its input."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format)


@op
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    data_format: str = "channels_first",
) -> Tensor:
    """`conv_transpose1d` over two dimensions."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format)


@op
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    data_format: str = "channels_first",
) -> Tensor:
    """`conv_transpose1d` over three dimensions."""
    return _transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format)
