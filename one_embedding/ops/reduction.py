"""Operators that combine values along dimensions."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.recording import Operand, record
from .arithmetic import maximum, minimum, where
from .common import Dims, ShapeError, axes_of, axis_of, cast_to, checked, op, sizes_of, xp_of
from .indexing import gather

if TYPE_CHECKING:
    from .._tensor import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _kept(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(dim, x.ndim))


def _widened(x: Tensor) -> Tensor:
    """Return `x` in a type in which its sums neither wrap round nor stall."""
    if checked(x).dtype is dtypes.float16:
        return cast_to(x, dtypes.float32)
    return x if x.dtype.is_floating_point else cast_to(x, dtypes.int64)


def _narrowed(result: Tensor, x: Tensor) -> Tensor:
    return cast_to(result, x.dtype) if x.dtype.is_floating_point else result


def _float_only(name: str, x: Tensor) -> Tensor:
    if not checked(x).dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point tensor, but got {x.dtype}. Call .float() first.")
    return _widened(x)


@op
def sum(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Add values up. Integers and booleans give int64."""
    wide, shape, axes = _widened(x), x.shape, axes_of(dim, x.ndim)
    array = wide._array.sum(axes, keepdims=keepdim)
    return _narrowed(record("sum", array, (wide, lambda g: g.reshape(_kept(shape, axes)).expand(shape))), x)


def sum_to_size(x: Tensor, *size: Any) -> Tensor:
    """Undo a broadcast, by adding up what it would have repeated."""
    shape = sizes_of(size)
    padded = (1,) * (x.ndim - len(shape)) + shape
    if len(padded) != x.ndim or builtins.any(want not in (1, have) for want, have in zip(padded, x.shape, strict=True)):
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {tuple(x.shape)}.")
    axes = [axis for axis, want in enumerate(padded) if want != x.shape[axis]]
    return (sum(x, axes, keepdim=True) if axes else x).reshape(shape)


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the average."""
    return _narrowed(sum(_float_only("mean", x), dim, keepdim) / _count(x, dim), x)


def var(x: Tensor, dim: Dims = None, unbiased: bool | None = True, keepdim: bool = False) -> Tensor:
    """Return the variance, with Bessel's correction unless `unbiased=False`."""
    wide = _float_only("var", x)
    squares = sum((wide - mean(wide, dim, keepdim=True)).square(), dim, bool(keepdim))
    return _narrowed(squares / builtins.max(_count(x, dim) - (unbiased is None or bool(unbiased)), 0), x)


def _root(x: Tensor, degree: float) -> Tensor:
    """A root whose gradient at zero is zero, not infinite."""
    return where(x == 0, 0, where(x == 0, 1, x) ** (1 / degree))


def std(x: Tensor, dim: Dims = None, unbiased: bool | None = True, keepdim: bool = False) -> Tensor:
    """Return the standard deviation, with Bessel's correction unless `unbiased=False`."""
    return _narrowed(_root(var(_float_only("std", x), dim, unbiased, keepdim), 2), x)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return the vector p-norm over `dim`. "fro" and None mean 2."""
    input = input if dtype is None else cast_to(input, dtype)
    sizes, order = _float_only("norm", input).abs(), 2.0 if p in (None, "fro") else float(p or 0)
    if math.isinf(order):
        result = (amax if order > 0 else amin)(sizes, dim, keepdim)
    elif order == 0:
        result = sum(sizes.sign(), dim, keepdim)
    else:
        result = _root(sum(sizes**order, dim, keepdim), order)
    return _narrowed(result, input)


def _bound(name: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    a, axes = Operand(checked(x)), axes_of(dim, x.ndim)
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
    array = getattr(checked(x)._array, name)(axis if x.ndim else None, keepdims=bool(keepdim))
    return cast_to(wrap(array), dtype or dtypes.int64)


@op
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the position of the first largest value."""
    return _place("argmax", x, dim, keepdim, dtype)


@op
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the position of the first smallest value."""
    return _place("argmin", x, dim, keepdim, dtype)


def _picked(x: Tensor, dim: int, keepdim: bool, indices: Tensor) -> ValuesAndIndices:
    values = gather(x, dim, indices)
    return ValuesAndIndices(values, indices) if keepdim else ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the largest value; with `dim`, the values and indices along it; with a tensor, `maximum`."""
    if other is not None or isinstance(dim, TensorBase):
        return maximum(input, checked(dim if other is None else other))
    return amax(input) if dim is None else _picked(input, dim, keepdim, argmax(input, dim, keepdim=True))


def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the smallest value; with `dim`, the values and indices along it; with a tensor, `minimum`."""
    if other is not None or isinstance(dim, TensorBase):
        return minimum(input, checked(dim if other is None else other))
    return amin(input) if dim is None else _picked(input, dim, keepdim, argmin(input, dim, keepdim=True))


def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Say whether no value is zero."""
    return wrap(checked(x)._array.all(axes_of(dim, x.ndim), keepdims=keepdim))


def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Say whether some value is not zero."""
    return wrap(checked(x)._array.any(axes_of(dim, x.ndim), keepdims=keepdim))


def _running_sum(x: Tensor, axis: int, backwards: bool) -> Tensor:
    xp, array = xp_of(x), x._array.reshape(x.shape or (1,))
    array = xp.flip(xp.flip(array, axis).cumsum(axis), axis).copy() if backwards else array.cumsum(axis)
    return record("cumsum", array.reshape(x.shape), (x, lambda g: _running_sum(g, axis, not backwards)))


@op
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the running sums along a dimension."""
    x = input if dtype is None else cast_to(input, dtype)
    result = _running_sum(_widened(x), axis_of(dim, x.ndim), backwards=False)
    return _narrowed(result, x) if dtype is None else cast_to(result, dtype)
