"""Circular and hyperbolic functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core.recording import record
from .boundary import op
from .common import operands, xp_of
from .unary import real_function

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "asin", "asinh", "atan", "atan2",
    "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh",
]  # fmt: skip


@op
def sin(x: Tensor) -> Tensor:
    """Return the sine."""
    return real_function("sin", x, lambda g, x: g * cos(x))


@op
def cos(x: Tensor) -> Tensor:
    """Return the cosine."""
    return real_function("cos", x, lambda g, x: -g * sin(x))


@op
def tan(x: Tensor) -> Tensor:
    """Return the tangent."""
    return real_function("tan", x, lambda g, x: g * (1 + tan(x).square()))


@op
def asin(x: Tensor) -> Tensor:
    """Return the inverse sine."""
    return real_function("arcsin", x, lambda g, x: g * (1 - x * x).rsqrt())


@op
def acos(x: Tensor) -> Tensor:
    """Return the inverse cosine."""
    return real_function("arccos", x, lambda g, x: -g * (1 - x * x).rsqrt())


@op
def atan(x: Tensor) -> Tensor:
    """Return the inverse tangent."""
    return real_function("arctan", x, lambda g, x: g / (1 + x * x))


@op
def sinh(x: Tensor) -> Tensor:
    """Return the hyperbolic sine."""
    return real_function("sinh", x, lambda g, x: g * cosh(x))


@op
def cosh(x: Tensor) -> Tensor:
    """Return the hyperbolic cosine."""
    return real_function("cosh", x, lambda g, x: g * sinh(x))


@op
def tanh(x: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return real_function("tanh", x, lambda g, x: g * (1 - tanh(x).square()))


@op
def asinh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine."""
    return real_function("arcsinh", x, lambda g, x: g * (x * x + 1).rsqrt())


@op
def acosh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic cosine."""
    return real_function("arccosh", x, lambda g, x: g * (x + 1).rsqrt() * (x - 1).rsqrt())


@op
def atanh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic tangent."""
    return real_function("arctanh", x, lambda g, x: g / (1 - x * x))


@op
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point `(other, input)`."""
    y, x = operands(input, other, as_float=True)

    def scaled(g: Tensor) -> Tensor:
        squared = x.saved.square() + y.saved.square()
        return g / squared.masked_fill(squared == 0, 1)

    rules = (y, lambda g: scaled(g) * x.saved), (x, lambda g: -scaled(g) * y.saved)
    return record("atan2", xp_of(x).arctan2(y.array, x.array), *rules)


arcsin = asin
arccos = acos
arctan = atan
arcsinh = asinh
arccosh = acosh
arctanh = atanh
