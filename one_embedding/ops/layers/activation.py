"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..boundary import ShapeError, op
from ..common import cast_to, checked, floating, one_of, widened, with_zero_curvature
from ..inplace import in_place, maybe_inplace
from ..sampling import rand_like
from ..special import erf
from ..trigonometry import tanh
from ..unary import elementwise, sigmoid
from ..where import masked_fill, where

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = [
    "celu", "elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "logsigmoid",
    "mish", "prelu", "quick_gelu", "relu", "relu6", "rrelu", "selu", "silu", "softplus", "softshrink", "softsign",
    "threshold",
]  # fmt: skip
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _rounded_once(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """For a function of several steps, each of which would round a 16-bit tensor again."""
    return cast_to(function(widened(x)), x.dtype) if x.dtype._is_narrow else function(x)


def _relu(x: Tensor) -> Tensor:
    return elementwise("relu", x, lambda xp, a: xp.maximum(a, 0), lambda g, x: where(x <= 0, 0, g))


@op
def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """Replace negative values with zero."""
    return maybe_inplace(_relu, inplace)(x)


def _leak(x: Tensor, slope: Tensor | float) -> Tensor:
    return where(x > 0, x, x * slope)


@op
def leaky_relu(x: Tensor, alpha: float = 0.01, inplace: bool = False) -> Tensor:
    """Scale negative values by `alpha`."""
    return maybe_inplace(_leak, inplace)(x, alpha)


@op
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    """Scale negative values by a learnt slope: one in all, or one for each channel (dimension 1)."""
    if checked(alpha).numel() == 1:
        return _leak(x, alpha.reshape(()))
    if checked(x).ndim < 2 or alpha.shape != x.shape[1:2]:
        raise ShapeError(f"got {alpha.numel()} slopes for an input of shape {tuple(x.shape)}.")
    return _leak(x, alpha.reshape(-1, *[1] * (x.ndim - 2)))


@op
def elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Replace negative values with `alpha * (exp(x) - 1)`."""
    if inplace:
        return in_place(elu)(x, alpha)
    return _rounded_once(lambda x: where(x > 0, x, alpha * x.clamp(max=0).expm1()), x)


@op
def celu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Replace negative values with `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ValueError("alpha must not be zero.")
    if inplace:
        return in_place(celu)(x, alpha)
    return _rounded_once(lambda x: where(x > 0, x, alpha * (x.clamp(max=0) / alpha).expm1()), x)


@op
def selu(x: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return in_place(selu)(x) if inplace else _rounded_once(lambda x: SELU_SCALE * elu(x, SELU_ALPHA), x)


@op
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Scale negative values by slopes drawn from [lower, upper) in training, and otherwise by their mean."""
    if lower > upper:
        raise ValueError(f"expected lower <= upper, but got {lower} and {upper}.")
    slope = rand_like(input) * (upper - lower) + lower if training else (lower + upper) / 2
    return maybe_inplace(_leak, inplace)(input, slope)


@op
def threshold(x: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace the values that are not above the threshold."""
    return maybe_inplace(masked_fill, inplace)(x, x <= threshold, value)


@op
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit values to a range. At its ends the gradient is zero."""
    if min_val > max_val:
        raise ValueError(f"expected min_val <= max_val, but got {min_val} and {max_val}.")
    if inplace:
        return in_place(hardtanh)(x, min_val, max_val)
    return x.masked_fill(x <= min_val, min_val).masked_fill(x >= max_val, max_val)


@op
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Limit values to the range from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


@op
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `relu6(x + 3) / 6`."""
    if inplace:
        return in_place(hardsigmoid)(input)
    return _rounded_once(lambda x: relu6(x + 3) / 6, with_zero_curvature(input))


@op
def hardswish(x: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * hardsigmoid(x)`."""
    return in_place(hardswish)(x) if inplace else _rounded_once(lambda x: x * hardsigmoid(x), x)


@op
def hardshrink(x: Tensor, lambd: float = 0.5, inplace: bool = False) -> Tensor:
    """Zero the values within `lambd` of zero."""
    return maybe_inplace(masked_fill, inplace)(x, x.abs() <= lambd, 0)


@op
def softshrink(x: Tensor, alpha: float = 0.5, inplace: bool = False) -> Tensor:
    """Move values toward zero by `alpha`, and no further than zero."""
    if alpha < 0:
        raise ValueError(f"alpha must not be negative, but got {alpha}.")
    return in_place(softshrink)(x, alpha) if inplace else (x - alpha * x.sign()).masked_fill(x.abs() <= alpha, 0)


@op
def softsign(x: Tensor, inplace: bool = False) -> Tensor:
    """Return `x / (1 + |x|)`."""
    return in_place(softsign)(x) if inplace else _rounded_once(lambda x: x / (1 + x.abs()), x)


@op
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Weight each value by the normal probability below it, exactly or with `approximate="tanh"`."""
    if one_of("approximate", approximate, "none", "tanh") == "tanh":
        return _rounded_once(lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))), x)
    return _rounded_once(lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))), x)


@op
def quick_gelu(x: Tensor) -> Tensor:
    """Return `x * sigmoid(1.702 * x)`, which is near `gelu`."""
    return _rounded_once(lambda x: x * sigmoid(1.702 * x), x)


@op
def silu(x: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return in_place(silu)(x) if inplace else _rounded_once(lambda x: x * sigmoid(x), x)


@op
def mish(x: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * tanh(softplus(x))`."""
    return in_place(mish)(x) if inplace else _rounded_once(lambda x: x * softplus(x).tanh(), x)


@op
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Gate the first half of a dimension by the sigmoid of the second."""
    if not input.ndim or input.size(dim) % 2:
        raise ValueError(f"dimension {dim} of the shape {tuple(input.shape)} cannot be halved.")
    half = input.size(dim) // 2
    return _rounded_once(lambda x: x.narrow(dim, 0, half) * x.narrow(dim, half, half).sigmoid(), input)


@op
def logsigmoid(x: Tensor) -> Tensor:
    """Return `log(sigmoid(x))`, without overflow."""
    if x.dtype._is_narrow:
        return _rounded_once(logsigmoid, x)
    return elementwise(
        "logsigmoid",
        floating(x),
        lambda xp, a: xp.minimum(a, 0) - xp.log1p(xp.exp(-xp.abs(a))),
        lambda g, x: g * sigmoid(-x),
    )


@op
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is past the threshold."""
    return _rounded_once(lambda x: where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta), x)
