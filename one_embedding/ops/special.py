"""The error and gamma functions, and their kin."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels.arrays import Array, special
from .boundary import op
from .common import constant, floating, ordered
from .unary import real_function

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["digamma", "erf", "erfc", "erfinv", "lgamma", "logit", "mvlgamma", "polygamma"]  # fmt: skip


_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _special(name: str, x: Tensor, rule: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    return real_function(name, ordered(x), rule, lambda xp, a: getattr(special(a), name)(a).astype(a.dtype))


@op
def erf(x: Tensor) -> Tensor:
    """Return the error function."""
    return _special("erf", x, lambda g, x: g * _ERF_SLOPE * (-x.square()).exp())


@op
def erfc(x: Tensor) -> Tensor:
    """Return `1 - erf(x)`, precisely for large values."""
    return _special("erfc", x, lambda g, x: g * -_ERF_SLOPE * (-x.square()).exp())


@op
def erfinv(x: Tensor) -> Tensor:
    """Return the inverse of the error function."""
    return _special("erfinv", x, lambda g, x: g / _ERF_SLOPE * erfinv(x).square().exp())


@op
def lgamma(x: Tensor) -> Tensor:
    """Return the logarithm of the gamma function's absolute value."""
    return _special("gammaln", x, lambda g, x: g * digamma(x))


@op
def digamma(x: Tensor) -> Tensor:
    """Return the derivative of `lgamma`."""
    return _special("digamma", x, lambda g, x: g * polygamma(1, x))


@op
def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the n-th derivative of `digamma`."""
    if n < 0:
        raise ValueError(f"n must not be negative, but got {n}.")
    if n == 0:
        return digamma(input)

    def compute(xp: Any, a: Array) -> Array:
        return ((-1) ** (n + 1) * float(math.factorial(n)) * special(a).zeta(n + 1.0, a)).astype(a.dtype)

    return real_function("polygamma", ordered(input), lambda g, x: g * polygamma(n + 1, x), compute)


@op
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the gamma function of `p` dimensions."""
    if p < 1:
        raise ValueError(f"p must be at least 1, but got {p}.")
    x = floating(input)
    return lgamma(x[..., None] - constant(np.arange(p) / 2, x)).sum(-1) + p * (p - 1) * math.log(math.pi) / 4


@op
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return `log(x / (1 - x))`, after limiting `x` to [eps, 1 - eps] if `eps` is given."""
    x = floating(input) if eps is None or eps < 0 else floating(input).clamp(eps, 1 - eps)
    return real_function(
        "logit",
        x,
        lambda g, x: (g / (x * (1 - x))).masked_fill((x < 0) | (x > 1), math.nan),
        lambda xp, a: xp.log(a / (1 - a)),
    )
