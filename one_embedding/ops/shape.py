"""Operators that rearrange a tensor. Where they can, they return views of its memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.base import Size, TensorBase
from ..core.recording import record, record_view
from .boundary import ShapeError, op
from .common import Dims, Ints, axes_of, axis_of, checked, listed, shape_of, tensors_or_list, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_like", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "expand", "flatten", "moveaxis", "movedim", "permute", "reshape", "squeeze", "swapaxes", "swapdims", "t",
    "transpose", "unflatten", "unsqueeze",
]  # fmt: skip


@op
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Give the same values another shape, in which one size may be -1. Copies only if it must."""
    before, after = checked(input).shape, shape_of(sizes, shape)
    if min(after, default=0) < -1:
        raise ValueError(f"{after} is not a shape.")
    array = input._array.reshape(after)
    if array.size and not xp_of(input).may_share_memory(array, input._array):
        return record("reshape", array, (input, lambda g: reshape(g, before)))
    return record_view("reshape", input, array, lambda x: reshape(x, after), lambda g: reshape(g, before))


@op
def view(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Give the same memory another shape."""
    result = reshape(input, *sizes, shape=shape)
    if result._storage is not input._storage:
        raise ShapeError("view: this tensor's strides do not allow that shape without a copy. Use reshape().")
    return result


def _in_shape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else reshape(x, shape)


@op
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions into one."""
    shape, start, end = checked(x).shape, axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim) + 1
    if start >= end:
        raise ShapeError(f"flatten: start_dim={start_dim} comes after end_dim={end_dim}.")
    return _in_shape(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@op
def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """Drop dimensions of size one."""
    axes = axes_of(dim, checked(x).ndim)
    return reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


@op
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size one."""
    axis = axis_of(dim, checked(input).ndim + 1)
    return reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@op
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the dimensions."""
    axes = [axis_of(dim, checked(input).ndim) for dim in shape_of(order, dims)]
    back = sorted(range(len(axes)), key=axes.__getitem__)
    return record_view(
        "permute", input, input._array.transpose(axes), lambda x: permute(x, axes), lambda g: permute(g, back)
    )


@op
def transpose(input: Tensor, dim0: Any = None, dim1: int | None = None, *, perm: Sequence[int] | None = None) -> Tensor:
    """Swap two dimensions, or reorder them all by a permutation."""
    if dim1 is None:
        return permute(input, dim0 if perm is None else perm)
    swapped = {axis_of(a, input.ndim): axis_of(b, input.ndim) for a, b in ((dim0, dim1), (dim1, dim0))}
    return permute(input, [swapped.get(axis, axis) for axis in range(input.ndim)])


@op
def t(input: Tensor) -> Tensor:
    """Transpose a matrix."""
    if checked(input).ndim > 2:
        raise ShapeError(f"t: expected at most 2 dimensions, but got {input.ndim}. Use transpose().")
    return transpose(input, 0, -1)


@op
def expand(input: Tensor, *shape: Any, size: Ints | None = None) -> Tensor:
    """Repeat dimensions of size one without copying. A size of -1 keeps a dimension as it is."""
    sizes = shape_of(shape, size)
    own = (-1,) * (len(sizes) - checked(input).ndim) + tuple(input.shape)
    if len(own) != len(sizes):
        raise ValueError(f"cannot expand {tuple(input.shape)} to the fewer dimensions of {sizes}.")
    shape = tuple(have if want == -1 else want for want, have in zip(sizes, own, strict=True))
    if math.prod(shape) == input._array.size and shape[len(shape) - input.ndim :] == input.shape:
        return reshape(input, shape)  # nothing repeats, so the result can stay writable
    array = xp_of(input).broadcast_to(input._array, shape)
    return record_view("expand", input, array, lambda x: expand(x, shape), lambda g: g)


@op
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand` to a shape."""
    return expand(input, size)


@op
def broadcast_tensors(*tensors: Any) -> tuple[Tensor, ...]:
    """Expand tensors to their common shape."""
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors_or_list(tensors)))
    return tuple(expand(tensor, shape) for tensor in tensors_or_list(tensors))


@op
def broadcast_like(x: Tensor, like: Tensor, broadcast_axes: Sequence[int] | None = ()) -> Tensor:
    """Expand to another tensor's shape. `broadcast_axes` names the dimensions that `x` lacks."""
    if broadcast_axes:
        axes = axes_of(broadcast_axes, like.ndim)
        x = reshape(x, [1 if axis in axes else size for axis, size in enumerate(like.shape)])
    return expand(x, like.shape)


@op
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several, of which one size may be -1."""
    axis = axis_of(dim, input.ndim)
    parts = np.empty(input.shape[axis], "V0").reshape(listed(sizes)).shape
    return reshape(input, (*input.shape[:axis], *parts, *input.shape[axis + 1 :]))


@op
def swapaxes(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    return transpose(input, dim0, dim1)


@op
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dimensions to other places, and keep the rest in order."""
    old, new = (axes_of(dims, input.ndim) if listed(dims) else () for dims in (source, destination))
    if len(old) != len(new):
        raise ValueError(f"got {len(old)} sources for {len(new)} destinations.")
    others, moved = (axis for axis in range(input.ndim) if axis not in old), dict(zip(new, old, strict=True))
    return permute(input, [moved[axis] if axis in moved else next(others) for axis in range(input.ndim)])


def _at_least(tensors: Sequence[Any], widen: Callable[[Size], Sequence[int]]) -> Any:
    results = tuple(_in_shape(tensor, widen(tensor.shape)) for tensor in tensors_or_list(tensors))
    return results[0] if len(tensors) == 1 and isinstance(tensors[0], TensorBase) else results


@op
def atleast_1d(*tensors: Any) -> Any:
    """View each tensor with at least one dimension."""
    return _at_least(tensors, lambda shape: shape or (1,))


@op
def atleast_2d(*tensors: Any) -> Any:
    """View each tensor with at least two dimensions. A vector becomes a row."""
    return _at_least(tensors, lambda shape: (1,) * (2 - len(shape)) + tuple(shape))


@op
def atleast_3d(*tensors: Any) -> Any:
    """View each tensor with at least three dimensions: `(n,)` as `(1, n, 1)`, and `(m, n)` as `(m, n, 1)`."""
    return _at_least(tensors, lambda shape: shape if len(shape) > 2 else (*(1,) * (2 - len(shape)), *shape, 1))


swapdims = swapaxes
moveaxis = movedim


def broadcast_shapes(*shapes: Ints) -> Size:
    """Return the shape to which tensors of these shapes would be expanded together."""
    try:
        return Size(np.broadcast_shapes(*map(listed, shapes)))
    except ValueError as error:
        raise ShapeError(f"broadcast_shapes: {error}") from None
