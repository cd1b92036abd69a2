"""Activation functions and dropout."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..core.generator import Generator
from .arithmetic import mul, where
from .common import ShapeError, checked, floating
from .inplace import maybe_inplace
from .sampling import rand
from .unary import elementwise, erf, sigmoid, tanh

if TYPE_CHECKING:
    from .._tensor import Tensor


def _relu(x: Tensor) -> Tensor:
    return elementwise("relu", x, lambda xp, a: xp.maximum(a, 0), lambda g, x: where(x <= 0, 0, g))


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """Replace negative values with zero."""
    return maybe_inplace(_relu, inplace)(x)


def _leak(x: Tensor, slope: Tensor | float) -> Tensor:
    return where(x > 0, x, x * slope)


def leaky_relu(x: Tensor, alpha: float = 0.01, inplace: bool = False) -> Tensor:
    """Scale negative values by `alpha`."""
    return maybe_inplace(_leak, inplace)(x, alpha)


def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    """Scale negative values by a learnt slope: one in all, or one for each channel (dimension 1)."""
    if checked(alpha).numel() == 1:
        return _leak(x, alpha.reshape(()))
    if checked(x).ndim < 2 or alpha.shape != x.shape[1:2]:
        raise ShapeError(f"prelu: got {alpha.numel()} slopes for an input of shape {tuple(x.shape)}.")
    return _leak(x, alpha.reshape(-1, *[1] * (x.ndim - 2)))


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Replace negative values with `alpha * (exp(x) - 1)`."""
    return where(x > 0, x, alpha * x.clamp(max=0).expm1())


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Weight each value by the normal probability below it, exactly or with `approximate="tanh"`."""
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    if approximate != "none":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}.")
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def silu(x: Tensor) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return x * sigmoid(x)


def logsigmoid(x: Tensor) -> Tensor:
    """Return `log(sigmoid(x))`, without overflow."""
    return elementwise(
        "logsigmoid",
        floating(x),
        lambda xp, a: xp.minimum(a, 0) - xp.log1p(xp.exp(-xp.abs(a))),
        lambda g, x: g * sigmoid(-x),
    )


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is past the threshold."""
    return where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)


def _shifted(x: Tensor, dim: int | None) -> tuple[Tensor, int]:
    dim = dim if dim is not None else 0 if checked(x).ndim in (0, 1, 3) else 1
    return (x - x.detach().amax(dim, keepdim=True) if checked(x).numel() else x), dim


def softmax(x: Tensor, dim: int | None = None) -> Tensor:
    """Turn scores into probabilities along a dimension."""
    shifted, dim = _shifted(x, dim)
    weights = shifted.exp()
    return weights / weights.sum(dim, keepdim=True)


def log_softmax(x: Tensor, dim: int | None = None) -> Tensor:
    """Return the logarithm of `softmax`, precisely."""
    shifted, dim = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def check_dropout_rate(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A dropout rate must be between 0 and 1, but got {p}.")
    return p


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    generator: Generator | None = None,
    *,
    addend: Tensor | None = None,
) -> Tensor:
    """In training, zero each value with probability `p` and scale the rest up to match. Then add `addend`."""
    result = checked(input)
    if check_dropout_rate(p) > 0 and training:
        kept = (rand(input.shape, device=input.device, generator=generator) >= p).to(input.dtype)
        result = maybe_inplace(mul, inplace)(input, kept / (1 - p) if p < 1 else kept)
    return result if addend is None else result + addend
