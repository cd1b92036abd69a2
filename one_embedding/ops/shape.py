"""Operators that rearrange a tensor. Where they can, they return views of its memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.recording import record, record_view
from .common import Dims, ShapeError, axes_of, axis_of, checked, op, sizes_of, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


@op
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Give the same values another shape, in which one size may be -1. Copies only if it must."""
    before, after = checked(input).shape, sizes_of(sizes if shape is None else [shape])
    if min(after, default=0) < -1:
        raise ValueError(f"{after} is not a shape.")
    array = input._array.reshape(after)
    if array.size and not xp_of(input).may_share_memory(array, input._array):
        return record("reshape", array, (input, lambda g: reshape(g, before)))
    return record_view("reshape", input, array, lambda x: reshape(x, after), lambda g: reshape(g, before))


def view(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Give the same memory another shape."""
    result = reshape(input, *sizes, shape=shape)
    if result._storage is not input._storage:
        raise ShapeError("view: this tensor's strides do not allow that shape without a copy. Use reshape().")
    return result


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions into one."""
    shape, start, end = checked(x).shape, axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim) + 1
    if start >= end:
        raise ShapeError(f"flatten: start_dim={start_dim} comes after end_dim={end_dim}.")
    return reshape(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """Drop dimensions of size one."""
    axes = axes_of(dim, checked(x).ndim)
    return reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size one."""
    axis = axis_of(dim, checked(input).ndim + 1)
    return reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@op
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the dimensions."""
    axes = [axis_of(dim, checked(input).ndim) for dim in sizes_of(order if dims is None else [dims])]
    back = sorted(range(len(axes)), key=axes.__getitem__)
    return record_view(
        "permute", input, input._array.transpose(axes), lambda x: permute(x, axes), lambda g: permute(g, back)
    )


def transpose(input: Tensor, dim0: Any = None, dim1: int | None = None, *, perm: Sequence[int] | None = None) -> Tensor:
    """Swap two dimensions, or reorder them all by a permutation."""
    if dim1 is None:
        return permute(input, dim0 if perm is None else perm)
    swapped = {axis_of(a, input.ndim): axis_of(b, input.ndim) for a, b in ((dim0, dim1), (dim1, dim0))}
    return permute(input, [swapped.get(axis, axis) for axis in range(input.ndim)])


def t(input: Tensor) -> Tensor:
    """Transpose a matrix."""
    if checked(input).ndim > 2:
        raise ShapeError(f"t: expected at most 2 dimensions, but got {input.ndim}. Use transpose().")
    return transpose(input, 0, -1)


@op
def expand(input: Tensor, *size: Any) -> Tensor:
    """Repeat dimensions of size one without copying. A size of -1 keeps a dimension as it is."""
    sizes = sizes_of(size)
    own = (-1,) * (len(sizes) - checked(input).ndim) + tuple(input.shape)
    if len(own) != len(sizes):
        raise ValueError(f"cannot expand {tuple(input.shape)} to the fewer dimensions of {sizes}.")
    shape = tuple(have if want == -1 else want for want, have in zip(sizes, own, strict=True))
    if math.prod(shape) == input._array.size and shape[len(shape) - input.ndim :] == input.shape:
        return reshape(input, shape)  # nothing repeats, so the result can stay writable
    array = xp_of(input).broadcast_to(input._array, shape)
    return record_view("expand", input, array, lambda x: expand(x, shape), lambda g: g)


def repeat(input: Tensor, *sizes: Any) -> Tensor:
    """Tile a tensor so many times along each dimension."""
    times = sizes_of(sizes)
    if len(times) < checked(input).ndim:
        raise ShapeError(f"repeat: got {len(times)} counts for {input.ndim} dimensions.")
    pairs = list(zip(times, (1,) * (len(times) - input.ndim) + tuple(input.shape), strict=True))
    spread = reshape(input, [size for _, own in pairs for size in (1, own)])
    tiled = expand(spread, [size for pair in pairs for size in pair]).clone()
    return reshape(tiled, [count * own for count, own in pairs])


def _triangle(name: str, x: Tensor, diagonal: int) -> Tensor:
    if checked(x).ndim < 2:
        raise ShapeError(f"{name}: expected at least 2 dimensions, but got {x.ndim}.")
    return record(name, getattr(xp_of(x), name)(x._array, diagonal), (x, lambda g: _triangle(name, g, diagonal)))


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal."""
    return _triangle("tril", x, diagonal)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal."""
    return _triangle("triu", x, diagonal)
