"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..core.recording import record, record_view
from .boundary import ShapeError, op
from .common import axes_of, axis_of, check_ndim, checked, xp_of
from .strides import strided

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["diag", "diag_embed", "diagflat", "diagonal", "tril", "triu"]  # fmt: skip


def _triangle(name: str, x: Tensor, diagonal: int) -> Tensor:
    if checked(x).ndim < 2:
        raise ShapeError(f"{name}: expected at least 2 dimensions, but got {x.ndim}.")
    array = getattr(xp_of(x), name)(x._array, diagonal).astype(x._array.dtype, copy=False)  # CuPy widens bfloat16
    return record(name, array, (x, lambda g: _triangle(name, g, diagonal)))


@op
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal."""
    return _triangle("tril", x, diagonal)


@op
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal."""
    return _triangle("triu", x, diagonal)


@op
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """View a diagonal of two dimensions, which give way to a new last one."""
    axes = axis_of(dim1, x.ndim), axis_of(dim2, x.ndim)
    if axes[0] == axes[1]:
        raise ValueError(f"dim1={dim1} and dim2={dim2} are the same dimension.")
    shape, corner = x.shape, x.movedim(axes, (-2, -1))._array[..., max(-offset, 0) :, max(offset, 0) :]
    array = strided(
        corner, (*corner.shape[:-2], min(corner.shape[-2:])), (*corner.strides[:-2], sum(corner.strides[-2:]))
    )

    def redo(other: Tensor) -> Tensor:
        return diagonal(other, offset, *axes)

    return record_view("diagonal", x, array, redo, lambda g: _on_diagonal(g, shape, redo))


def _on_diagonal(values: Tensor, shape: Sequence[int], cut: Callable[[Tensor], Tensor]) -> Tensor:
    result = values.new_zeros(shape)
    cut(result)._array[...] = values._array
    return record("diag_embed", result._array, (values, cut))


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Lay the last dimension along a diagonal of square matrices, which take the places `dim1` and `dim2`."""
    shape = list(input.shape[:-1])
    for axis in sorted(axes_of((dim1, dim2), input.ndim + 1)):
        shape.insert(axis, input.shape[-1] + abs(offset))
    return _on_diagonal(input, shape, lambda matrices: diagonal(matrices, offset, dim1, dim2))


@op
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """Lay a vector along a diagonal of a matrix, or copy that diagonal out of a matrix."""
    check_ndim(x, 1, 2)
    return diag_embed(x, diagonal) if x.ndim == 1 else x.diagonal(diagonal).clone()


@op
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Lay all values along a diagonal of a matrix."""
    return diag_embed(input.reshape(-1), offset)
