"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..boundary import op
from ..common import Dims, axes_of, cast_to, float_only, listed, narrowed, one_of, widened
from ..creation import DType
from ..where import where
from .factorisations import svdvals
from .systems import identity_like, inv, slogdet

if TYPE_CHECKING:
    from ..._tensor import Tensor


def root(x: Tensor, degree: float) -> Tensor:
    """A root whose gradient at zero is zero, not infinite."""
    return where(x == 0, 0, where(x == 0, 1, x) ** (1 / degree))


@op
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType = None
) -> Tensor:
    """Return the vector p-norm over `dim`. "fro" and None mean 2, and "nuc" the sum of a matrix's singular values."""
    input = float_only(cast_to(input, dtype or input.dtype), complex_too=True)
    if p == "nuc":
        return matrix_norm(input, p, (0, 1) if dim is None and input.ndim == 2 else axes_of(dim, input.ndim), keepdim)
    sizes, order = widened(input).abs(), 2.0 if p in (None, "fro") else float(p or 0)
    if math.isinf(order):
        result = (sizes.amax if order > 0 else sizes.amin)(dim, keepdim)
    elif order == 0:
        result = sizes.sign().sum(dim, keepdim)
    else:
        result = root((sizes**order if order >= 1 or order < 0 else root(sizes, 1 / order)).sum(dim, keepdim), order)
    return narrowed(result, input)


@op
def vector_norm(self: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: DType = None) -> Tensor:
    """Return the `ord`-norm of the values along `dim`, or of all."""
    return norm(self, float(ord), dim, keepdim, dtype)


@op
def matrix_norm(
    self: Tensor, ord: float | str = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False, dtype: DType = None
) -> Tensor:
    """Return a norm of the matrices in two dimensions: "fro", "nuc", or plus or minus 1, 2 or infinity."""
    x = float_only(cast_to(self, dtype or self.dtype), complex_too=True)
    if len(listed(dim)) != 2 or x.ndim < 2:
        raise ValueError(f"{dim} are not two dimensions of the shape {tuple(x.shape)}.")
    axes = axes_of(dim, x.ndim)
    if one_of("ord", ord, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf) == "fro":
        return norm(x, 2, axes, keepdim)
    matrices = x.movedim(axes, (-2, -1))
    sizes = svdvals(matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if ord in (1, -1) else -1)
    result = sizes.sum(-1) if isinstance(ord, str) else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else result


@op
def any_norm(
    self: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, dtype: DType = None
) -> Tensor:
    """Return `matrix_norm` over two dimensions and `vector_norm` over one. With no `ord`, the 2-norm of the values."""
    if ord is None:
        return norm(self, 2, dim, keepdim, dtype)
    axes = axes_of(dim, self.ndim)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(self, ord, axes, keepdim, dtype)
    return matrix_norm(self, ord, axes, keepdim, dtype)


@op
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Return the condition number in a `matrix_norm`, by default the 2-norm."""
    if p in (None, 2, -2):
        values = svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    singular = slogdet(A.detach()).sign == 0
    invertible = where(singular[..., None, None], identity_like(A), A)
    return (matrix_norm(A, p or 2) * matrix_norm(inv(invertible), p or 2)).masked_fill(singular, math.inf)
