"""Linear algebra, on batches of matrices."""

from .._tensor import Tensor
from ..ops.common import checked
from ..ops.linalg.factorisations import cholesky, eigh, eigvalsh, matrix_rank, pinv, qr, svd, svdvals
from ..ops.linalg.norms import any_norm as norm
from ..ops.linalg.norms import cond, matrix_norm, vector_norm
from ..ops.linalg.systems import det, inv, matrix_power, slogdet, solve, tensorinv, tensorsolve

__all__ = [
    "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "matrix_norm", "matrix_power",
    "matrix_rank", "norm", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensorinv", "tensorsolve",
    "vector_norm",
]  # fmt: skip


def diagonal(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """View a diagonal, by default of the last two dimensions."""
    return checked(input).diagonal(offset, dim1, dim2)


def cross(input: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    """Return the cross products along a dimension of size 3, by default the last."""
    return checked(input).cross(other, dim)
