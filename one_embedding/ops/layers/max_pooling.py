"""Pooling by maxima. Indices count through one channel of one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import devices, dtypes
from ...core.base import wrap
from ...kernels.arrays import Array
from ...kernels.threads import in_blocks
from ..boundary import ShapeError, op
from ..common import Ints, check_ndim, counting, listed, ordered, per_dimension, widened, xp_of
from ..gathering import pick
from ..sampling import rand
from .average_pooling import adaptive_positions, pooling_geometry
from .sliding import Geometry, in_layout

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = [
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "fractional_max_pool2d",
    "fractional_max_pool3d", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


def _candidates(tables: Sequence[np.ndarray], sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Join each dimension's `(..., taps, outputs)` positions into flat places, and say which are inside the input."""
    places, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for table, size in zip(tables, sizes, strict=True):
        table = table[..., None, :, None, :]
        places = places[..., :, None, :, None] * size + table
        inside = inside[..., :, None, :, None] & (table >= 0) & (table < size)
        shape = *places.shape[:-4], math.prod(places.shape[-4:-2]), math.prod(places.shape[-2:])
        places, inside = places.reshape(shape), inside.reshape(shape)
    return places, inside


def _maxima(x: Tensor, tables: Sequence[np.ndarray], with_indices: bool, geometry: Geometry | None = None) -> Any:
    """Take the first largest candidate for each output. A `geometry` is a faster way to read the same candidates."""
    xp, planes, (places, inside) = (
        xp_of(x),
        widened(ordered(x.detach())).flatten(0, 1)._array,
        _candidates(tables, x.shape[2:]),
    )
    (taps, count), area = places.shape[-2:], x.shape[2:].numel()
    ranks = (np.arange(taps, 0, -1)[:, None] * inside).astype(
        np.min_scalar_type(taps)
    )  # earlier candidates rank higher
    places, ranks = (
        xp.broadcast_to(devices.move(a, x.device), (len(planes), taps, count)) for a in (places * inside, ranks)
    )
    lowest = -math.inf if x.dtype.is_floating_point else dtypes.iinfo(x.dtype).min

    def best_places(part: slice) -> Array:
        if geometry is None:
            flat = places[part] + counting(len(planes[part]), x, 2) * area
            values = planes[part].reshape(-1).take(flat)
        else:
            values = geometry.unfold(planes[part], lowest)
        winners = (values == values.max(1, keepdims=True)) | (values != values)
        first = (taps - (winners * ranks[part]).max(1, keepdims=True)) % taps
        return xp.take_along_axis(places[part], first, 1)

    indices = xp.concatenate(in_blocks(best_places, planes, taps * count * planes.itemsize))
    shape = *x.shape[:2], *(table.shape[-1] for table in tables)
    maxima = pick(x, (indices + counting(len(planes), x, 2) * area).reshape(shape))
    return (maxima, wrap(indices.reshape(shape))) if with_indices else maxima


def _max_pool(
    rank: int,
    input: Tensor,
    kernel: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    with_indices: bool,
    ceil_mode: bool,
    layout: str,
) -> Any:
    def pool(x: Tensor) -> Any:
        geometry = pooling_geometry(x, kernel, stride, padding, dilation, ceil_mode)
        return _maxima(x, [geometry.positions(axis) for axis in range(rank)], with_indices, geometry)

    return in_layout(pool, input, rank, layout)


def _adaptive(rank: int, input: Tensor, output_size: Any, with_indices: bool) -> Any:
    return in_layout(
        lambda x: _maxima(x, [table for table, _ in adaptive_positions(x, output_size)], with_indices), input, rank
    )


def _fractional(
    rank: int, input: Tensor, kernel: Ints, counts: Any, ratios: Any, with_indices: bool, samples: Tensor | None
) -> Any:
    if (counts is None) == (ratios is None):
        raise ValueError("give either output_size or output_ratio.")

    def pool(x: Tensor) -> Any:
        wanted = per_dimension("output_size", counts or (np.array(x.shape[2:]) * ratios).astype(int), rank, 1)
        drawn = rand(*x.shape[:2], rank, dtype=x.dtype) if samples is None else samples
        if drawn.shape[1:] != (x.shape[1], rank) or len(drawn) < len(x):
            raise ShapeError(f"_random_samples of shape {tuple(drawn.shape)} do not fit {tuple(x.shape)}.")
        offsets = drawn[: len(x)].numpy().reshape(-1, rank)
        tables = []
        for axis, (size, taps, count) in enumerate(
            zip(x.shape[2:], per_dimension("kernel_size", kernel, rank, 1), wanted, strict=True)
        ):
            if count + taps - 1 > size:
                raise ShapeError(f"{count} windows of {taps} do not fit a dimension of size {size}.")
            offset = offsets[:, 1 - axis if rank == 2 else axis, None]  # the order in which PyTorch reads them
            step = offset.dtype.type((size - taps) / max(count - 1, 1))
            starts = ((np.arange(count, dtype=offset.dtype) + offset) * step).astype(int) - (offset * step).astype(int)
            starts[:, -1] = size - taps
            tables.append(starts[:, None] + np.arange(taps)[:, None])
        return _maxima(x, tables, with_indices)

    return in_layout(pool, input, rank)


def _unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel: Ints,
    stride: Ints | None,
    padding: Ints,
    sizes: Sequence[int] | None,
) -> Tensor:
    check_ndim(input, rank + 1, rank + 2)
    steps, taps = per_dimension("stride", stride or kernel, rank, 1), per_dimension("kernel_size", kernel, rank, 1)
    usual = (np.array(input.shape[-rank:]) - 1) * steps + taps - 2 * np.array(per_dimension("padding", padding, rank))
    sizes = listed(usual if sizes is None else sizes[-rank:])
    if indices.shape != input.shape or len(sizes) != rank or any(abs(usual - sizes) >= steps):
        raise ShapeError(f"indices {tuple(indices.shape)} and the output size {sizes} do not fit {tuple(input.shape)}.")
    result = input.new_zeros(*input.shape[:-rank], math.prod(sizes))
    return result.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, sizes)


@op
def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    data_format: str = "channels_first",
) -> Any:
    """Take each window's largest value. By default the windows do not overlap."""
    return _max_pool(1, x, kernel_size, stride, padding, dilation, return_indices, ceil_mode, data_format)


@op
def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    data_format: str = "channels_first",
) -> Any:
    """`max_pool1d` over two dimensions."""
    return _max_pool(2, x, kernel_size, stride, padding, dilation, return_indices, ceil_mode, data_format)


@op
def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    data_format: str = "channels_first",
) -> Any:
    """`max_pool1d` over three dimensions."""
    return _max_pool(3, x, kernel_size, stride, padding, dilation, return_indices, ceil_mode, data_format)


@op
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Take the maxima of windows that are chosen to give `output_size`, in which None keeps a size."""
    return _adaptive(1, input, output_size, return_indices)


@op
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool1d` over two dimensions."""
    return _adaptive(2, input, output_size, return_indices)


@op
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool1d` over three dimensions."""
    return _adaptive(3, input, output_size, return_indices)


@op
def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Take the maxima of windows at random steps, which give an output of the size or ratio."""
    return _fractional(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@op
def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`fractional_max_pool2d` over three dimensions."""
    return _fractional(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@op
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put maxima back at their indices, among zeros."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


@op
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` over two dimensions."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


@op
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` over three dimensions."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)
