"""Changing the resolution of signals, images and volumes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import devices, dtypes
from ...kernels.arrays import Array
from ..boundary import ShapeError, op
from ..common import Ints, cast_to, float_only, one_of, per_dimension, widened
from ..gathering import take
from .average_pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, resampled

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["channel_shuffle", "interpolate", "pixel_shuffle", "pixel_unshuffle"]  # fmt: skip


_RANKS = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}
_CUBIC = -0.75  # the slope of Keys's kernel at one


def cubic_weights(t: Any) -> list[Any]:
    """Return the weights of the four neighbours of a point that lies `t` past the second, for arrays or tensors."""
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (t + 1, 2 - t)]
    return [far[0], *near, far[1]]


def _resize_axis(x: Tensor, axis: int, count: int, scale: float | None, mode: str, align_corners: bool) -> Tensor:
    size, real = x.shape[axis], np.float64 if x.dtype is dtypes.float64 else np.float32  # rounding picks the neighbour
    step = real((size - 1) / max(count - 1, 1) if align_corners else 1 / scale if scale else size / count)
    outputs: Array = np.arange(count, dtype=real)
    if mode in ("nearest", "nearest-exact"):
        shift = 0.5 if mode == "nearest-exact" else 0.0
        positions = ((outputs + shift) * step).astype(np.int64).clip(max=size - 1)
        return take(x, axis, devices.move(positions, x.device))
    points = outputs * step if align_corners else (outputs + 0.5) * step - 0.5
    points = points if mode == "bicubic" else points.clip(0)
    before = np.floor(points)
    weights = np.stack(
        cubic_weights(points - before) if mode == "bicubic" else [1 - (points - before), points - before]
    )
    positions = before.astype(np.int64) + np.arange(len(weights))[:, None] - (mode == "bicubic")
    return resampled(x, axis, positions.clip(0, size - 1), weights)


@op
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the dimensions after batch and channels, to a size or by a factor.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    """
    rank = input.ndim - 2
    if rank not in _RANKS.get(one_of("mode", mode, "nearest", "nearest-exact", "area", *_RANKS), (1, 2, 3)):
        raise NotImplementedError(f"the mode {mode!r} does not take an input of shape {tuple(input.shape)}.")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("give either size or scale_factor, and recompute_scale_factor only with the second.")
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"the mode {mode!r} takes no align_corners.")
    scales = np.broadcast_to(scale_factor or 0.0, rank)
    counts = per_dimension("the output size", (scales * input.shape[2:]).astype(int) if size is None else size, rank, 1)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[rank - 1](input, counts)
    result = widened(float_only(input)) if mode in _RANKS else input
    for axis in reversed(range(rank)):
        scale = None if recompute_scale_factor else scales[axis]
        result = _resize_axis(result, axis + 2, counts[axis], scale, mode, bool(align_corners))
    return cast_to(result, input.dtype)


def _factors(input: Tensor, factor: Ints) -> tuple[int, ...]:
    if input.ndim < 3:
        raise ShapeError(f"expected (..., channels, height, width), but got the shape {tuple(input.shape)}.")
    return per_dimension("the factor", factor, 2, 1)


@op
def pixel_shuffle(input: Tensor, upscale_factor: Ints) -> Tensor:
    """Trade channels for height and width. The factor may be a pair."""
    tall, wide = _factors(input, upscale_factor)
    blocks = input.unflatten(-3, (input.shape[-3] // (tall * wide), tall, wide))
    return blocks.movedim((-4, -3), (-3, -1)).clone().flatten(-4, -3).flatten(-2)


@op
def pixel_unshuffle(input: Tensor, downscale_factor: Ints) -> Tensor:
    """Undo `pixel_shuffle`."""
    tall, wide = _factors(input, downscale_factor)
    blocks = input.unflatten(-2, (input.shape[-2] // tall, tall)).unflatten(-1, (input.shape[-1] // wide, wide))
    return blocks.movedim((-3, -1), (-4, -3)).clone().flatten(-5, -3)


@op
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of equal groups."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise ValueError(f"cannot make {groups} groups of the channels of {tuple(input.shape)}.")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).clone().flatten(1, 2)
