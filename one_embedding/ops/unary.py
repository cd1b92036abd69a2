"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.recording import Operand, record
from ..kernels.arrays import Array, namespace, special
from .common import checked, floating, op

if TYPE_CHECKING:
    from .._tensor import Tensor


@op
def elementwise(
    name: str, x: Tensor, compute: Callable[[Any, Array], Array], rule: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Record `compute(xp, array)`, whose gradient is `rule(g, x)`."""
    a = Operand(checked(x))
    return record(name, compute(namespace(a.array), a.array), (a, lambda g: rule(g, a.saved)))


def _stepwise(name: str, x: Tensor) -> Tensor:
    exact = checked(x).dtype.is_floating_point or (name == "sign" and x._array.dtype.kind != "b")
    array = getattr(namespace(x._array), name)(x._array) if exact else x._array.copy()
    return record(name, array, (x, lambda g: g.new_zeros(g.shape)))


def neg(x: Tensor) -> Tensor:
    """Change the sign."""
    return record("neg", -checked(x)._array, (x, lambda g: -g))


def abs(x: Tensor) -> Tensor:
    """Return the absolute value."""
    return elementwise("abs", x, lambda xp, a: xp.abs(a), lambda g, x: g * sign(x))


def sign(x: Tensor) -> Tensor:
    """Return -1, 0 or 1."""
    return _stepwise("sign", x)


def floor(x: Tensor) -> Tensor:
    """Round down."""
    return _stepwise("floor", x)


def ceil(x: Tensor) -> Tensor:
    """Round up."""
    return _stepwise("ceil", x)


def round(x: Tensor) -> Tensor:
    """Round to the nearest integer, and halves to the even one."""
    return _stepwise("rint", x)


def square(x: Tensor) -> Tensor:
    """Multiply each value by itself."""
    return elementwise("square", x, lambda xp, a: a * a, lambda g, x: 2 * g * x)


def sqrt(x: Tensor) -> Tensor:
    """Return the square root."""
    return elementwise("sqrt", floating(x), lambda xp, a: xp.sqrt(a), lambda g, x: g / (2 * sqrt(x)))


def rsqrt(x: Tensor) -> Tensor:
    """Return one over the square root."""
    return elementwise("rsqrt", floating(x), lambda xp, a: 1 / xp.sqrt(a), lambda g, x: -0.5 * g * rsqrt(x) ** 3)


def reciprocal(x: Tensor) -> Tensor:
    """Return one over each value."""
    return elementwise("reciprocal", floating(x), lambda xp, a: 1 / a, lambda g, x: -g / square(x))


def exp(x: Tensor) -> Tensor:
    """Return e to the power of each value."""
    return elementwise("exp", floating(x), lambda xp, a: xp.exp(a), lambda g, x: g * exp(x))


def expm1(x: Tensor) -> Tensor:
    """Return `exp(x) - 1`, precisely near zero."""
    return elementwise("expm1", floating(x), lambda xp, a: xp.expm1(a), lambda g, x: g * exp(x))


def log(x: Tensor) -> Tensor:
    """Return the natural logarithm."""
    return elementwise("log", floating(x), lambda xp, a: xp.log(a), lambda g, x: g / x)


def log1p(x: Tensor) -> Tensor:
    """Return `log(1 + x)`, precisely near zero."""
    return elementwise("log1p", floating(x), lambda xp, a: xp.log1p(a), lambda g, x: g / (1 + x))


def sin(x: Tensor) -> Tensor:
    """Return the sine."""
    return elementwise("sin", floating(x), lambda xp, a: xp.sin(a), lambda g, x: g * cos(x))


def cos(x: Tensor) -> Tensor:
    """Return the cosine."""
    return elementwise("cos", floating(x), lambda xp, a: xp.cos(a), lambda g, x: -g * sin(x))


def tanh(x: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return elementwise("tanh", floating(x), lambda xp, a: xp.tanh(a), lambda g, x: g * (1 - square(tanh(x))))


def sigmoid(x: Tensor) -> Tensor:
    """Return the logistic function."""
    return elementwise(
        "sigmoid", floating(x), lambda xp, a: 1 / (1 + xp.exp(-a)), lambda g, x: g * sigmoid(x) * sigmoid(-x)
    )


def erf(x: Tensor) -> Tensor:
    """Return the error function."""
    return elementwise(
        "erf",
        floating(x),
        lambda xp, a: special(a).erf(a).astype(a.dtype),
        lambda g, x: g * (2 / math.sqrt(math.pi)) * exp(-square(x)),
    )
