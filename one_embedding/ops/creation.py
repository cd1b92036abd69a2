"""Making tensors from data and from shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices, dtypes
from ..core.base import TensorBase, wrap
from ..core.devices import DeviceLike
from ..core.dtypes import convert_oneflow_dtype_to_numpy_dtype as numpy_type
from ..core.placements import Placement, Sbp, checked_sbp
from ..kernels.arrays import Array, cupy
from .boundary import op
from .common import Ints, Value, cast_to, checked, listed, shape_of
from .conversion import to

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "from_dlpack", "from_numpy", "full", "full_like",
    "hann_window", "linspace", "logspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


DType = dtypes.dtype | None
_DLPACK_CUDA = 2


def _device(device: DeviceLike | None, placement: Placement) -> devices.device:
    if device is not None and placement is not None:
        raise ValueError("give a device or a placement, not both.")
    return devices.device(device or getattr(placement, "type", "cpu"))


def _library(device: DeviceLike | None, placement: Placement) -> Any:
    place = _device(device, placement)
    return np if place.type == "cpu" else cupy(place.index)


def leaf(
    array: Array,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Wrap an array as a tensor with no history, on a device or a placement's. The outermost operator spreads it."""
    dtypes.from_numpy_dtype(array.dtype)
    spread = None if placement is None and sbp is None else checked_sbp(placement, sbp, array.ndim)
    result = wrap(devices.move(array, _device(device, placement) if spread else device))
    result.requires_grad = requires_grad
    return result


def like(input: Tensor, dtype: DType, device: DeviceLike | None, placement: Placement) -> tuple[Any, Any, Placement]:
    """Return the dtype, device and placement of a tensor that takes from `input` whatever is not given."""
    return dtype or input.dtype, input.device if device is None and placement is None else device, placement


