"""Making tensors from data and from shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices, dtypes
from ..core.base import TensorBase, wrap
from ..core.devices import DeviceLike
from ..core.dtypes import convert_oneflow_dtype_to_numpy_dtype as numpy_type
from ..kernels.arrays import Array, cupy
from .common import checked, op, sizes_of
from .conversion import to

if TYPE_CHECKING:
    from .._tensor import Tensor

DType = dtypes.dtype | None
_DLPACK_CUDA = 2


def leaf(array: Array, device: DeviceLike | None, requires_grad: bool) -> Tensor:
    dtypes.from_numpy_dtype(array.dtype)
    result = wrap(devices.move(array, device))
    result.requires_grad = requires_grad
    return result


def _library(device: DeviceLike | None) -> Any:
    place = devices.device(device or "cpu")
    return np if place.type == "cpu" else cupy(place.index)


def tensor(
    data: Any,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Copy numbers, nested lists, an array or a tensor into a new tensor. Python floats become float32."""
    if pin_memory:
        return tensor(data, dtype=dtype, device=device).pin_memory().requires_grad_(requires_grad)
    if isinstance(data, TensorBase):
        return leaf(to(data.detach(), device=device, dtype=dtype).clone()._array, None, requires_grad)
    array = np.array(data, dtype=None if dtype is None else numpy_type(dtype), order="C")
    if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
        first = data
        while isinstance(first, list | tuple) and first:
            first = first[0]
        if isinstance(first, int) and not any(isinstance(value, float) for value in np.array(data, object).flat):
            np.array(data, np.int64)  # raises for integers past int64, which NumPy has just rounded to floats
        if not isinstance(first, np.ndarray | TensorBase):
            array = array.astype(np.float32)
    return leaf(array, device, requires_grad)


def from_numpy(obj: np.ndarray) -> Tensor:
    """Return a tensor that shares an array's memory."""
    if not isinstance(obj, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(obj).__name__}.")
    return leaf(obj.view(np.ndarray), None, False)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Return a tensor that shares the memory of another library's array, on the CPU or a GPU."""
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise TypeError(f"from_dlpack: expected an array with __dlpack__, but got {type(ext_tensor).__name__}.")
    kind, index = ext_tensor.__dlpack_device__()
    return leaf((cupy(index) if kind == _DLPACK_CUDA else np).from_dlpack(ext_tensor), None, False)


def as_tensor(data: Any, dtype: DType = None, device: DeviceLike | None = None) -> Tensor:
    """Return `data` as a tensor, sharing its memory and history where possible."""
    if isinstance(data, np.ndarray | TensorBase):
        return to(from_numpy(data) if isinstance(data, np.ndarray) else checked(data), device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


@op
def full(
    size: Sequence[int],
    fill_value: Any,
    dtype: DType = None,
    device: DeviceLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor filled with one value."""
    value = fill_value.item() if hasattr(fill_value, "item") else fill_value
    array = _library(device).full(sizes_of([size]), value, numpy_type(dtype or dtypes.scalar_type(value)))
    return leaf(array, device, requires_grad)


@op
def zeros(*size: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Return a tensor of zeros."""
    return leaf(_library(device).zeros(sizes_of(size), numpy_type(dtype or dtypes.float32)), device, requires_grad)


def ones(*size: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Return a tensor of ones."""
    return full(sizes_of(size), 1.0, dtype, device, requires_grad=requires_grad)


def empty(*size: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Return a tensor whose values are not to be relied on."""
    return zeros(*size, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    input: Tensor,
    fill_value: float,
    dtype: DType = None,
    device: DeviceLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor filled with one value, with another's shape, dtype and device."""
    return full(
        checked(input).shape, fill_value, dtype or input.dtype, device or input.device, requires_grad=requires_grad
    )


def zeros_like(
    input: Tensor, dtype: DType = None, device: DeviceLike | None = None, *, requires_grad: bool = False
) -> Tensor:
    """Return zeros with another tensor's shape, dtype and device."""
    return full_like(input, 0, dtype, device, requires_grad=requires_grad)


def ones_like(
    input: Tensor, dtype: DType = None, device: DeviceLike | None = None, *, requires_grad: bool = False
) -> Tensor:
    """Return ones with another tensor's shape, dtype and device."""
    return full_like(input, 1, dtype, device, requires_grad=requires_grad)


@op
def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    dtype: DType = None,
    device: DeviceLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return the numbers from `start` up to `end`, or from 0 up to a lone argument."""
    if end is None:
        start, end = 0, start
    if step == 0:
        raise ValueError("the step must not be zero.")
    array = _library(device).arange(start, end, step)
    dtype = dtype or (dtypes.float32 if array.dtype.kind == "f" else dtypes.int64)
    return leaf(array.astype(numpy_type(dtype), copy=False), device, requires_grad)


@op
def linspace(
    start: float,
    end: float,
    steps: int,
    dtype: DType = None,
    device: DeviceLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Return `steps` evenly spaced numbers, both ends included."""
    array = _library(device).linspace(start, end, steps)
    return leaf(array.astype(numpy_type(dtype or dtypes.float32)), device, requires_grad)


@op
def eye(
    n: int, m: int | None = None, *, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return a matrix with ones on its diagonal."""
    return leaf(_library(device).eye(n, m, dtype=numpy_type(dtype or dtypes.float32)), device, requires_grad)
