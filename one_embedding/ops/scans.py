"""Running results and differences along a dimension."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..core import dtypes
from ..core.base import wrap
from ..core.recording import record
from .boundary import op
from .common import axis_of, check_ndim, counting, float_only, ordered, xp_of
from .creation import DType
from .joining import cat, stack
from .reduction import ValuesAndIndices, accumulated, picked
from .where import maximum, minimum

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp", "trapz", "vander"]  # fmt: skip


def _running_sum(x: Tensor, axis: int, backwards: bool) -> Tensor:
    xp, array = xp_of(x), x._array.reshape(x.shape or (1,))
    array = xp.flip(xp.flip(array, axis).cumsum(axis), axis).copy() if backwards else array.cumsum(axis)
    return record("cumsum", array.reshape(x.shape), (x, lambda g: _running_sum(g, axis, not backwards)))


@op
def cumsum(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    """Return the running sums along a dimension."""
    return accumulated(input, dtype, lambda x: _running_sum(x, axis_of(dim, x.ndim), backwards=False))


def _scan(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Fold `combine(earlier, later)` along a dimension, in rounds that each double the reach."""
    axis, reach, result = axis_of(dim, x.ndim), 1, x.clone()
    while x.ndim and (rest := x.shape[axis] - reach) > 0:
        joined = combine(result.narrow(axis, 0, rest), result.narrow(axis, reach, rest))
        result, reach = cat([result.narrow(axis, 0, reach), joined], axis), 2 * reach
    return result


@op
def cumprod(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    """Return the running products along a dimension."""
    return accumulated(input, dtype, lambda x: _scan(x, dim, operator.mul))


def _add_exponentials(a: Tensor, b: Tensor) -> Tensor:
    nothing = (a == -math.inf) & (b == -math.inf)  # whose gradient would be NaN
    return stack([a, b]).masked_fill(nothing, 0).logsumexp(0).masked_fill(nothing, -math.inf)


@op
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return `log(cumsum(exp(input)))`, without overflow."""
    return accumulated(float_only(input), None, lambda x: _scan(x, dim, _add_exponentials))


def _running_best(input: Tensor, dim: int, best: Callable[[Tensor, Tensor], Tensor]) -> ValuesAndIndices:
    x, axis = ordered(input).detach(), axis_of(dim, input.ndim)
    positions = wrap(counting(x.shape[axis], x, x.ndim - 1 - axis)) if x.ndim else x.new_zeros((), dtype=dtypes.int64)
    records = positions * ((x == _scan(x, dim, best)) | x.isnan())
    return picked(input, dim, True, _scan(records, dim, maximum)._array)


@op
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """Return the running maxima along a dimension, and where each was last reached."""
    return _running_best(input, dim, maximum)


@op
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """Return the running minima along a dimension, and where each was last reached."""
    return _running_best(input, dim, minimum)


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    before = (slice(None),) * axis_of(dim, x.ndim)
    if not x.ndim:
        raise ValueError("expected at least one dimension.")
    return x[(*before, slice(None, -1))], x[(*before, slice(1, None))]


@op
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Subtract each value from the next along a dimension, `n` times over."""
    if n < 0:
        raise ValueError(f"n must not be negative, but got {n}.")
    x = cat([part for part in (prepend, input, append) if part is not None], dim) if n else input.clone()
    for _ in range(n):
        earlier, later = _neighbours(x, dim)
        x = later != earlier if x.dtype is dtypes.bool else later - earlier
    return x


@op
def trapz(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """Integrate along a dimension by the trapezoid rule, with the values at the points `x` or `dx` apart."""
    (earlier, later), axis = _neighbours(y, dim), axis_of(dim, y.ndim) - y.ndim
    if x is None:
        return ((earlier + later) * dx).sum(axis) / 2
    if x.ndim == 1 and len(x) != y.size(dim):
        raise ValueError(f"{len(x)} points do not fit dimension {dim} of the shape {tuple(y.shape)}.")
    x = x.reshape(len(x), *[1] * (-1 - axis)) if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)]
    return ((earlier + later) * diff(x, dim=axis)).sum(axis) / 2


@op
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the matrix of a vector's first `N` powers, from the highest unless `increasing`."""
    check_ndim(x, 1)
    columns = len(x) if N is None else N
    if columns < 0:
        raise ValueError(f"N must not be negative, but got {N}.")
    powers = cumprod(cat([x.new_ones(len(x), 1), x[:, None].expand(-1, columns)], 1), 1)[:, :columns]
    return powers.contiguous() if increasing else powers.flip(1)
