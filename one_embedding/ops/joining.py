"""Putting tensors together, and taking them apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..core import dtypes
from ..core.recording import record_joint
from .common import ShapeError, axis_of, cast_to, checked, op, same_device, xp_of
from .indexing import getitem
from .shape import unsqueeze

if TYPE_CHECKING:
    from .._tensor import Tensor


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
    xp = xp_of(parts[0])
    array = xp.ascontiguousarray(xp.concatenate([part._array for part in parts], axis))
    sizes = [part.shape[axis] for part in parts]
    return record_joint("cat", array, parts, lambda g: split(g, sizes, axis))


def stack(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    return cat([unsqueeze(tensor, dim) for tensor in inputs], dim)


def _along(x: Tensor, dim: int) -> tuple[tuple[slice, ...], int]:
    """Return the index that skips the dimensions before `dim`, and its size."""
    if checked(x).ndim == 0:
        raise ShapeError("A 0-d tensor cannot be cut along a dimension.")
    axis = axis_of(dim, x.ndim)
    return (slice(None),) * axis, x.shape[axis]


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """View `length` positions along a dimension."""
    before, size = _along(input, dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise ShapeError(f"narrow: start={start} and length={length} do not fit a dimension of size {size}.")
    return getitem(input, (*before, slice(first, first + length)))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """View one position along a dimension, which is dropped."""
    return getitem(input, (*_along(input, dim)[0], index))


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


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of about one size."""
    if chunks < 1:
        raise ShapeError(f"chunk: expected at least one chunk, but got {chunks}.")
    size = _along(x, dim)[1]
    return split(x, -(-size // chunks) if size else [0] * chunks, dim)


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each position along a dimension."""
    return tuple(select(x, dim, index) for index in range(_along(x, dim)[1]))
