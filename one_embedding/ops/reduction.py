"""Operators that combine values along dimensions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.recording import Operand, record
from ..kernels.arrays import Array
from .boundary import IndexOutOfRange, ShapeError, op
from .common import (
    Dims,
    axes_of,
    axis_of,
    cast_to,
    checked,
    float_only,
    floating,
    narrowed,
    operands,
    ordered,
    sizes_of,
    widened,
)
from .creation import DType
from .gathering import flat_places, pick
from .joining import cat, stack
from .shape import broadcast_tensors
from .where import maximum, minimum, where

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "logaddexp", "logsumexp", "max", "mean", "min", "nansum", "prod",
    "sum",
]  # fmt: skip


class ValuesAndIndices(NamedTuple):
    """Values, and where along a dimension they were found."""

    values: Tensor
    indices: Tensor


def _kept(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(dim, x.ndim))


def accumulated(x: Tensor, dtype: DType, combine: Callable[[Tensor], Tensor]) -> Tensor:
    """Combine values in a type in which they neither wrap round nor stall. Integers give int64 by default."""
    x = cast_to(x, dtype or x.dtype)
    result = combine(widened(x) if x.dtype._has_fractions else cast_to(x, dtypes.int64))
    return narrowed(result, x) if dtype is None else cast_to(result, dtype)


@op
def sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """Add values up. Integers and booleans give int64."""
    shape, axes = x.shape, axes_of(dim, x.ndim)

    def add_up(wide: Tensor) -> Tensor:
        array = wide._array.sum(axes, keepdims=bool(keepdim))
        return record("sum", array, (wide, lambda g: g.reshape(_kept(shape, axes)).expand(shape)))

    return accumulated(x, dtype, add_up)


@op
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """Add up the values that are not NaN."""
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@op
def sum_to_size(x: Tensor, *size: Any) -> Tensor:
    """Undo a broadcast, by adding up what it would have repeated."""
    shape = sizes_of(size)
    padded = (1,) * (x.ndim - len(shape)) + shape
    if len(padded) != x.ndim or builtins.any(want not in (1, have) for want, have in zip(padded, x.shape, strict=True)):
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {tuple(x.shape)}.")
    axes = [axis for axis, want in enumerate(padded) if want != x.shape[axis]]
    return (sum(x, axes, keepdim=True) if axes else x).reshape(shape)


@op
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """Return the average."""
    x = float_only(cast_to(x, dtype or x.dtype), complex_too=True)
    return accumulated(x, dtype, lambda wide: sum(wide, dim, keepdim) / _count(x, dim))


def to_last(x: Tensor, dim: Dims) -> tuple[Tensor, tuple[int, ...]]:
    """Return `x` with the chosen dimensions merged into a last one, and the shape of a result that keeps them."""
    axes = axes_of(dim, x.ndim)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return x.permute([*others, *axes]).reshape(*(x.shape[a] for a in others), _count(x, dim)), _kept(x.shape, axes)


@op
def prod(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """Multiply values together. As in OneFlow, integers keep their dtype."""

    def multiply(wide: Tensor) -> Tensor:
        factors, kept = to_last(wide, dim)
        factors = cat([factors, factors.new_ones(*factors.shape[:-1], 1)], -1)
        while (size := factors.shape[-1]) > 1:  # by halves, with no division, so that gradients are right at zeros
            half = size // 2
            factors = cat([factors[..., :half] * factors[..., half : 2 * half], factors[..., 2 * half :]], -1)
        return factors.reshape(kept if keepdim else factors.shape[:-1])

    return accumulated(x, dtype or (None if x.dtype is dtypes.bool else x.dtype), multiply)


@op
def logsumexp(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))`, without overflow."""
    x = widened(floating(input))
    top = amax(x.detach(), dim, keepdim=True) if x.numel() else sum(x.detach(), dim, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    result = sum((x - top).exp(), dim, keepdim).log()
    return narrowed(result + top.reshape(result.shape), input)


def picked(x: Tensor, dim: int, keepdim: bool, positions: Array) -> ValuesAndIndices:
    """Read `x` at positions along a dimension, which `keepdim=False` drops."""
    values, indices = pick(x, flat_places(x, axis_of(dim, x.ndim), positions)), wrap(positions.copy())
    return ValuesAndIndices(values, indices) if keepdim else ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


def _check_some(x: Tensor, dim: Dims) -> None:
    if not _count(x, dim):
        raise IndexOutOfRange(f"there are no values to choose from in the shape {tuple(x.shape)}.")


def _bound(name: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    a, axes = Operand(ordered(x)), axes_of(dim, x.ndim)
    _check_some(x, dim)
    kept = getattr(a.array, name)(axes, keepdims=True)

    def shared_among_ties(g: Tensor) -> Tensor:
        winners = (a.saved == wrap(kept)) | a.saved.isnan()
        return where(winners, g.reshape(kept.shape) / sum(winners, axes, keepdim=True), 0)

    return record(name, (kept if keepdim else kept.squeeze(axes)).copy(), (a, shared_among_ties))


@op
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the largest values. Ties share the gradient."""
    return _bound("max", input, dim, keepdim)


@op
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the smallest values. Ties share the gradient."""
    return _bound("min", input, dim, keepdim)


def _place(name: str, x: Tensor, dim: int | None, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    axis = None if dim is None else axis_of(dim, checked(x).ndim)
    _check_some(x, dim)
    array = getattr(ordered(x)._array, name)(axis if x.ndim else None, keepdims=bool(keepdim))
    return cast_to(wrap(array), dtype or dtypes.int64)


@op
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the position of the first largest value."""
    return _place("argmax", x, dim, keepdim, dtype)


@op
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the position of the first smallest value."""
    return _place("argmin", x, dim, keepdim, dtype)


@op
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the largest value; with `dim`, the values and indices along it; with a tensor, `maximum`."""
    if other is not None or isinstance(dim, TensorBase):
        return maximum(input, checked(dim if other is None else other))
    return amax(input) if dim is None else picked(input, dim, keepdim, argmax(input, dim, keepdim=True)._array)


@op
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the smallest value; with `dim`, the values and indices along it; with a tensor, `minimum`."""
    if other is not None or isinstance(dim, TensorBase):
        return minimum(input, checked(dim if other is None else other))
    return amin(input) if dim is None else picked(input, dim, keepdim, argmin(input, dim, keepdim=True)._array)


@op
def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Say whether no value is zero."""
    return wrap(checked(x)._array.all(axes_of(dim, x.ndim), keepdims=keepdim))


@op
def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Say whether some value is not zero."""
    return wrap(checked(x)._array.any(axes_of(dim, x.ndim), keepdims=keepdim))


@op
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `log(exp(input) + exp(other))`, without overflow."""
    return logsumexp(stack(broadcast_tensors(*(x.value for x in operands(input, other, as_float=True)))), 0)
