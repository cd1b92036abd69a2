"""What operators share: argument checks, casts and type promotion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.recording import Operand, record
from ..kernels.arrays import namespace

if TYPE_CHECKING:
    from .._tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Value: TypeAlias = "Tensor | float"
Dims: TypeAlias = int | Sequence[int] | None


class ShapeError(RuntimeError, ValueError):
    """Shapes or arguments do not fit an operator. OneFlow raises the first of these, and NumPy the second."""


def op(function: F) -> F:
    """Give an operator IEEE results without NumPy's warnings, and errors that carry its name."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except ValueError as error:
            if isinstance(error, ShapeError | IndexError):
                raise
            raise ShapeError(f"{function.__name__}: {error}") from None

    return cast(F, call)


def checked(value: Any) -> Tensor:
    if not isinstance(value, TensorBase):
        raise TypeError(f"Expected a tensor, but got {type(value).__name__}. Convert it with one_embedding.tensor().")
    return cast("Tensor", value)


def xp_of(*values: Any) -> Any:
    """Return the array library of the first tensor among tensors, operands and numbers."""
    tensors = (value.value if isinstance(value, Operand) else value for value in values)
    return namespace(next(value for value in tensors if isinstance(value, TensorBase))._array)


@op
def cast_to(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    target = dtypes.convert_oneflow_dtype_to_numpy_dtype(dtype)
    return x if checked(x).dtype is dtype else record("cast", x._array.astype(target), (x, lambda g: g))


def floating(x: Tensor) -> Tensor:
    return x if checked(x).dtype.is_floating_point else cast_to(x, dtypes.float32)


def same_device(*tensors: Any) -> None:
    first = checked(tensors[0]).device
    for other in tensors[1:]:
        if checked(other).device is not first and other.device != first:
            raise RuntimeError(f"Expected tensors on one device, but got {first} and {other.device}. Use .to().")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return wrap(value)
    return value if isinstance(value, int | float) else checked(value)


def operands(*values: Any, as_float: bool = False) -> list[Operand]:
    """Bring tensors and numbers to one dtype. Numbers stay Python numbers, which both array libraries treat as weak."""
    plain = [_plain(value) for value in values]
    tensors: list[Any] = [value for value in plain if isinstance(value, TensorBase)]
    same_device(*tensors or plain)
    dtype = tensors[0].dtype
    if len(tensors) < len(plain) or any(tensor.dtype is not dtype for tensor in tensors):
        dtype = dtypes.result_type(
            [tensor.dtype for tensor in tensors if tensor.ndim],
            [tensor.dtype for tensor in tensors if not tensor.ndim],
            [dtypes.scalar_type(value) for value in plain if not isinstance(value, TensorBase)],
        )
    if as_float and not dtype.is_floating_point:
        dtype = dtypes.float32
    return [Operand(value if isinstance(value, int | float) else cast_to(value, dtype)) for value in plain]


def axis_of(dim: int, ndim: int) -> int:
    """Return a dimension's non-negative number. A 0-d tensor counts as having one dimension."""
    size = max(ndim, 1)
    if not -size <= operator.index(dim) < size:
        raise IndexError(f"Dimension out of range: expected {-size} to {size - 1}, but got {dim}.")
    return operator.index(dim) % size


def axes_of(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Return the dimensions to reduce: all of them for None or an empty list."""
    listed = dims if isinstance(dims, Sequence) else [] if dims is None else [dims]
    axes = tuple(axis_of(dim, ndim) for dim in listed) or tuple(range(ndim))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"A dimension appears twice in {dims}.")
    return axes if ndim else ()


def sizes_of(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Read `f(2, 3)` and `f((2, 3))` alike."""
    return tuple(map(operator.index, sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes))
