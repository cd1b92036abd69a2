"""What operators share: argument checks, casts and type promotion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from ..core import devices, dtypes
from ..core.base import TensorBase, wrap
from ..core.grad_mode import is_grad_enabled
from ..core.precision import precision
from ..core.recording import Operand, needs_grad, record, record_joint
from ..kernels.arrays import Array, namespace
from .boundary import DTypeError, ShapeError, op

if TYPE_CHECKING:
    from .._tensor import Tensor


Value: TypeAlias = "Tensor | float"
Dims: TypeAlias = int | Sequence[int] | None
Ints: TypeAlias = int | Sequence[int]
NUMBERS = (int, float, complex)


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
    if checked(x).dtype is dtype:
        return x
    array = x._array.real if x.dtype.is_complex and not dtype.is_complex and dtype is not dtypes.bool else x._array
    return record("cast", array.astype(target, order="C"), (x, lambda g: g))


def floating(x: Tensor) -> Tensor:
    return x if checked(x).dtype._has_fractions else cast_to(x, dtypes.get_default_dtype())


def float_only(x: Tensor, complex_too: bool = False) -> Tensor:
    if not checked(x).dtype.is_floating_point and not (complex_too and x.dtype.is_complex):
        raise DTypeError(f"expected a floating-point tensor, but got {x.dtype}. Call .float() first.")
    return x


def integers_only(name: str, x: Tensor) -> Tensor:
    if checked(x)._array.dtype.kind not in "iu":
        raise DTypeError(f"{name} must hold integers, but it is {x.dtype}. Call .long() first.")
    return x


def ordered(x: Tensor) -> Tensor:
    if checked(x).dtype.is_complex:
        raise DTypeError(f"{x.dtype} values have no order. Take abs() or the real part first.")
    return x


def widened(x: Any) -> Any:
    """Return a 16-bit float tensor as float32, in which sums do not stall. Anything else passes through."""
    return cast_to(checked(x), dtypes.float32) if isinstance(x, TensorBase) and x.dtype._is_narrow else x


def narrowed(result: Tensor, x: Tensor) -> Tensor:
    """Undo `widened(x)` on a result, unless mixed precision wants it in full."""
    return cast_to(result, x.dtype) if x.dtype._is_narrow and precision.product_type is None else result


def for_products(*tensors: Any) -> list[Any]:
    """Return the factors of a product in one dtype: under mixed precision the narrow one, and otherwise their own."""
    if (narrow := precision.product_type) is not None:
        tensors = tuple(
            cast_to(x, narrow) if x is not None and checked(x).dtype.is_floating_point and x.dtype.bytes < 8 else x
            for x in tensors
        )
    check_alike(*(x for x in tensors if x is not None))
    return list(tensors)


def operand_type(x: Tensor) -> str | None:
    """Name the 16-bit type to which `autocast` rounds this factor, if it does."""
    narrow = precision.operand_types.get(x.device.type) if precision.operand_types else None
    return narrow._name if narrow is not None and x.dtype is dtypes.float32 else None


def check_alike(*tensors: Tensor) -> None:
    same_device(*tensors)
    if any(tensor.dtype is not tensors[0].dtype for tensor in tensors):
        found = " and ".join(dict.fromkeys(str(tensor.dtype) for tensor in tensors))
        raise DTypeError(f"expected tensors of one dtype, but got {found}. Convert with .float() or .to().")


def check_ndim(x: Tensor, *allowed: int) -> None:
    if checked(x).ndim not in allowed:
        raise ShapeError(f"expected {' or '.join(map(str, allowed))} dimensions, but got the shape {tuple(x.shape)}.")


def one_of(name: str, value: Any, *allowed: Any) -> Any:
    if value not in allowed:
        raise ShapeError(f"{name} must be one of {', '.join(map(repr, allowed))}, but got {value!r}.")
    return value


def constant(values: Any, like: Tensor, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return host values on a tensor's device, in its dtype unless another is given."""
    return wrap(devices.move(np.asarray(values, (dtype or like.dtype)._numpy, order="C"), like.device))


def counting(size: int, like: Tensor, trailing: int = 0) -> Array:
    """Return 0 to `size - 1` on a tensor's device, followed by so many dimensions of size one."""
    return xp_of(like).arange(size).reshape(size, *[1] * trailing)


@op
def linear_map(name: str, x: Tensor, forward: Callable[[Array], Array], adjoint: Callable[[Array], Array]) -> Tensor:
    """Record a linear function of arrays. Each of the pair is the other's gradient, and must return new memory."""
    return record(name, forward(x._array), (x, lambda g: linear_map(name, g, adjoint, forward)))


def with_zero_curvature(x: Tensor) -> Tensor:
    """Return `x` for an operator that is linear in it. Its second derivative is then zeros, and not "unused"."""
    if not needs_grad(x):
        return x

    def tied(g: Tensor) -> list[Tensor]:
        if not is_grad_enabled():
            return [g]
        return [record("tie", g._array.copy(), (g, lambda h: h), (x, lambda h: h * 0))]

    return record_joint("identity", x._array, [x], tied, x._storage)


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
    return value if isinstance(value, NUMBERS) else checked(value)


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
    if as_float and not dtype._has_fractions:
        dtype = dtypes.get_default_dtype()
    return [Operand(value if isinstance(value, NUMBERS) else cast_to(value, dtype)) for value in plain]


def axis_of(dim: int, ndim: int) -> int:
    """Return a dimension's non-negative number. A 0-d tensor counts as having one dimension."""
    size = max(ndim, 1)
    if not -size <= operator.index(dim) < size:
        raise IndexError(f"Dimension out of range: expected {-size} to {size - 1}, but got {dim}.")
    return operator.index(dim) % size


def axes_of(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Return the dimensions to reduce: all of them for None or an empty list."""
    axes = tuple(axis_of(dim, ndim) for dim in listed(() if dims is None else dims)) or tuple(range(ndim))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"A dimension appears twice in {dims}.")
    return axes if ndim else ()


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1


def sizes_of(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Read `f(2, 3)` and `f((2, 3))` alike."""
    return tuple(map(operator.index, sizes[0] if len(sizes) == 1 and _is_list(sizes[0]) else sizes))


def shape_of(sizes: Sequence[Any], keyword: Ints | None) -> tuple[int, ...]:
    """Read `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))` alike."""
    if sizes and keyword is not None:
        raise TypeError("got sizes both by position and by keyword.")
    return sizes_of(sizes if keyword is None else [keyword])


def listed(values: Ints) -> tuple[int, ...]:
    return sizes_of([values])


def per_dimension(name: str, values: Ints, count: int, least: int = 0) -> tuple[int, ...]:
    """Read one integer for all of `count` dimensions, or one for each."""
    sizes = listed(values)
    if len(sizes) not in (1, count) or min(sizes) < least:
        raise ShapeError(f"{name} must be one or {count} integers of at least {least}, but got {values}.")
    return sizes * (count // len(sizes))


def tensors_or_list(arguments: Sequence[Any]) -> list[Tensor]:
    """Read `f(a, b)` and `f([a, b])` alike."""
    return list(map(checked, arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments))


def packed(x: Tensor) -> Array:
    """Return the tensor's values in order, as kernels need them."""
    return x._array if x._array.flags.c_contiguous else namespace(x._array).ascontiguousarray(x._array)
