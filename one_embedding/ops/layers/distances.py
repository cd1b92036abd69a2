"""Distances and angles between vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..boundary import op
from ..common import Dims, narrowed, operands, widened
from ..shape import broadcast_tensors

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]  # fmt: skip


@op
def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, use_l2_norm_kernel: bool = True
) -> Tensor:
    """Divide by the p-norm along a dimension, or by `eps` if that is larger. `use_l2_norm_kernel` is only a hint."""
    return narrowed(widened(input) / widened(input).norm(p, dim, keepdim=True).clamp(min=eps), input)


@op
def cosine_similarity(x: Tensor, y: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along a dimension."""
    x, y = broadcast_tensors([operand.value for operand in operands(x, y)])
    return (normalize(x, 2, dim, eps) * normalize(y, 2, dim, eps)).sum(dim)


@op
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Return the p-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)
