"""Matrix products of CuPy's arrays. Sums are float32, or float64 for factors of that type."""

import importlib
import math

import numpy as np

from ..arrays import Array, cupy
from ..capture import on_every_replay
from .cublas import TYPE_CODES, Matrices, gemm
from .memory import empty

_ROW_MULTIPLE = 8  # of 16-bit numbers. Tensor cores are fastest on rows that begin at multiples of 16 bytes


def rounded(matrix: Array, type_name: str | None) -> Array:
    """Return a factor in the 16-bit type of this name, or with none as it is."""
    if type_name is None:
        return matrix
    if type_name == "bfloat16":
        importlib.import_module("ml_dtypes")  # it teaches NumPy the name
    rows, width = matrix.shape
    narrow = empty((rows, -(-width // _ROW_MULTIPLE) * _ROW_MULTIPLE), type_name)[:, :width]
    narrow[...] = matrix
    return narrow


def _transposes(array: Array) -> Matrices:
    """Describe the transpose of each matrix, which is what cuBLAS finds in memory that is laid out by rows."""
    *_, rows, columns = array.shape
    *between, down, across = (stride // array.itemsize for stride in array.strides)
    step = between[0] if between else 0
    if step >= 0 and (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrices(array, False, down if rows > 1 else columns, step)
    if step >= 0 and (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrices(array, True, across if columns > 1 else rows, step)
    return _transposes(array.copy())


def multiply(a: Array, b: Array, out: Array) -> Array:
    """Set and return `out = a @ b`, for matrices or one dimension of them. `out` is contiguous, and none is empty.

    16-bit factors may have a float32 result.
    """
    (rows, terms), columns, count = a.shape[-2:], b.shape[-1], len(out) if out.ndim == 3 else 1
    gemm(columns, rows, terms, _transposes(b), _transposes(a), _transposes(out), count)  # out.T = b.T @ a.T
    return out


def _in_line(array: Array, batch: tuple[int, ...]) -> Array:
    """Give a factor one batch dimension, or none if all products share it."""
    matrix = array.shape[-2:]
    if math.prod(array.shape[:-2]) == 1:
        return array.reshape(matrix)
    return cupy().broadcast_to(array, batch + matrix).reshape(-1, *matrix)


def product(a: Array, b: Array) -> Array:
    """Return `a @ b` for matrices or broadcast batches of them."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape, dtype = (*batch, a.shape[-2], b.shape[-1]), np.promote_types(a.dtype, b.dtype)
    if not (a.size and b.size):
        return cupy().zeros(shape, dtype)
    out = empty(shape, dtype)
    if a.dtype == b.dtype and dtype.name in TYPE_CODES:
        multiply(_in_line(a, batch), _in_line(b, batch), out.reshape(-1, *shape[-2:]))
    else:
        on_every_replay(lambda: cupy().matmul(a, b, out=out))
    return out
