"""Constructors such as `FloatTensor`, which stand for a dtype on a device type."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices, dtypes
from ..core.base import Size, TensorBase
from ..core.devices import DeviceLike
from ..core.placements import Placement, Sbp
from .creation import empty, tensor

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor", "LongTensor",
    "set_default_tensor_type",
]  # fmt: skip
TYPE_NAMES = {
    dtypes.bool: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}


def construct(args: Sequence[Any], dtype: dtypes.dtype, **where: Any) -> Tensor:
    """Make a tensor from sizes, or from one list or array of values."""
    if args and all(isinstance(arg, int | np.integer | Size) for arg in args):
        return empty(*args, dtype=dtype, **where)
    if len(args) > 1:
        raise TypeError("A tensor's constructor takes sizes, or one list or array of values.")
    return tensor(args[0] if args else [], dtype=dtype, **where)


class TensorType(type):
    """Its instances are classes that make tensors as `Tensor` does, and that work with `isinstance`."""

    dtype: dtypes.dtype
    device_type: str

    @staticmethod
    @functools.cache
    def of(dtype: dtypes.dtype, device_type: str = "cpu") -> TensorType:
        members = {"dtype": dtype, "device_type": device_type, "is_cuda": device_type == "cuda"}
        text = f"Make a {dtype._name} tensor on the {'GPU' if members['is_cuda'] else 'CPU'}, from sizes or values."
        return TensorType(f"{TYPE_NAMES[dtype]}Tensor", (), {**members, "__doc__": text})

    @staticmethod
    def named(name: str) -> TensorType:
        for dtype, device_type in itertools.product(TYPE_NAMES, ("cpu", "cuda")):
            if repr(TensorType.of(dtype, device_type)) == name:
                return TensorType.of(dtype, device_type)
        raise ValueError(f"{name!r} is not a tensor type, such as 'oneflow.FloatTensor'.")

    def __call__(
        cls, *args: Any, device: DeviceLike | None = None, placement: Placement = None, sbp: Sbp = None
    ) -> Tensor:
        return construct(
            args, cls.dtype, device=device or (None if placement else cls.device_type), placement=placement, sbp=sbp
        )

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, TensorBase) and (value.dtype, value.device) == (
            cls.dtype,
            devices.device(cls.device_type),
        )

    def __repr__(cls) -> str:
        return f"oneflow.{'cuda.' if cls.device_type == 'cuda' else ''}{cls.__name__}"


BoolTensor = TensorType.of(dtypes.bool)
ByteTensor = TensorType.of(dtypes.uint8)
CharTensor = TensorType.of(dtypes.int8)
IntTensor = TensorType.of(dtypes.int32)
LongTensor = TensorType.of(dtypes.int64)
HalfTensor = TensorType.of(dtypes.float16)
FloatTensor = TensorType.of(dtypes.float32)
DoubleTensor = TensorType.of(dtypes.float64)


def set_default_tensor_type(tensor_type: TensorType | str) -> None:
    """`set_default_dtype`, by a type such as `DoubleTensor` or its name. New tensors stay on the CPU."""
    dtypes.set_default_dtype((TensorType.named(tensor_type) if isinstance(tensor_type, str) else tensor_type).dtype)
