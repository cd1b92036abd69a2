"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.generator import Generator
from ..arithmetic import mul
from ..boundary import op
from ..inplace import maybe_inplace
from ..sampling import rand
from .activation import SELU_ALPHA, SELU_SCALE

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["alpha_dropout", "dropout", "feature_alpha_dropout"]  # fmt: skip


def check_dropout_rate(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A dropout rate must be between 0 and 1, but got {p}.")
    return p


@op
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
    result = input
    if check_dropout_rate(p) > 0 and training:
        kept = (rand(input.shape, device=input.device, generator=generator) >= p).to(input.dtype)
        result = maybe_inplace(mul, inplace)(input, kept / (1 - p) if p < 1 else kept)
    return result if addend is None else result + addend


def _alpha_dropout(input: Tensor, p: float, training: bool, mask_shape: Sequence[int]) -> Tensor:
    if check_dropout_rate(p) == 0 or not training:
        return input
    lowest = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * lowest**2)) ** -0.5 if p < 1 else 0
    return (input.masked_fill(rand(mask_shape, device=input.device) < p, lowest) - p * lowest) * scale


@op
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`: dropped values take its lower limit, and the result keeps a mean of 0 and a variance of 1."""
    return maybe_inplace(_alpha_dropout, inplace)(input, p, training, input.shape)


@op
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return maybe_inplace(_alpha_dropout, inplace)(input, p, training, input.shape[:2] + (1,) * (input.ndim - 2))
