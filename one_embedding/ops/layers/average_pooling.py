"""Pooling by averages."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...core import devices
from ...kernels.arrays import Array, namespace
from ...kernels.threads import in_blocks
from ..boundary import ShapeError, op
from ..common import Ints, cast_to, constant, float_only, linear_map, widened, with_zero_curvature
from ..gathering import take
from .sliding import Geometry, in_layout

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
]  # fmt: skip


def pooling_geometry(
    x: Tensor, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Geometry:
    geometry = Geometry.of(
        x.shape[2:],
        kernel,
        kernel if stride in (None, (), []) else cast(Ints, stride),
        padding,
        dilation,
        bool(ceil_mode),
    )
    if any(2 * margin > gap * (taps - 1) + 1 for _, taps, _, margin, gap, _ in zip(*geometry, strict=True)):
        raise ShapeError(f"the padding {geometry.padding} must be at most half of the kernel {geometry.kernel}.")
    return geometry


def adaptive_positions(x: Tensor, output_size: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each spatial dimension, return `(taps, outputs)` positions, and which are not repeats of a window's last."""
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * (x.ndim - 2)
    if len(wanted) != x.ndim - 2 or min(x.shape[2:]) < 1 or any(count is not None and count < 0 for count in wanted):
        raise ShapeError(f"cannot pool the shape {tuple(x.shape)} to {output_size}.")
    tables = []
    for size, count in zip(x.shape[2:], wanted, strict=True):
        edges = np.arange((size if count is None else count) + 1) * size
        starts, ends = edges[:-1] // (len(edges) - 1), -(-edges[1:] // (len(edges) - 1))
        positions = np.arange((ends - starts).max(initial=1))[:, None] + starts
        tables.append((np.minimum(positions, ends - 1), positions < ends))
    return tables


def resampled(x: Tensor, axis: int, positions: np.ndarray, weights: np.ndarray) -> Tensor:
    """Make each output along an axis a weighted sum of inputs, by `(taps, outputs)` tables."""
    taken = take(x, axis, devices.move(positions, x.device))
    return (taken * constant(weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis)), x)).sum(axis)


def _window_sums(x: Tensor, geometry: Geometry) -> Tensor:
    taps, count = math.prod(geometry.kernel), math.prod(geometry.outputs)

    def add_up(planes: Array) -> Array:
        return geometry.unfold(planes).sum(1).reshape(len(planes), *geometry.outputs)

    def spread(sums: Array) -> Array:
        return geometry.fold(namespace(sums).broadcast_to(sums.reshape(len(sums), 1, count), (len(sums), taps, count)))

    def by_planes(work: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda a: namespace(a).concatenate(in_blocks(lambda part: work(a[part]), a, taps * count * a.itemsize))

    return linear_map("avg_pool", x.flatten(0, 1), by_planes(add_up), by_planes(spread)).unflatten(0, x.shape[:2])


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    with_padding: bool,
    divisor: int | None,
    layout: str,
) -> Tensor:
    def average(x: Tensor) -> Tensor:
        geometry, counts = pooling_geometry(x, kernel, stride, padding, 1, ceil_mode), np.ones(())
        for axis, size in enumerate(geometry.sizes):
            positions, margin = geometry.positions(axis), geometry.padding[axis] * with_padding
            counts = np.multiply.outer(counts, ((positions >= -margin) & (positions < size + margin)).sum(0))
        sums = _window_sums(widened(x), geometry)
        return cast_to(
            sums / (divisor or (counts.max() if counts.min() == counts.max() else constant(counts, sums))), x.dtype
        )

    return in_layout(average, with_zero_curvature(float_only(input)), rank, layout)


def _adaptive_average(x: Tensor, output_size: Any) -> Tensor:
    tables, result = adaptive_positions(x, output_size), widened(float_only(x))
    shapes = [positions.shape for positions, _ in tables]
    if all(count == 1 for _, count in shapes):
        return x.mean(range(2, x.ndim), keepdim=True)
    if all(taps * count == size for (taps, count), size in zip(shapes, x.shape[2:], strict=True)):
        return _avg_pool(x.ndim - 2, x, [taps for taps, _ in shapes], None, 0, False, True, None, "channels_first")
    for axis, (positions, inside) in enumerate(tables, 2):
        result = resampled(result, axis, positions, inside / inside.sum(0))
    return cast_to(result, x.dtype)


@op
def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
    data_format: str = "channels_first",
) -> Tensor:
    """Average each window, or divide its sum by `divisor_override`. By default the windows do not overlap."""
    return _avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, data_format
    )


@op
def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
    data_format: str = "channels_first",
) -> Tensor:
    """`avg_pool1d` over two dimensions."""
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, data_format
    )


@op
def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
    data_format: str = "channels_first",
) -> Tensor:
    """`avg_pool1d` over three dimensions."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, data_format
    )


@op
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    """Average over windows that are chosen to give `output_size`, in which None keeps a size."""
    return in_layout(lambda batch: _adaptive_average(batch, output_size), with_zero_curvature(x), 1)


@op
def adaptive_avg_pool2d(x: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool1d` over two dimensions."""
    return in_layout(lambda batch: _adaptive_average(batch, output_size), with_zero_curvature(x), 2)


@op
def adaptive_avg_pool3d(x: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool1d` over three dimensions."""
    return in_layout(lambda batch: _adaptive_average(batch, output_size), with_zero_curvature(x), 3)
