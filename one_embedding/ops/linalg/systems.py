"""Linear systems, inverses and determinants, for batches of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.base import wrap
from ...core.recording import Operand, Results, record_outputs
from ...kernels.arrays import to_host
from ..boundary import DTypeError, ShapeError, op
from ..common import check_alike, constant, float_only, floating, widened, xp_of
from ..complex_numbers import adjoint
from ..creation import eye
from ..gathering import positions_in

if TYPE_CHECKING:
    from ..._tensor import Tensor


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Solution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def matrices(A: Tensor, square: bool = False) -> Tensor:
    if float_only(A, complex_too=True).dtype._is_narrow:
        raise DTypeError(f"{A.dtype} is too coarse for this. Call .float() first.")
    if A.ndim < 2 or (square and A.shape[-1] != A.shape[-2]):
        raise ShapeError(f"expected {'square ' if square else ''}matrices, but got the shape {tuple(A.shape)}.")
    return A


def identity_like(A: Tensor) -> Tensor:
    return eye(A.shape[-1], dtype=A.dtype, device=A.device)


def solve_matrices(A: Tensor, B: Tensor) -> Tensor:
    check_alike(matrices(A, square=True), matrices(B))
    if A.shape[-1] != B.shape[-2]:
        raise ShapeError(f"a system of shape {tuple(A.shape)} does not fit a right side of shape {tuple(B.shape)}.")
    batch, a = np.broadcast_shapes(A.shape[:-2], B.shape[:-2]), Operand(A)
    left, right = (x.detach().expand((*batch, *x.shape[-2:])).contiguous()._array for x in (A, B))
    solution = wrap(xp_of(A).ascontiguousarray(xp_of(A).linalg.solve(left, right)))
    if A.is_cuda and not solution.isfinite().all() and A.isfinite().all() and B.isfinite().all():
        raise ShapeError("Singular matrix")  # NumPy's message. CuPy makes no such check

    def backward(gradients: list[Tensor], results: Results) -> list[Tensor]:
        to_right = solve_matrices(adjoint(a.saved), gradients[0])
        return [-to_right @ adjoint(results[0]), to_right]

    return record_outputs("solve", [solution], [A, B], backward)[0]


@op
def solve(A: Tensor, B: Tensor) -> Tensor:
    """Return X such that `A @ X == B`, for matrices or vectors B."""
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return solve_matrices(A, B[..., None]).squeeze(-1)
    return solve_matrices(A, B)


@op
def inv(A: Tensor) -> Tensor:
    """Return the inverse."""
    return solve_matrices(matrices(A, square=True), identity_like(A))


@op
def slogdet(A: Tensor) -> SignAndLog:
    """Return the determinant's sign, and the logarithm of its absolute value."""
    a = Operand(matrices(A, square=True))

    def backward(gradients: list[Tensor | None], results: Results) -> list[Tensor]:
        of_sign, of_log = gradients
        weight = results[1].new_zeros(()) if of_log is None else of_log
        if of_sign is not None and A.dtype.is_complex:
            weight = weight + 1j * (of_sign * results[0].conj()).imag
        return [weight[..., None, None] * adjoint(inv(a.saved))]

    return SignAndLog(*record_outputs("slogdet", list(map(wrap, xp_of(A).linalg.slogdet(a.array))), [A], backward))


@op
def det(A: Tensor) -> Tensor:
    """Return the determinant. Its gradient needs an invertible matrix."""
    sign, logarithm = slogdet(A)
    return sign * logarithm.exp()


@op
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Raise square matrices to an integer power, which may be negative."""
    matrices(widened(floating(input)), square=True)
    square, result = inv(input) if n < 0 else input, identity_like(input).expand(input.shape).clone()
    for bit in range(abs(n).bit_length()):
        square = square @ square if bit else square
        result = result @ square if abs(n) >> bit & 1 else result
    return result


@op
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse of `A` as a matrix whose rows are its first `ind` dimensions."""
    if ind < 1:
        raise ValueError(f"ind must be positive, but got {ind}.")
    return inv(A.reshape(A.shape[:ind].numel(), A.shape[ind:].numel())).reshape(A.shape[ind:] + A.shape[:ind])


@op
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Return X such that `tensordot(A, X, X.ndim) == B`, after moving `dims` of `A` to its end."""
    A = A.movedim(dims, range(-len(dims), 0)) if dims else A
    shape = A.shape[B.ndim :]
    return solve(A.reshape(B.numel(), shape.numel()), B.reshape(-1)).reshape(shape)


@op
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Solution:
    """Solve with one triangle of `A`, whose diagonal `unitriangular` takes as ones. It returns a copy of `A` too."""
    triangle = matrices(A, square=True).triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    triangle = triangle + identity_like(A) if unitriangular else triangle
    solution = solve_matrices(triangle.transpose(-1, -2) if transpose else triangle, b)
    return Solution(solution, A.expand(solution.shape[:-2] + A.shape[-2:]).clone())


@op
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve for the right side `input`, given the Cholesky factor `input2` of the system."""
    factor = matrices(adjoint(input2) if upper else input2, square=True)
    factor = factor - factor.detach().triu(1)  # as in PyTorch, the unused triangle gets a gradient too
    return solve_matrices(factor @ adjoint(factor), input)


@op
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return a matrix's inverse, given its Cholesky factor."""
    return cholesky_solve(identity_like(matrices(input)), input, upper)


@op
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Solve for the right side `b`, given a packed LU factorisation and LAPACK's pivots, which count from 1."""
    if LU_pivots.shape != matrices(LU_data, square=True).shape[:-1]:
        raise ValueError(
            f"pivots of shape {tuple(LU_pivots.shape)} do not fit factors of shape {tuple(LU_data.shape)}."
        )
    size = LU_data.shape[-1]
    swaps = to_host(positions_in(LU_pivots - 1, size)).reshape(LU_data.shape[:-2].numel(), size)
    order, each = np.tile(np.arange(size), (len(swaps), 1)), np.arange(len(swaps))
    for row, other in enumerate(swaps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row].copy()
    permuted = constant(np.eye(size)[order].reshape(LU_data.shape), b) @ b
    return solve_matrices(LU_data.triu(), solve_matrices(LU_data.tril(-1) + identity_like(LU_data), permuted))
