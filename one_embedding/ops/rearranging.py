"""Copies that reorder or repeat values."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices
from ..core.base import TensorBase
from ..core.recording import record
from .boundary import ShapeError, op
from .common import (
    Ints,
    axes_of,
    axis_of,
    check_alike,
    check_ndim,
    checked,
    integers_only,
    listed,
    one_of,
    shape_of,
    sizes_of,
    tensors_or_list,
    xp_of,
)
from .gathering import pick, take
from .shape import broadcast_tensors, expand, reshape

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["combinations", "flip", "meshgrid", "repeat", "repeat_interleave", "roll", "rot90", "tile"]  # fmt: skip


@op
def repeat(input: Tensor, *sizes: Any) -> Tensor:
    """Tile a tensor so many times along each dimension."""
    times = sizes_of(sizes)
    if len(times) < checked(input).ndim:
        raise ShapeError(f"repeat: got {len(times)} counts for {input.ndim} dimensions.")
    pairs = list(zip(times, (1,) * (len(times) - input.ndim) + tuple(input.shape), strict=True))
    spread = reshape(input, [size for _, own in pairs for size in (1, own)])
    tiled = expand(spread, [size for pair in pairs for size in pair]).clone()
    return reshape(tiled, [count * own for count, own in pairs])


@op
def tile(input: Tensor, *counts: Any, dims: Ints | None = None) -> Tensor:
    """`repeat`, where missing leading counts are one."""
    times = shape_of(counts, dims)
    return repeat(input, (1,) * (input.ndim - len(times)) + times)


@op
def repeat_interleave(input: Tensor, repeats: Any, dim: int | None = None, output_size: int | None = None) -> Tensor:
    """Repeat each slice along a dimension, or each value of the flattened input, by one count or one for each."""
    x, axis = (input.reshape(-1), 0) if dim is None else (input, axis_of(dim, input.ndim))
    counts = (
        integers_only("repeats", checked(repeats)).numpy()
        if isinstance(repeats, TensorBase)
        else operator.index(repeats)
    )
    if np.ndim(counts) > 1 or np.any(np.less(counts, 0)):
        raise ValueError("repeats must be a number or a vector, and not negative.")
    positions = np.repeat(np.arange(x.shape[axis]), counts)
    if output_size not in (None, len(positions)):
        raise ValueError(f"output_size is {output_size}, but the repeats add up to {len(positions)}.")
    return take(x, axis, devices.move(positions, x.device))


@op
def flip(x: Tensor, *axes: int | Sequence[int], dims: Ints | None = None) -> Tensor:
    """Reverse the order along dimensions."""
    chosen = shape_of(axes, dims)
    index = tuple(slice(None, None, -1 if chosen and d in axes_of(chosen, x.ndim) else 1) for d in range(x.ndim))
    return record("flip", x._array[(*index, ...)].copy(order="C"), (x, lambda g: flip(g, chosen)))


@op
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shift along dimensions, or along the flattened input. What falls off one end comes back at the other."""
    steps, axes = listed(shifts), [axis_of(dim, input.ndim) for dim in listed(() if dims is None else dims)]
    if len(steps) != max(len(axes), 1):
        raise ValueError(f"got {len(steps)} shifts for {len(axes)} dimensions.")
    if not axes or not input.ndim:
        return roll(input.reshape(-1), steps[0], 0).reshape(input.shape)
    array = xp_of(input).roll(input._array, steps, tuple(axes))
    return record("roll", array, (input, lambda g: roll(g, [-step for step in steps], axes)))


@op
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn `k` times by a right angle, from the first of `dims` toward the second."""
    if len(dims) != 2 or input.ndim < 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise ValueError(f"{dims} are not two dimensions of the shape {tuple(input.shape)}.")
    first, second = axes_of(dims, input.ndim)
    turned = flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return turned.transpose(first, second).contiguous() if k % 2 else turned


@op
def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Expand vectors to the grid that they span. Under "xy", the first two dimensions swap."""
    vectors = tensors_or_list(tensors)
    if not vectors or any(vector.ndim > 1 for vector in vectors):
        raise ValueError(f"expected vectors, but got the shapes {[tuple(vector.shape) for vector in vectors]}.")
    check_alike(*vectors)
    grids = broadcast_tensors([x.reshape(x.numel(), *[1] * (len(vectors) - 1 - d)) for d, x in enumerate(vectors)])
    swaps = one_of("indexing", indexing or "ij", "ij", "xy") == "xy" and len(grids) > 1
    return tuple((grid.transpose(0, 1) if swaps else grid).contiguous() for grid in grids)


@op
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return every choice of `r` values from a vector, one in each row."""
    check_ndim(input, 1)
    if r < 0:
        raise ValueError(f"r must not be negative, but got {r}.")
    if r == 0:
        return input.new_zeros(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.fromiter(itertools.chain.from_iterable(choose(range(len(input)), r)), np.int64).reshape(-1, r)
    return pick(input, devices.move(places, input.device))
