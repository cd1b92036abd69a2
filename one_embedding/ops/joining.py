"""Putting tensors together, and taking them apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.recording import Results, record_joint, record_outputs
from ..kernels.arrays import concatenate
from .boundary import IndexOutOfRange, ShapeError, op
from .common import Ints, axis_of, cast_to, checked, same_device, xp_of
from .indexing import getitem
from .shape import atleast_1d, atleast_2d, atleast_3d

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "cat", "chunk", "column_stack", "concat", "dstack", "hsplit", "hstack", "narrow", "narrow_copy", "row_stack",
    "select", "split", "stack", "tensor_split", "unbind", "unsafe_chunk", "unsafe_split", "vsplit", "vstack",
]  # fmt: skip


@op
def cat(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    if not inputs:
        raise ValueError("expected at least one tensor.")
    same_device(*inputs)
    dtype = functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in inputs))
    # An empty vector joins anything, so that a loop can start from `tensor([])`.
    parts = [cast_to(tensor, dtype) for tensor in [part for part in inputs if part.shape != (0,)] or inputs]
    axis = axis_of(dim, parts[0].ndim)
    array = xp_of(parts[0]).ascontiguousarray(concatenate([part._array for part in parts], axis))
    sizes = [part.shape[axis] for part in parts]
    return record_joint("cat", array, parts, lambda g: split(g, sizes, axis))


@op
def stack(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    return cat([checked(tensor).unsqueeze(dim) for tensor in inputs], dim)


@op
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, or vectors end to end."""
    parts = atleast_1d(list(tensors))
    return cat(parts, int(bool(parts) and parts[0].ndim > 1))


@op
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, with vectors as rows."""
    return cat(atleast_2d(list(tensors)))


@op
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    return cat(atleast_3d(list(tensors)), 2)


@op
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, with vectors as columns."""
    return cat([x if checked(x).ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


def _along(x: Tensor, dim: int) -> tuple[tuple[slice, ...], int]:
    """Return the index that skips the dimensions before `dim`, and its size."""
    if checked(x).ndim == 0:
        raise IndexOutOfRange("a 0-d tensor cannot be cut along a dimension.")
    axis = axis_of(dim, x.ndim)
    return (slice(None),) * axis, x.shape[axis]


@op
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """View `length` positions along a dimension."""
    before, size = _along(input, dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise (ShapeError if 0 <= first <= size else IndexOutOfRange)(
            f"narrow: start={start} and length={length} do not fit a dimension of size {size}."
        )
    return getitem(input, (*before, slice(first, first + length)))


@op
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """View one position along a dimension, which is dropped."""
    return getitem(input, (*_along(input, dim)[0], index))


@op
def split(x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into views of one size (the last may be smaller), or of the listed sizes."""
    size, wanted = _along(x, dim)[1], split_size_or_sections
    if isinstance(wanted, Sequence):
        sizes = list(wanted)
    else:
        sizes = [min(wanted, size - start) for start in range(0, size, wanted)] if wanted > 0 and size else [0]
    if sum(sizes) != size:
        raise ShapeError(f"split: cannot cut a dimension of size {size} by {wanted}.")
    return tuple(
        narrow(x, dim, end - length, length) for length, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    )


@op
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of about one size."""
    if chunks < 1:
        raise ShapeError(f"chunk: expected at least one chunk, but got {chunks}.")
    size = _along(x, dim)[1]
    return split(x, -(-size // chunks) if size else [0] * chunks, dim)


@op
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each position along a dimension."""
    return tuple(select(x, dim, index) for index in range(_along(x, dim)[1]))


def pieces(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    """`split` as one operator, whose gradient costs one pass in all. The pieces must not be written to."""
    parts = split(x.detach(), sizes, axis)

    def backward(gradients: list[Tensor | None], _: Results) -> list[Tensor]:
        filled = [part.new_zeros(part.shape) if g is None else g for part, g in zip(parts, gradients, strict=True)]
        return [cat(filled, axis)]

    return record_outputs("split", parts, [x], backward)


@op
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, as a copy."""
    return narrow(input, dim, start, length).clone()


@op
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into so many views, whose sizes differ by at most one, or at the listed positions."""
    before, size = _along(input, dim)
    cuts = indices_or_sections.tolist() if hasattr(indices_or_sections, "tolist") else indices_or_sections
    if isinstance(cuts, int):
        if cuts < 1:
            raise ValueError(f"expected at least one section, but got {cuts}.")
        cuts = [part * (size // cuts) + min(part, size % cuts) for part in range(1, cuts)]
    return tuple(getitem(input, (*before, slice(*ends))) for ends in itertools.pairwise([0, *cuts, size]))


def _split_evenly(input: Tensor, sections: Ints, dim: int, least_ndim: int) -> tuple[Tensor, ...]:
    if input.ndim < least_ndim or (isinstance(sections, int) and sections and input.shape[dim] % sections):
        raise ValueError(f"cannot cut dimension {dim} of the shape {tuple(input.shape)} evenly by {sections}.")
    return tensor_split(input, sections, dim)


@op
def hsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or along a vector. Sections must come out equal."""
    return _split_evenly(input, indices_or_sections, int(input.ndim > 1), 1)


@op
def vsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections must come out equal."""
    return _split_evenly(input, indices_or_sections, 0, 2)


concat = cat
row_stack = vstack
unsafe_chunk = chunk
unsafe_split = split
