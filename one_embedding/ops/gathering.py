"""Reading values at positions that a tensor lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core.recording import record
from ..kernels.arrays import Array, to_host
from .boundary import DTypeError, IndexOutOfRange, ShapeError, op
from .common import axis_of, counting, integers_only, same_device, xp_of
from .indexing import add_at
from .shape import broadcast_tensors

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["gather", "index_select", "masked_select"]  # fmt: skip


def pick(x: Tensor, places: Array) -> Tensor:
    """Read the flattened `x` at places that are in range and never change."""
    shape = x.shape
    return record(
        "pick", xp_of(x).asarray(x._array.reshape(-1).take(places)), (x, lambda g: place_at(g, places, shape))
    )


def place_at(values: Tensor, places: Array, shape: Sequence[int]) -> Tensor:
    """Add values into zeros, at places in the flattened result: the gradient of `pick`."""
    flat = xp_of(values).zeros(math.prod(shape), values._array.dtype)
    add_at(flat, (places.reshape(-1),), values._array.reshape(-1))  # NumPy is fast at this in one dimension only
    return record("place_at", flat.reshape(shape), (values, lambda g: pick(g, places)))


def places_along(x: Tensor, axis: int, positions: Array) -> Array:
    """Return the flat places in `x` of all the slices at these positions along an axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows = counting(before.numel(), x, 1) * x.shape[axis] + positions.reshape(-1)
    return (rows[..., None] * after.numel() + counting(after.numel(), x)).reshape(*before, *positions.shape, *after)


def take(x: Tensor, axis: int, positions: Array) -> Tensor:
    """Put the slices at these positions, which are in range and never change, in the place of an axis."""
    outline = x.detach()

    def rule(g: Tensor) -> Tensor:
        return place_at(g, places_along(outline, axis, positions), outline.shape)

    return record("take", xp_of(x).asarray(x._array.take(positions, axis)), (x, rule))


def positions_in(index: Tensor, size: int, from_end: bool = False) -> Array:
    """Return an index's values as a new int64 array, after checking that they fit a dimension of this size."""
    positions = integers_only("the index", index)._array.astype(np.int64)
    outside = (positions < (-size if from_end else 0)) | (positions >= size)
    if to_host(outside.any()):
        raise IndexOutOfRange(
            f"the index {to_host(positions[outside])[0]} is out of range for a dimension of size {size}."
        )
    return positions % max(size, 1) if from_end else positions


def flat_places(x: Tensor, axis: int, positions: Array) -> Array:
    """Return the flat place in `x` that each of `positions` names, by replacing its own coordinate on an axis."""
    places = positions * x.shape[axis + 1 :].numel()
    for other, size in enumerate(positions.shape):
        if other != axis:
            places = places + counting(size, x, positions.ndim - 1 - other) * x.shape[other + 1 :].numel()
    return xp_of(x).asarray(places)


def checked_places(input: Tensor, dim: int, index: Tensor) -> Array:
    same_device(input, index)
    axis, shape, wanted = axis_of(dim, input.ndim), input.shape or (1,), index.shape or (1,)
    if len(shape) != len(wanted) or any(wanted[d] > shape[d] for d in range(len(shape)) if d != axis):
        raise ShapeError(f"an index of shape {tuple(index.shape)} does not fit {tuple(input.shape)}.")
    return flat_places(input, axis, positions_in(index, shape[axis]))


def checked_slices(input: Tensor, dim: int, index: Tensor, from_end: bool = False) -> tuple[Tensor, int, Array]:
    """Return the input with at least one dimension, the axis, and the positions along it."""
    same_device(input, index)
    if index.ndim > 1:
        raise IndexOutOfRange(f"the index must be a vector, but its shape is {tuple(index.shape)}.")
    x, axis = input if input.ndim else input[None], axis_of(dim, input.ndim)
    return x, axis, positions_in(index, x.shape[axis], from_end).reshape(-1)


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Take the listed positions along a dimension."""
    result = take(*checked_slices(input, dim, index))
    return result if input.ndim else result.reshape(())


@op
def gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """Take, for each place in `index`, the value at that position along `dim`."""
    if sparse_grad:
        raise NotImplementedError("there are no sparse tensors, so sparse_grad must be False.")
    return pick(input, checked_places(input, dim, index))


def true_places(mask: Tensor) -> Array:
    if mask.dtype._has_fractions:
        raise DTypeError(f"the mask must be a bool tensor, but it is {mask.dtype}.")
    return xp_of(mask).flatnonzero(mask._array)


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return the values where `mask` holds, as a vector."""
    same_device(input, mask)
    input, mask = broadcast_tensors(input, mask)
    return pick(input, true_places(mask != 0))
