"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import dtypes
from ..core.recording import Operand, record
from ..kernels.arrays import Array, namespace
from .boundary import op
from .common import checked, floating, ordered, xp_of
from .complex_numbers import view_as_complex, view_as_real

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "abs", "ceil", "exp", "expm1", "floor", "log", "log1p", "log2", "log10", "nan_to_num", "neg", "negative",
    "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sqrt", "square", "trunc",
]  # fmt: skip


@op
def elementwise(
    name: str, x: Tensor, compute: Callable[[Any, Array], Array], rule: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Record `compute(xp, array)`, whose gradient is `rule(g, x)`. On complex numbers it must be holomorphic."""
    a = Operand(checked(x))
    if x.dtype._is_narrow:
        array = compute(xp_of(x), a.array.astype(np.float32)).astype(a.array.dtype)
        return record(name, array, (a, lambda g: rule(g.float(), a.saved.float())))
    return record(name, compute(xp_of(x), a.array), (a, lambda g: rule(g, a.saved.conj())))


def real_function(
    name: str, x: Tensor, rule: Callable[[Tensor, Tensor], Tensor], compute: Callable[[Any, Array], Array] | None = None
) -> Tensor:
    """`elementwise` for a result that has fractions, by default the array library's function of that name."""
    return elementwise(name, floating(x), compute or (lambda xp, a: getattr(xp, name)(a)), rule)


def _stepwise(name: str, x: Tensor) -> Tensor:
    exact = ordered(x).dtype.is_floating_point or (name == "sign" and x._array.dtype.kind != "b")
    array = getattr(namespace(x._array), name)(x._array) if exact else x._array.copy()
    return record(name, array, (x, lambda g: g.new_zeros(g.shape)))


@op
def neg(x: Tensor) -> Tensor:
    """Change the sign."""
    return record("neg", -x._array, (x, lambda g: -g))


@op
def abs(x: Tensor) -> Tensor:
    """Return the absolute value."""
    if not x.dtype.is_complex:
        return elementwise("abs", x, lambda xp, a: xp.abs(a), lambda g, x: g * sign(x))
    z = Operand(x)
    return record("abs", xp_of(x).abs(z.array), (z, lambda g: g * z.saved / abs(z.saved).masked_fill(z.saved == 0, 1)))


@op
def sign(x: Tensor) -> Tensor:
    """Return -1, 0 or 1."""
    return _stepwise("sign", x)


@op
def floor(x: Tensor) -> Tensor:
    """Round down."""
    return _stepwise("floor", x)


@op
def ceil(x: Tensor) -> Tensor:
    """Round up."""
    return _stepwise("ceil", x)


@op
def round(x: Tensor) -> Tensor:
    """Round to the nearest integer, and halves to the even one."""
    return _stepwise("rint", x)


@op
def trunc(x: Tensor) -> Tensor:
    """Round toward zero."""
    return _stepwise("trunc", x)


@op
def square(x: Tensor) -> Tensor:
    """Multiply each value by itself."""
    return elementwise("square", x, lambda xp, a: a * a, lambda g, x: 2 * g * x)


@op
def sqrt(x: Tensor) -> Tensor:
    """Return the square root."""
    return real_function("sqrt", x, lambda g, x: g / (2 * sqrt(x)))


@op
def rsqrt(x: Tensor) -> Tensor:
    """Return one over the square root."""
    return real_function("rsqrt", x, lambda g, x: -0.5 * g * rsqrt(x) ** 3, lambda xp, a: 1 / xp.sqrt(a))


@op
def reciprocal(x: Tensor) -> Tensor:
    """Return one over each value."""
    return real_function("reciprocal", x, lambda g, x: -g / square(x), lambda xp, a: 1 / a)


@op
def exp(x: Tensor) -> Tensor:
    """Return e to the power of each value."""
    return real_function("exp", x, lambda g, x: g * exp(x))


@op
def expm1(x: Tensor) -> Tensor:
    """Return `exp(x) - 1`, precisely near zero."""
    return real_function("expm1", x, lambda g, x: g * exp(x))


@op
def log(x: Tensor) -> Tensor:
    """Return the natural logarithm."""
    return real_function("log", x, lambda g, x: g / x)


@op
def log1p(x: Tensor) -> Tensor:
    """Return `log(1 + x)`, precisely near zero."""
    return real_function("log1p", x, lambda g, x: g / (1 + x))


@op
def log2(x: Tensor) -> Tensor:
    """Return the logarithm to base 2."""
    return real_function("log2", x, lambda g, x: g / (x * math.log(2)))


@op
def log10(x: Tensor) -> Tensor:
    """Return the logarithm to base 10."""
    return real_function("log10", x, lambda g, x: g / (x * math.log(10)))


@op
def sigmoid(x: Tensor) -> Tensor:
    """Return the logistic function."""
    return real_function("sigmoid", x, lambda g, x: g * sigmoid(x) * sigmoid(-x), lambda xp, a: 1 / (1 + xp.exp(-a)))


@op
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default with zero and the dtype's limits."""
    if input.dtype.is_complex:
        return view_as_complex(nan_to_num(view_as_real(input), nan, posinf, neginf))
    if not input.dtype.is_floating_point:
        return input.clone()
    most = dtypes.finfo(input.dtype).max
    result = input.masked_fill(input == math.inf, most if posinf is None else posinf)
    return result.masked_fill(input == -math.inf, -most if neginf is None else neginf).masked_fill(
        input.isnan(), nan or 0
    )


negative = neg
