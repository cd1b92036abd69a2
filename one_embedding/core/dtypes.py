"""Number types, and the type of a result when they meet."""

import builtins
import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

__all__ = [
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "convert_oneflow_dtype_to_numpy_dtype",
    "dtype",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "promote_types",
    "uint8",
]  # fmt: skip
_BY_NUMPY: dict[np.dtype, "dtype"] = {}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # NumPy gives bfloat16 the kind "V"


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, name: Any) -> None:
        self._numpy = np.dtype(name)
        self._category = _CATEGORIES[self._numpy.kind]
        self.is_floating_point = self._category == 2
        self.is_complex = self._category == 3
        self.is_signed = self._numpy.kind not in "bu"
        self.bytes = self._numpy.itemsize
        self._has_fractions = self._category >= 2
        self._is_narrow = self.is_floating_point and self.bytes == 2
        _BY_NUMPY.setdefault(self._numpy, self)

    def __repr__(self) -> str:
        return f"oneflow.{self._numpy.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy_dtype, (self._numpy.name,)


bool = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
bfloat16 = dtype(ml_dtypes.bfloat16)
float32 = dtype("float32")
float64 = dtype("float64")
complex64 = dtype("complex64")
complex128 = dtype("complex128")


def from_numpy_dtype(numpy_dtype: Any) -> dtype:
    found = _BY_NUMPY.get(numpy_dtype) or _BY_NUMPY.get(np.dtype(numpy_dtype))
    if found is None:
        names = ", ".join(known.name for known in _BY_NUMPY)
        raise TypeError(f"A tensor cannot hold {np.dtype(numpy_dtype)} values. Convert them to one of: {names}.")
    return found


def convert_oneflow_dtype_to_numpy_dtype(oneflow_dtype: dtype) -> Any:
    """Return the NumPy scalar type of a dtype."""
    if not isinstance(oneflow_dtype, dtype):
        raise TypeError(f"Expected a dtype such as one_embedding.float32, but got {oneflow_dtype!r}.")
    return oneflow_dtype._numpy.type


def scalar_type(value: complex) -> dtype:
    if isinstance(value, int):
        return bool if isinstance(value, builtins.bool) else int64
    return complex64 if isinstance(value, complex) else float32


def complex_of(real: dtype) -> dtype:
    return complex128 if real in (float64, complex128) else complex64


def real_of(any_type: dtype) -> dtype:
    return float64 if any_type is complex128 else float32 if any_type is complex64 else any_type


def promote_types(a: dtype, b: dtype) -> dtype:
    """Return the smallest type that holds both, except that any float wins over any integer."""
    if a is b:
        return a
    if a.is_complex or b.is_complex:
        return complex128 if complex128 in (complex_of(a), complex_of(b)) else complex64
    if a._category != b._category:
        return a if a._category > b._category else b
    return float32 if a._is_narrow and b._is_narrow else _BY_NUMPY[np.promote_types(a._numpy, b._numpy)]


def result_type(tensors: Sequence[dtype], zero_dim: Sequence[dtype], scalars: Sequence[dtype]) -> dtype:
    """0-d tensors, and then Python numbers, count only if they are of a higher kind than what comes before them."""
    first, *weaker = (functools.reduce(promote_types, group) for group in (tensors, zero_dim, scalars) if group)
    for candidate in weaker:
        if candidate._category > first._category:
            first = complex_of(first) if first.is_floating_point else candidate
    return first


def can_cast(source: dtype, target: dtype) -> builtins.bool:
    return source._category <= target._category


class finfo:
    """The limits of a floating-point dtype: `bits`, `eps`, `max`, `min`, `tiny` and `resolution`."""

    def __init__(self, type: dtype = float32) -> None:
        limits = ml_dtypes.finfo(convert_oneflow_dtype_to_numpy_dtype(type))
        self.dtype, self.bits, self.resolution = real_of(type), limits.bits, float(limits.resolution)
        self.eps, self.max, self.min, self.tiny = map(float, (limits.eps, limits.max, limits.min, limits.tiny))


class iinfo:
    """The limits of an integer dtype: `bits`, `max` and `min`."""

    def __init__(self, type: dtype) -> None:
        limits = np.iinfo(convert_oneflow_dtype_to_numpy_dtype(type))
        self.dtype, self.bits, self.max, self.min = type, limits.bits, limits.max, limits.min