@op
def tensor(
    data: Any,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Copy numbers, nested lists, an array or a tensor into a new tensor. Python floats get the default dtype."""
    if isinstance(data, TensorBase):
        array = cast_to(data.detach(), dtype or data.dtype)._array.copy(order="C")
    else:
        array = np.array(data, dtype=None if dtype is None else numpy_type(dtype), order="C")
        if dtype is None and array.dtype.name in ("float64", "complex128") and _holds_python_numbers(data):
            array = array.astype(numpy_type(dtypes.scalar_type(1j if array.dtype.kind == "c" else 1.0)))
    result = leaf(array, device, placement, sbp)
    return (result.pin_memory() if pin_memory else result).requires_grad_(requires_grad)


def _holds_python_numbers(data: Any) -> bool:
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, int) and all(isinstance(value, int) for value in np.array(data, object).flat):
        np.array(data, np.int64)  # raises for integers past int64, which NumPy has just rounded to floats
    return not isinstance(data, np.generic) and not isinstance(first, np.ndarray | TensorBase)


@op
def from_numpy(obj: np.ndarray) -> Tensor:
    """Return a tensor that shares an array's memory."""
    if not isinstance(obj, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(obj).__name__}.")
    return leaf(obj.view(np.ndarray))


@op
def from_dlpack(ext_tensor: Any) -> Tensor:
    """Return a tensor that shares the memory of another library's array, on the CPU or a GPU."""
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise TypeError(f"from_dlpack: expected an array with __dlpack__, but got {type(ext_tensor).__name__}.")
    kind, index = ext_tensor.__dlpack_device__()
    return leaf((cupy(index) if kind == _DLPACK_CUDA else np).from_dlpack(ext_tensor))


@op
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
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor filled with one value."""
    value = fill_value.item() if hasattr(fill_value, "item") else fill_value
    array = _library(device, placement).full(listed(size), value, numpy_type(dtype or dtypes.scalar_type(value)))
    return leaf(array, device, placement, sbp, requires_grad)


@op
def zeros(
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of zeros."""
    array = _library(device, placement).zeros(shape_of(sizes, size), numpy_type(dtype or dtypes.get_default_dtype()))
    return leaf(array, device, placement, sbp, requires_grad)


@op
def ones(
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of ones."""
    return full(shape_of(sizes, size), 1.0, dtype, device, placement, sbp, requires_grad)


@op
def empty(
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor whose values are not to be relied on."""
    result = zeros(shape_of(sizes, size), dtype=dtype, device=device, placement=placement, sbp=sbp)
    return (result.pin_memory() if pin_memory else result).requires_grad_(requires_grad)


@op
def full_like(
    input: Tensor,
    fill_value: float,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor filled with one value, with another's shape, dtype and device."""
    return new_full(input, input.shape, fill_value, dtype, device, placement, sbp, requires_grad)


@op
def zeros_like(
    input: Tensor,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return zeros with another tensor's shape, dtype and device."""
    return full_like(input, 0, dtype, device, placement, sbp, requires_grad)


@op
def ones_like(
    input: Tensor,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ones with another tensor's shape, dtype and device."""
    return full_like(input, 1, dtype, device, placement, sbp, requires_grad)


@op
def empty_like(
    input: Tensor,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor whose values are not to be relied on, with another's shape, dtype and device."""
    return full_like(input, 0, dtype, device, placement, sbp, requires_grad)


@op
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Any,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor filled with one value, of this one's dtype and device."""
    return full(size, fill_value, *like(input, dtype, device, placement), sbp, requires_grad)


@op
def new_zeros(
    input: Tensor,
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return zeros of this tensor's dtype and device."""
    return new_full(input, shape_of(sizes, size), 0, dtype, device, placement, sbp, requires_grad)


@op
def new_ones(
    input: Tensor,
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ones of this tensor's dtype and device. With no size, they have its shape."""
    shape = shape_of(sizes, size) if sizes or size is not None else input.shape
    return new_full(input, shape, 1, dtype, device, placement, sbp, requires_grad)


@op
def new_tensor(
    input: Tensor,
    data: Any,
    dtype: DType = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    placement: Placement = None,
    sbp: Sbp = None,
) -> Tensor:
    """Copy data into a tensor of this one's dtype and device."""
    dtype, device, placement = like(input, dtype, device, placement)
    return tensor(data, dtype=dtype, device=device, placement=placement, sbp=sbp, requires_grad=requires_grad)


@op
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the numbers from `start` up to `end`, or from 0 up to a lone argument."""
    start, end, step = map(_number, (0, start, step) if end is None else (start or 0, end, step))
    if step == 0 or (end - start) * step < 0:
        raise ValueError(f"a step of {step} does not lead from {start} to {end}.")
    array = _library(device, placement).arange(start, end, step)
    dtype = dtype or (dtypes.get_default_dtype() if array.dtype.kind == "f" else dtypes.int64)
    return leaf(array.astype(numpy_type(dtype), copy=False), device, placement, sbp, requires_grad)


def _number(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


@op
def linspace(
    start: Value,
    end: Value,
    steps: int,
    dtype: DType = dtypes.float32,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `steps` evenly spaced numbers, both ends included."""
    array = _library(device, placement).linspace(_number(start), _number(end), operator.index(steps))
    return leaf(array.astype(numpy_type(dtype or dtypes.float32)), device, placement, sbp, requires_grad)


@op
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType = dtypes.float32,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a matrix with ones on its diagonal."""
    array = _library(device, placement).eye(n, m, dtype=numpy_type(dtype or dtypes.float32))
    return leaf(array, device, placement, sbp, requires_grad)


@op
def logspace(
    start: Value,
    end: Value,
    steps: int,
    base: float = 10.0,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the powers of `base` whose exponents are evenly spaced, both ends included."""
    array = float(base) ** np.linspace(_number(start), _number(end), operator.index(steps))
    return leaf(array.astype(numpy_type(dtype or dtypes.get_default_dtype())), device, placement, sbp, requires_grad)


@op
def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a raised cosine. A periodic one, as `stft` wants it, leaves out the last point of a longer one."""
    dtype = dtype or dtypes.get_default_dtype()
    if window_length < 0 or not dtype.is_floating_point:
        raise ValueError(f"expected a length of at least 0 and a float dtype, but got {window_length} and {dtype}.")
    array = np.hanning(window_length + (periodic and window_length > 1))[:window_length]
    return leaf(array.astype(numpy_type(dtype)), device, placement, sbp, requires_grad)
