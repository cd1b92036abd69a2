"""Factorisations of batches of matrices, and what is computed from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core import dtypes
from ...core.base import TensorBase, wrap
from ...core.recording import Operand, Results, record_outputs
from ...kernels.arrays import Array
from ..boundary import op
from ..common import Value, check_alike, checked, one_of, xp_of
from ..complex_numbers import adjoint
from ..creation import eye
from ..diagonals import diag_embed
from ..joining import cat
from .systems import identity_like, matrices, solve_matrices

if TYPE_CHECKING:
    from ..._tensor import Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class UnconjugatedSVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _factorised(name: str, A: Tensor, arrays: Iterable[Array], rule: Callable[..., Tensor]) -> list[Tensor]:
    """Record factors whose gradient is `rule(*factors, *their gradients)`."""

    def backward(gradients: list[Tensor | None], results: Results) -> list[Tensor]:
        factors = [results[position] for position in range(len(gradients))]
        return [
            rule(*factors, *(x.new_zeros(x.shape) if g is None else g for x, g in zip(factors, gradients, strict=True)))
        ]

    return record_outputs(name, [wrap(xp_of(A).ascontiguousarray(array)) for array in arrays], [A], backward)


def _over_adjoint(x: Tensor, A: Tensor) -> Tensor:
    """Return `x @ inv(adjoint(A))`."""
    return adjoint(solve_matrices(A, adjoint(x)))


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Divide element (i, j) by `values[j] - values[i]`. Where those are equal, a zero stays zero."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return x / gaps.masked_fill((identity_like(gaps) == 1) | ((gaps == 0) & (x == 0)), 1)


def _skew(x: Tensor) -> Tensor:
    return x - adjoint(x)


@op
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangle L with `L @ L.mH == input`, or with `upper` its adjoint."""
    A = matrices(input, square=True)
    lower = xp_of(A).linalg.cholesky((adjoint(A) if upper else A)._array)
    if wrap(lower).isnan().any():  # where NumPy raises, CuPy gives NaN
        raise ValueError("Matrix is not positive definite")

    def rule(L: Tensor, g: Tensor) -> Tensor:
        half = (adjoint(L) @ g).tril()
        return _over_adjoint(solve_matrices(adjoint(L), (half + adjoint(half.tril(-1))) / 2), adjoint(L))

    (factor,) = _factorised("cholesky", A, [lower], rule)
    return adjoint(factor).contiguous() if upper else factor


@op
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Return orthonormal Q and upper-triangular R with `Q @ R == A`. `mode` may be "complete", or "r" for R alone."""
    (rows, columns), complete = matrices(A).shape[-2:], one_of("mode", mode, "reduced", "complete", "r") == "complete"

    def rule(Q: Tensor, R: Tensor, to_Q: Tensor, to_R: Tensor) -> Tensor:
        if complete and rows > columns:
            raise RuntimeError("qr: the complete factors of a tall matrix have no gradient. Use mode='reduced'.")
        mixed = to_R @ adjoint(R) - adjoint(Q) @ to_Q
        if rows >= columns:
            mirrored = mixed.triu() + adjoint(mixed.triu()) - mixed.real * identity_like(mixed)
            return _over_adjoint(Q @ mirrored + to_Q, R)
        lower = _skew(-mixed).tril() * (1 - identity_like(mixed) / 2)
        square = _over_adjoint(Q @ lower, R[..., :rows])
        return cat([square, R.new_zeros(R[..., rows:].shape)], -1) + Q @ to_R

    Q, R = _factorised("qr", A, xp_of(A).linalg.qr(A._array, "complete" if complete else "reduced"), rule)
    return QR(A.new_zeros(0) if mode == "r" else Q, R)


@op
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """Return the rising eigenvalues and the eigenvectors of Hermitian matrices, read from the "L" or "U" triangle."""

    def rule(values: Tensor, V: Tensor, to_values: Tensor, to_V: Tensor) -> Tensor:
        return V @ (_over_gaps(_skew(adjoint(V) @ to_V) / 2, values) + diag_embed(to_values)) @ adjoint(V)

    arrays = xp_of(A).linalg.eigh(matrices(A, square=True)._array, one_of("UPLO", UPLO.upper(), "L", "U"))
    return Eigen(*_factorised("eigh", A, arrays, rule))


@op
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def _svd_gradient(U: Tensor, S: Tensor, Vh: Tensor, to_U: Tensor, to_S: Tensor, to_Vh: Tensor) -> Tensor:
    rank = S.shape[-1]
    U, to_U, Vh, to_Vh = U[..., :rank], to_U[..., :rank], Vh[..., :rank, :], to_Vh[..., :rank, :]
    left, right, nonzero = _skew(adjoint(U) @ to_U), _skew(Vh @ adjoint(to_Vh)), S.masked_fill(S == 0, 1)
    core = _over_gaps(left * S.unsqueeze(-2) + S.unsqueeze(-1) * right, S * S)
    result = U @ (core + diag_embed(to_S + left.diagonal(0, -2, -1) / (2 * nonzero))) @ Vh
    if U.shape[-2] > rank:
        result = result + (to_U - U @ (adjoint(U) @ to_U)) / nonzero.unsqueeze(-2) @ Vh
    if Vh.shape[-1] > rank:
        result = result + U / nonzero.unsqueeze(-2) @ (to_Vh - to_Vh @ adjoint(Vh) @ Vh)
    return result


@op
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """Return U, the falling singular values S, and Vh, with `U @ diag(S) @ Vh == A`."""
    return SVD(*_factorised("svd", A, xp_of(A).linalg.svd(matrices(A)._array, full_matrices), _svd_gradient))


@op
def svdvals(A: Tensor) -> Tensor:
    """Return the singular values, largest first."""
    return svd(A, full_matrices=False).S


def _significant(A: Tensor, values: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Say which singular values are above both tolerances."""
    if rtol is None:
        rtol = (0 if atol is None else atol) <= 0
        rtol = rtol * dtypes.finfo(A.dtype).eps * max(A.shape[-2:])
    atol, rtol = (checked(x)[..., None] if isinstance(x, TensorBase) else x or 0 for x in (atol, rtol))
    return (values > atol) & (values > rtol * values[..., :1])


