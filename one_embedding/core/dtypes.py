"""Number types, and the type of a result when they meet."""

import builtins
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

__all__ = [
    "bfloat16", "bool", "complex64", "complex128", "convert_oneflow_dtype_to_numpy_dtype", "dtype", "finfo", "float16",
    "float32", "float64", "get_default_dtype", "iinfo", "int8", "int16", "int32", "int64", "promote_types",
    "set_default_dtype", "uint8",
]  # fmt: skip
_BY_NAME: dict[str, "dtype"] = {}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, name: str) -> None:
        self._name, model = name, np.dtype(name.replace("bfloat", "float"))
        self._category = _CATEGORIES[model.kind]
        self.is_floating_point = self._category == 2
        self.is_complex = self._category == 3
        self.is_signed = model.kind not in "bu"
        self.bytes = model.itemsize
        self._has_fractions = self._category >= 2
        self._is_narrow = self.is_floating_point and self.bytes == 2
        _BY_NAME.setdefault(name, self)

    @functools.cached_property
    def _numpy(self) -> np.dtype:
        if self is bfloat16:
            importlib.import_module("ml_dtypes")  # it teaches NumPy the name, and can take a second to load
        return np.dtype(self._name)

    def __repr__(self) -> str:
        return f"oneflow.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy_dtype, (self._name,)


bool = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
float64 = dtype("float64")
complex64 = dtype("complex64")
complex128 = dtype("complex128")


@functools.cache
def from_numpy_dtype(numpy_dtype: Any) -> dtype:
    if numpy_dtype in _BY_NAME:
        return _BY_NAME[numpy_dtype]
    given = np.dtype(numpy_dtype)
    if given.name not in _BY_NAME or not given.isnative:
        raise TypeError(f"A tensor cannot hold {given} values. Convert them to one of: {', '.join(_BY_NAME)}.")
    return _BY_NAME[given.name]


def convert_oneflow_dtype_to_numpy_dtype(oneflow_dtype: dtype) -> Any:
    """Return the NumPy scalar type of a dtype."""
    if not isinstance(oneflow_dtype, dtype):
        raise TypeError(f"Expected a dtype such as one_embedding.float32, but got {oneflow_dtype!r}.")
    return oneflow_dtype._numpy.type


def scalar_type(value: complex) -> dtype:
    if isinstance(value, int):
        return bool if isinstance(value, builtins.bool) else int64
    return complex_of(_default) if isinstance(value, complex) else _default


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
    return float32 if a._is_narrow and b._is_narrow else from_numpy_dtype(np.promote_types(a._numpy, b._numpy))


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
        library = importlib.import_module("ml_dtypes") if type is bfloat16 else np
        limits = library.finfo(convert_oneflow_dtype_to_numpy_dtype(type))
        self.dtype, self.bits, self.resolution = real_of(type), limits.bits, float(limits.resolution)
        self.eps, self.max, self.min, self.tiny = map(float, (limits.eps, limits.max, limits.min, limits.tiny))


class iinfo:
    """The limits of an integer dtype: `bits`, `max` and `min`."""

    def __init__(self, type: dtype) -> None:
        limits = np.iinfo(convert_oneflow_dtype_to_numpy_dtype(type))
        self.dtype, self.bits, self.max, self.min = type, limits.bits, limits.max, limits.min


_default = float32


def get_default_dtype() -> dtype:
    """Return the type of new floating-point tensors that are given none."""
    return _default


def set_default_dtype(dtype: dtype) -> None:
    """Set that type, for the whole process. Tables, and the trainer's models, stay float32."""
    global _default
    if not getattr(dtype, "is_floating_point", False):
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, but got {dtype!r}.")
    _default = dtype
