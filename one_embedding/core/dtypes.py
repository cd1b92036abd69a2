"""Number types, and the type of a result when they meet."""

import builtins
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

_BY_NUMPY: dict[np.dtype, "dtype"] = {}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, name: str) -> None:
        self._numpy = np.dtype(name)
        self._category = _CATEGORIES[self._numpy.kind]
        self.is_floating_point = self._numpy.kind == "f"
        self.is_signed = self._numpy.kind in "if"
        self.bytes = self._numpy.itemsize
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
float32 = dtype("float32")
float64 = dtype("float64")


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


def scalar_type(value: builtins.bool | int | float) -> dtype:
    return bool if isinstance(value, builtins.bool) else int64 if isinstance(value, int) else float32


def promote_types(a: dtype, b: dtype) -> dtype:
    """Return the smallest type that holds both, except that any float wins over any integer."""
    if a._category != b._category:
        return a if a._category > b._category else b
    return a if a is b else _BY_NUMPY[np.promote_types(a._numpy, b._numpy)]


def result_type(tensors: Sequence[dtype], zero_dim: Sequence[dtype], scalars: Sequence[dtype]) -> dtype:
    """0-d tensors, and then Python numbers, count only if they are of a higher kind than what comes before them."""
    first, *weaker = (functools.reduce(promote_types, group) for group in (tensors, zero_dim, scalars) if group)
    for candidate in weaker:
        if candidate._category > first._category:
            first = candidate
    return first


def can_cast(source: dtype, target: dtype) -> builtins.bool:
    return source._category <= target._category