def _from_lower_triangle(A: Tensor, hermitian: bool) -> Tensor:
    return matrices(A, square=True).tril() + adjoint(A.tril(-1)) if hermitian else A


@op
def matrix_rank(
    A: Tensor,
    tol: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    """Count the singular values above `atol`, also called `tol`, and above `rtol` times the largest."""
    if tol is not None:
        atol, rtol = tol, 0
    return _significant(A, svdvals(_from_lower_triangle(A.detach(), hermitian)), atol, rtol).sum(-1)


@op
def pinv(
    A: Tensor,
    rcond: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    """Return the pseudo-inverse. Singular values up to `atol`, or `rtol` (`rcond`) times the largest, count as zero."""
    a, (U, S, Vh) = Operand(A), svd(_from_lower_triangle(A.detach(), hermitian), full_matrices=False)
    inverted = S.reciprocal().masked_fill(~_significant(A, S, atol, rtol if rcond is None else rcond), 0)

    def rule(P: Tensor, g: Tensor) -> Tensor:
        x, Ph, gh = a.saved, adjoint(P), adjoint(g)
        tall, wide = gh @ P @ Ph, Ph @ P @ gh
        return -Ph @ g @ Ph + tall - x @ (P @ tall) + wide - wide @ P @ x

    return _factorised("pinv", A, [(adjoint(Vh) * inverted.unsqueeze(-2) @ adjoint(U))._array], rule)[0]


@op
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with its older default."""
    return pinv(input, rcond)


@op
def older_qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`: reduced, or complete if not `some`."""
    return qr(input, "reduced" if some else "complete")


@op
def older_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> UnconjugatedSVD:
    """`linalg.svd`, but with V in the place of Vh. Without `compute_uv`, U and V are square and zero."""
    U, S, Vh = svd(input, not (some and compute_uv))
    U, V = (x.contiguous() if compute_uv else x.new_zeros(x.shape) for x in (U, adjoint(Vh)))
    return UnconjugatedSVD(U, S, V)


@op
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply `other` by the product of Householder reflections in LAPACK's packed form, or by its adjoint."""
    check_alike(matrices(input), tau, matrices(other))
    if not left:
        return adjoint(ormqr(input, tau, adjoint(other), True, not transpose)).contiguous()
    if (
        input.shape[-2] != other.shape[-2]
        or tau.shape[:-1] != input.shape[:-2]
        or tau.shape[-1] > min(input.shape[-2:])
    ):
        raise ValueError(f"the shapes {tuple(input.shape)}, {tuple(tau.shape)} and {tuple(other.shape)} do not fit.")
    vectors = input.tril(-1) + eye(*input.shape[-2:], dtype=input.dtype, device=input.device)
    result, factors = other.clone(), tau.conj() if transpose else tau
    for k in range(tau.shape[-1])[:: 1 if transpose else -1]:
        vector = vectors[..., k : k + 1]
        result = result - factors[..., k, None, None] * vector @ (adjoint(vector) @ result)
    return result
