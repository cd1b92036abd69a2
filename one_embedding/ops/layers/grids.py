"""Sampling images and volumes at any points, whose coordinates run from -1 to 1."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..boundary import op
from ..common import cast_to, check_alike, check_ndim, constant, counting, float_only, listed, one_of, widened
from ..gathering import pick
from ..where import where
from .activation import hardtanh
from .resizing import cubic_weights

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["affine_grid", "grid_sample"]  # fmt: skip


def _brought_inside(points: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        points = span - ((points - low).abs().fmod(2 * span) - span).abs() + low if span else points * 0
    return points if padding_mode == "zeros" else hardtanh(points, 0, size - 1)


def _neighbours(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the positions along one dimension that a point reads, each with its weight."""
    points = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if mode == "bicubic":
        before = points.detach().floor()
        spots = [_brought_inside(before + offset, size, padding_mode, align_corners) for offset in range(-1, 3)]
        weights = cubic_weights(points - before)
    else:
        points = _brought_inside(points, size, padding_mode, align_corners)
        before = points.detach().floor()
        spots = [before, before + 1] if mode == "bilinear" else [points.detach().round()]
        weights = [1 - (points - before), points - before] if mode == "bilinear" else [points * 0 + 1]
    inside = [(spot >= 0) & (spot < size) for spot in spots]
    return [(where(ok, spot, 0).long(), weight * ok) for spot, weight, ok in zip(spots, weights, inside, strict=True)]


@op
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = False
) -> Tensor:
    """Read `(batch, channels, *sizes)` at the points `(batch, *outputs, coordinates)`, whose x is the last dimension.

    `mode` is "bilinear", "nearest" or, for images, "bicubic". `padding_mode` is "zeros", "border" or "reflection".
    """
    check_ndim(input, 4, 5)
    check_alike(float_only(input), grid)
    modes = ("bilinear", "nearest", "bicubic") if input.ndim == 4 else ("bilinear", "nearest")
    one_of("mode", mode, *modes)
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    if (grid.ndim, len(grid), grid.shape[-1]) != (input.ndim, len(input), input.ndim - 2) or not all(input.shape[2:]):
        raise ValueError(f"a grid of shape {tuple(grid.shape)} does not fit an input of shape {tuple(input.shape)}.")
    x, sizes, coordinates = widened(input).contiguous(), input.shape[2:], widened(grid)[:, None].unbind(-1)[::-1]
    choices = [
        _neighbours(one, size, mode, padding_mode, bool(align_corners))
        for one, size in zip(coordinates, sizes, strict=True)
    ]
    planes, terms = counting(x.shape[:2].numel(), x).reshape(*x.shape[:2], *[1] * len(sizes)), []
    for corner in itertools.product(*choices):
        places = planes
        for (positions, _), size in zip(corner, sizes, strict=True):
            places = places * size + positions._array
        terms.append(pick(x, places) * functools.reduce(operator.mul, (weight for _, weight in corner)))
    return cast_to(functools.reduce(operator.add, terms), input.dtype)


@op
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = False) -> Tensor:
    """Return the grid for `grid_sample` that applies affine maps `(batch, 2, 3)` or `(batch, 3, 4)` at a size."""
    batch, _, *sizes = listed(size)
    if len(sizes) not in (2, 3) or float_only(theta).shape != (batch, len(sizes), len(sizes) + 1) or min(sizes) < 1:
        raise ValueError(f"theta of shape {tuple(theta.shape)} does not fit the size {tuple(size)}.")
    axes = [np.linspace(-1, 1, n) * (n > 1 if align_corners else (n - 1) / n) for n in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return (constant(points, theta) @ theta.transpose(1, 2)).reshape(batch, *sizes, len(sizes))
