"""Spreads, quantiles and histograms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.base import TensorBase
from .boundary import op
from .common import (
    Value,
    axes_of,
    check_alike,
    check_ndim,
    checked,
    float_only,
    integers_only,
    narrowed,
    one_of,
    widened,
)
from .gathering import place_at
from .linalg.norms import root
from .reduction import to_last

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["bincount", "histc", "nanquantile", "quantile", "std", "std_mean", "var", "var_mean"]  # fmt: skip


@op
def var(
    x: Tensor,
    dim: Any = None,
    unbiased: bool | None = True,
    keepdim: bool | None = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the variance, with Bessel's correction unless `unbiased=False` or another `correction` is given."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    wide = widened(float_only(x, complex_too=True))
    deviations = wide - wide.mean(dim, keepdim=True)
    squares = (deviations * deviations.conj()).real.sum(dim, bool(keepdim))
    lost = (unbiased is None or bool(unbiased)) if correction is None else correction
    return narrowed(squares / max(math.prod(x.shape[axis] for axis in axes_of(dim, x.ndim)) - lost, 0), x)


@op
def std(
    x: Tensor,
    dim: Any = None,
    unbiased: bool | None = True,
    keepdim: bool | None = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the square root of `var`."""
    return narrowed(root(var(widened(x), dim, unbiased, keepdim, correction=correction), 2), x)


@op
def var_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `var` and `mean`."""
    mean = input.mean(None if isinstance(dim, bool) else dim, keepdim)
    return var(input, dim, unbiased, keepdim, correction=correction), mean


@op
def std_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `std` and `mean`."""
    variance, mean = var_mean(input, dim, unbiased, keepdim, correction=correction)
    return root(variance, 2), mean


def _quantile(input: Tensor, q: Value, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool) -> Tensor:
    one_of("interpolation", interpolation, "linear", "lower", "higher", "midpoint", "nearest")
    fractions = checked(q) if isinstance(q, TensorBase) else input.new_full((), q)
    check_alike(float_only(input), fractions)
    if not input.numel() or fractions.ndim > 1 or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError("expected some values, and for q a number or a vector between 0 and 1.")
    rows, kept = to_last(input, dim)
    rows, size = rows.sort().values, rows.shape[-1]
    numbers = (~rows.isnan()).sum(-1, keepdim=True)
    ranks = fractions.reshape(-1) * (numbers - 1).clamp(min=0)
    ranks = ranks if skips_nan else ranks.masked_fill(numbers < size, size - 1)  # NaN is sorted last
    rounded = {"higher": ranks.ceil, "nearest": ranks.round}.get(interpolation, ranks.floor)().detach()
    result = rows.gather(-1, rounded.long())
    if interpolation in ("linear", "midpoint"):
        result = result.lerp(
            rows.gather(-1, ranks.ceil().long()), ranks - rounded if interpolation == "linear" else 0.5
        )
    return result.movedim(-1, 0).reshape(*fractions.shape, *(kept if keepdim else rows.shape[:-1]))


@op
def quantile(
    input: Tensor, q: Value, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """Return the value below which a fraction `q` lies. A vector of fractions adds a first dimension."""
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=False)


@op
def nanquantile(
    input: Tensor, q: Value, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=True)


@op
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count how often each integer from 0 occurs in a vector, or add up its weights."""
    check_ndim(integers_only("the input", input), 1)
    if minlength < 0 or (input < 0).any() or (weights is not None and len(input) and weights.shape != input.shape):
        raise ValueError("the values and minlength must not be negative, and weights must have the input's shape.")
    size = max(minlength, int(input.max()) + 1 if len(input) else 0)
    if not len(input):
        return input.new_zeros(size, dtype=dtypes.int64)
    terms = input.new_ones(len(input), dtype=dtypes.int64) if weights is None else weights.detach()
    if weights is not None and weights.dtype is not dtypes.float32:
        terms = terms.double()
    return place_at(terms, input.long()._array, (size,))


@op
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the values in equal bins from `min` to `max`, or over their own range if those are equal."""
    x = widened(float_only(input).detach()).reshape(-1)
    if min == max and len(x):
        min, max = x.min().item(), x.max().item()
    if min == max:
        min, max = min - 1, max + 1
    if bins < 1 or not (min < max and math.isfinite(max - min)):
        raise ValueError(f"cannot make {bins} bins from {min} to {max}.")
    inside = x.masked_select((x >= min) & (x <= max))
    return bincount(((inside - min) * bins / (max - min)).long().clamp(max=bins - 1), None, bins).to(input.dtype)
