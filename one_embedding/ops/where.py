"""Elementwise choices between values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.base import TensorBase
from ..core.recording import Operand, record
from .boundary import op
from .common import NUMBERS, Value, cast_to, check_alike, checked, operands, same_device, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "clamp", "clamp_max", "clamp_min", "clip", "heaviside", "masked_fill", "maximum", "minimum", "where",
]  # fmt: skip


def _extreme(name: str, input: Value, other: Value, loses: Any) -> Tensor:
    a, b = operands(input, other)

    def share(g: Tensor, own: Operand, rival: Operand) -> Tensor:
        return where(loses(own.saved, rival.saved), 0, where(own.saved == rival.saved, g / 2, g))

    array = getattr(xp_of(a, b), name)(a.array, b.array)
    return record(name, array, (a, lambda g: share(g, a, b)), (b, lambda g: share(g, b, a)))


@op
def maximum(input: Value, other: Value) -> Tensor:
    """Return the larger of each pair. Equal values share the gradient."""
    return _extreme("maximum", input, other, lambda own, rival: own < rival)


@op
def minimum(input: Value, other: Value) -> Tensor:
    """Return the smaller of each pair. Equal values share the gradient."""
    return _extreme("minimum", input, other, lambda own, rival: own > rival)


@op
def clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    """Limit values to a range, of which one end may be open."""
    if min is None and max is None:
        raise ValueError("give min, max or both.")
    result = input if min is None else where((input < min) | (min != min), min, input)  # a NaN bound spreads
    return result if max is None else where((result > max) | (max != max), max, result)


@op
def clamp_min(input: Tensor, min: Value) -> Tensor:
    """Raise values to at least `min`."""
    return clamp(input, min=min)


@op
def clamp_max(input: Tensor, max: Value) -> Tensor:
    """Lower values to at most `max`."""
    return clamp(input, max=max)


@op
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """Take `x` where the condition holds, and `y` elsewhere. With neither, return `nonzero(condition, True)`."""
    if x is None and y is None:
        return condition.nonzero(as_tuple=True)
    if condition.dtype._has_fractions:
        raise TypeError(f"the condition must be a bool tensor, but it is {condition.dtype}.")
    if isinstance(x, NUMBERS) and isinstance(y, NUMBERS):
        x = condition.new_full((), x, dtypes.promote_types(dtypes.scalar_type(x), dtypes.scalar_type(y)))
    (a, b), mask = operands(x, y), Operand(condition)
    like = a.value if isinstance(a.value, TensorBase) else b.value
    same_device(condition, like)
    rules = (a, lambda g: where(mask.saved, g, 0)), (b, lambda g: where(mask.saved, 0, g))
    array = xp_of(condition).where(mask.array, a.array, b.array)
    return record("where", array.astype(like._array.dtype, copy=False), *rules)  # CuPy turns bfloat16 into float32


@op
def masked_fill(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    """Replace the values where `mask` holds, keeping the dtype."""
    filler = cast_to(checked(value), input.dtype) if isinstance(value, TensorBase) else input.new_full((), value)
    return where(mask, filler, input)


@op
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """Return 0 below zero, 1 above it, and `values` at it. It has no gradient."""
    check_alike(input, values)
    return where(input == 0, values.detach(), (input > 0).to(input.dtype))


clip = clamp
