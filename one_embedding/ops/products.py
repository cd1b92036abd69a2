"""Matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.precision import mixed_precision
from ..core.recording import Operand, record
from ..kernels.arrays import multiply_matrices
from .boundary import ShapeError, op
from .common import (
    cast_to,
    check_alike,
    check_ndim,
    checked,
    float_only,
    for_products,
    one_of,
    operand_type,
    tensors_or_list,
    widened,
)
from .complex_numbers import adjoint
from .linalg.norms import root

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "chain_matmul", "cross", "dot", "matmul", "mm", "mv",
    "outer",
]  # fmt: skip


@op
def matmul(
    input: Tensor, other: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0
) -> Tensor:
    """Multiply matrices, vectors or broadcast batches of matrices, and scale the result by `alpha`."""
    input, other = for_products(input, other)
    if input.dtype._is_narrow and not input.is_cuda:  # the CPU's BLAS has no such types
        with mixed_precision(None):
            return cast_to(matmul(widened(input), widened(other), transpose_a, transpose_b, alpha), input.dtype)
    if input.ndim == 0 or other.ndim == 0:
        raise ValueError("both arguments need at least one dimension. Use mul() for scalars.")
    left, right = input.transpose(-1, -2) if transpose_a else input, other.transpose(-1, -2) if transpose_b else other
    a, b = Operand(left[None] if left.ndim == 1 else left), Operand(right[:, None] if right.ndim == 1 else right)
    if a.array.shape[-1] != b.array.shape[-2]:
        raise ValueError(f"cannot multiply the shapes {tuple(left.shape)} and {tuple(right.shape)}.")
    if a.array.ndim > 2 and b.array.ndim == 2:  # one large product, and no batch of gradients for `b` to sum
        result = matmul(a.value.flatten(0, -2), b.value).reshape(*a.array.shape[:-1], b.array.shape[1])
    elif b.array.ndim == 2 and operand_type(a.value) and a.array.size and b.array.size:
        from .layers.linear import linear  # which is built on this

        result = linear(a.value, b.value.t())
    else:
        rules = (a, lambda g: matmul(g, adjoint(b.saved))), (b, lambda g: matmul(adjoint(a.saved), g))
        result = record("matmul", multiply_matrices(a.array, b.array), *rules)
    result = result.squeeze(-2) if left.ndim == 1 else result
    result = result.squeeze(-1) if right.ndim == 1 else result
    return result if alpha == 1 else result * alpha


def _check_ndim(name: str, ndim: int, a: Tensor, b: Tensor) -> None:
    if (checked(a).ndim, checked(b).ndim) != (ndim, ndim) or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"{name}: expected matching {ndim}-d tensors, but got {tuple(a.shape)} and {tuple(b.shape)}.")


@op
def dot(input: Tensor, other: Tensor) -> Tensor:
    """Return the inner product of two vectors."""
    _check_ndim("dot", 1, input, other)
    return matmul(input, other)


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices."""
    _check_ndim("mm", 2, input, mat2)
    return matmul(input, mat2)


@op
def bmm(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0) -> Tensor:
    """Multiply two equally long batches of matrices."""
    _check_ndim("bmm", 3, a, b)
    return matmul(a, b, transpose_a, transpose_b, alpha)


@op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Multiply a matrix by a vector."""
    check_ndim(input, 2)
    check_ndim(vec, 1)
    return matmul(input, vec)


@op
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the matrix of all products of two vectors' values."""
    _check_ndim("outer", 1, input, vec2)
    return input[:, None] * vec2


def _added(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """Return `beta * input + alpha * product`. A `beta` of zero leaves out even NaN."""
    if not product.dtype._has_fractions:
        alpha, beta = int(alpha), int(beta)
    term = cast_to(input, product.dtype).expand(product.shape)
    term = term * beta if beta else term.masked_fill(term.new_ones((), dtype=dtypes.bool), 0)
    return cast_to(term + product * alpha, product.dtype)


@op
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, alpha: float = 1, beta: float = 1) -> Tensor:
    """Return `beta * input + alpha * (mat1 @ mat2)`."""
    return _added(input, mm(mat1, mat2), beta, alpha)


@op
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * (mat @ vec)`."""
    return _added(input, mv(mat, vec), beta, alpha)


@op
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`."""
    product = outer(vec1, vec2)
    return _added(input, cast_to(product, dtypes.promote_types(input.dtype, product.dtype)), beta, alpha)


@op
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2)`."""
    return _added(input, bmm(batch1, batch2), beta, alpha)


@op
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    products = bmm(batch1, batch2)
    return _added(input, products.sum(0, dtype=products.dtype), beta, alpha)


@op
def chain_matmul(*matrices: Any) -> Tensor:
    """Multiply matrices, always taking next the pair that removes the largest dimension."""
    factors = tensors_or_list(matrices)
    if not factors or any(factor.ndim != 2 for factor in factors):
        raise ValueError(f"expected matrices, but got the shapes {[tuple(factor.shape) for factor in factors]}.")
    while len(factors) > 1:
        at = max(range(len(factors) - 1), key=lambda place: factors[place].shape[1])
        factors[at : at + 2] = [mm(factors[at], factors[at + 1])]
    return factors[0].clone()


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross products along a dimension of size 3: by default the first."""
    check_alike(input, other)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else 0
    if input.ndim != other.ndim or (input.size(dim), other.size(dim)) != (3, 3):
        raise ValueError(f"dimension {dim} of {tuple(input.shape)} and {tuple(other.shape)} must have size 3.")
    return input.roll(-1, dim) * other.roll(1, dim) - input.roll(1, dim) * other.roll(-1, dim)


@op
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Return the p-norm distances between all rows of two batches of matrices.

    For p = 2 a matrix product is faster but less precise. By default it is used past 25 rows.
    """
    modes = "donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist"
    eagerness = modes.index(one_of("compute_mode", compute_mode, *modes))
    check_alike(float_only(x1), x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or p < 0:
        raise ValueError(f"cannot compare the rows of {tuple(x1.shape)} and {tuple(x2.shape)} with p={p}.")
    if p == 2 and eagerness + (max(x1.shape[-2], x2.shape[-2]) > 25) > 1:
        lengths = x1.square().sum(-1, keepdim=True) + x2.square().sum(-1).unsqueeze(-2)
        return root((lengths - 2 * x1 @ x2.transpose(-1, -2)).clamp(min=0), 2)
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
