"""Reading and writing by lists of coordinates or of ranges, as OneFlow spells it."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .boundary import ShapeError, op
from .common import integers_only
from .gathering import gather
from .indexing import getitem, index_put
from .inplace import is_part_of_trained_leaf, setitem

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["batch_gather", "gather_nd", "slice_update", "tensor_scatter_nd_update"]
Ranges = Sequence[Sequence[int | None]]


def _coordinates(input: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    if not index.ndim or not 0 < index.shape[-1] <= input.ndim:
        raise ShapeError(f"an index of shape {tuple(index.shape)} holds no coordinates in {tuple(input.shape)}.")
    return tuple(integers_only("the index", index).long().unbind(-1))


@op
def gather_nd(input: Tensor, index: Tensor) -> Tensor:
    """Take the slices at the coordinates that lie along the last dimension of `index`."""
    return getitem(input, tuple(one[None] for one in _coordinates(input, index)))[0]


@op
def tensor_scatter_nd_update(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Return a copy in which the slices that `gather_nd` would take are `updates`."""
    coordinates = _coordinates(tensor, indices)
    if updates.shape != indices.shape[:-1] + tensor.shape[len(coordinates) :]:
        raise ShapeError(f"indices {tuple(indices.shape)} and updates {tuple(updates.shape)} do not fit the tensor.")
    return index_put(tensor, coordinates, updates)


@op
def batch_gather(input: Tensor, indices: Tensor) -> Tensor:
    """Gather along the last dimension that `indices` has. The earlier ones are batch dimensions."""
    if not 0 < indices.ndim <= input.ndim or indices.shape[:-1] != input.shape[: indices.ndim - 1]:
        raise ShapeError(f"indices of shape {tuple(indices.shape)} do not fit {tuple(input.shape)}.")
    rest = input.shape[indices.ndim :]
    return gather(
        input, indices.ndim - 1, indices.reshape(*indices.shape, *[1] * len(rest)).expand(indices.shape + rest)
    )


def _index_of(ranges: Ranges) -> tuple[Any, ...]:
    if any(len(one) != 3 for one in ranges):
        raise ShapeError(f"expected a (start, stop, step) for each dimension, but got {ranges}.")
    return tuple(builtins.slice(*one) for one in ranges)


@op
def slice(input: Tensor, slice_tup_list: Ranges) -> Tensor:
    """Copy the part that a `(start, stop, step)` for each dimension names."""
    return getitem(input, _index_of(slice_tup_list)).clone()


@op
def slice_update(input: Tensor, update: Tensor, slice_tup_list: Ranges) -> Tensor:
    """Write `update` over that part, in place, and return the tensor. A leaf that needs a gradient is copied."""
    target = input.clone() if is_part_of_trained_leaf(input) else input
    setitem(target, _index_of(slice_tup_list), update)
    return target
