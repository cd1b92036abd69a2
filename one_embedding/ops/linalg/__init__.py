"""Norms, factorisations and linear systems. The names here are those that stand outside `linalg`."""

from .factorisations import cholesky, ormqr, pinverse
from .factorisations import older_qr as qr
from .factorisations import older_svd as svd
from .norms import norm
from .systems import cholesky_inverse, cholesky_solve, lu_solve, matrix_power, triangular_solve

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "lu_solve", "matrix_power", "norm", "ormqr", "pinverse", "qr",
    "svd", "triangular_solve",
]  # fmt: skip
