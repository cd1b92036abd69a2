"""Views that are given by their strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core.base import wrap
from ..core.recording import record_view
from ..kernels.arrays import Array, namespace
from .boundary import op
from .common import axis_of, counting, listed, xp_of
from .gathering import pick, place_at

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["as_strided"]  # fmt: skip


def memory_of(x: Tensor) -> Array:
    """Return the contiguous array that `x` is a view of."""
    memory = x._storage.array
    if not memory.flags.c_contiguous:
        raise RuntimeError("this tensor borrows memory that has gaps. clone() it first.")
    return memory if memory.dtype == x._array.dtype else memory.reshape(-1).view(x._array.dtype)


def _address(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


@op
def storage_offset(input: Tensor) -> int:
    """Return how many elements into its memory the tensor starts."""
    return (_address(input._array) - _address(input._storage.array)) // input.dtype.bytes


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    return namespace(array).lib.stride_tricks.as_strided(array, tuple(shape), tuple(strides))


def _places(like: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    places = xp_of(like).full((), offset)
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + counting(size, like) * stride
    return places


@op
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = 0) -> Tensor:
    """View the tensor's memory with any shape and strides, from an offset into it, or with None from its own."""
    shape, strides, own = listed(size), listed(stride), (input.shape, input.stride(), input.storage_offset())
    offset, memory = own[2] if storage_offset is None else storage_offset, memory_of(input).reshape(-1)
    if len(shape) != len(strides) or min((*shape, *strides, offset)) < 0:
        raise ValueError(f"size {shape}, stride {strides} and offset {offset} do not describe a view.")
    if all(shape) and offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) >= len(memory):
        raise ValueError(f"size {shape}, stride {strides} and offset {offset} reach past {len(memory)} elements.")

    def rule(g: Tensor) -> Tensor:
        in_memory, places = place_at(g, _places(g, shape, strides, offset), memory.shape), _places(g, *own)
        return pick(in_memory, places) / pick(place_at(g.new_ones(own[0]), places, memory.shape), places)

    def redo(other: Tensor) -> Tensor:
        return as_strided(other, shape, strides, other.storage_offset() + offset - own[2])

    array = strided(memory[offset:], shape, [step * memory.itemsize for step in strides])
    return record_view("as_strided", input, array, redo, rule)


@op
def unfold_dimension(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """View the windows of `size` elements, `step` apart, along a dimension. Their elements form a new last one."""
    axis, x = axis_of(dimension, input.ndim), input if input.ndim else input[None]
    if step < 1 or not 0 <= size <= x.shape[axis]:
        raise ValueError(f"windows of size {size} and step {step} do not fit a dimension of size {x.shape[axis]}.")
    whole, shape, strides = x.shape, list(x.shape), list(x._array.strides)
    shape[axis], strides[axis] = (x.shape[axis] - size) // step + 1, strides[axis] * step
    array = strided(x._array, [*shape, size], [*strides, x._array.strides[axis]])

    def redo(other: Tensor) -> Tensor:
        return unfold_dimension(other, axis, size, step)

    def rule(g: Tensor) -> Tensor:
        return place_at(g, redo(wrap(counting(whole.numel(), g).reshape(whole)))._array, whole)

    result = record_view("unfold", x, array, redo, rule)
    return result if input.ndim else result[0]
