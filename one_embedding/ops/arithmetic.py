"""Elementwise operators on two or more inputs, with broadcasting and type promotion."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.recording import Operand, record
from .common import Value, cast_to, checked, op, operands, same_device, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


def _as_tensors(a: Operand, b: Operand) -> tuple[Any, Any]:
    """Return both saved operands, a number among them as a 0-d tensor."""
    x, y = a.saved, b.saved
    if not isinstance(x, TensorBase):
        x = y.new_tensor(x)
    return x, y if isinstance(y, TensorBase) else x.new_tensor(y)


@op
def add(input: Value, other: Value, *, alpha: float = 1) -> Tensor:
    """Return `input + alpha * other`."""
    a, b = operands(input, other if alpha == 1 else other * alpha)
    return record("add", a.array + b.array, (a, lambda g: g), (b, lambda g: g))


@op
def sub(input: Value, other: Value, *, alpha: float = 1) -> Tensor:
    """Return `input - alpha * other`."""
    a, b = operands(input, other if alpha == 1 else other * alpha)
    return record("sub", a.array - b.array, (a, lambda g: g), (b, lambda g: -g))


@op
def mul(input: Value, other: Value) -> Tensor:
    """Multiply elementwise."""
    a, b = operands(input, other)
    return record("mul", a.array * b.array, (a, lambda g: g * b.saved), (b, lambda g: g * a.saved))


@op
def div(input: Value, other: Value) -> Tensor:
    """Divide elementwise. Integers give float32."""
    a, b = operands(input, other, as_float=True)
    rules = (a, lambda g: g / b.saved), (b, lambda g: -g * (a.saved / b.saved) / b.saved)
    return record("div", a.array / b.array, *rules)


def _divisor(input: Value, other: Value) -> list[Operand]:
    a, b = operands(input, other)
    is_float = any(isinstance(x.value, TensorBase) and x.value.dtype.is_floating_point for x in (a, b))
    if not is_float and not (checked(b.value).all() if isinstance(b.value, TensorBase) else b.value):
        raise ZeroDivisionError("Integer division by zero.")
    return [a, b]


@op
def floor_divide(input: Value, other: Value) -> Tensor:
    """Divide, and round down."""
    a, b = _divisor(input, other)
    return record("floor_divide", a.array // b.array, (a, lambda g: g * 0), (b, lambda g: g * 0))


@op
def fmod(input: Value, other: Value) -> Tensor:
    """Return the remainder, with the sign of `input`."""
    a, b = _divisor(input, other)
    xp = xp_of(a, b)
    rules = (a, lambda g: g), (b, lambda g: -g * wrap(xp.trunc((a.saved / b.saved)._array)))
    return record("fmod", xp.fmod(a.array, b.array), *rules)


@op
def pow(input: Value, exponent: Value) -> Tensor:
    """Raise to a power, elementwise."""
    a, b = operands(input, exponent)

    def for_base(g: Tensor) -> Tensor:
        base, power = _as_tensors(a, b)
        return g * power * base ** where(power == 0, 0, power - 1)

    def for_exponent(g: Tensor) -> Tensor:
        base, power = _as_tensors(a, b)
        return g * base**power * where((base == 0) & (power >= 0), 1, base).log()

    return record("pow", a.array**b.array, (a, for_base), (b, for_exponent))


def _extreme(name: str, input: Tensor, other: Tensor, loses: Any) -> Tensor:
    a, b = operands(input, other)

    def share(g: Tensor, own: Operand, rival: Operand) -> Tensor:
        return where(loses(own.saved, rival.saved), 0, where(own.saved == rival.saved, g / 2, g))

    array = getattr(xp_of(a, b), name)(a.array, b.array)
    return record(name, array, (a, lambda g: share(g, a, b)), (b, lambda g: share(g, b, a)))


@op
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair. Equal values share the gradient."""
    return _extreme("maximum", input, other, lambda own, rival: own < rival)


@op
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair. Equal values share the gradient."""
    return _extreme("minimum", input, other, lambda own, rival: own > rival)


@op
def clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    """Limit values to a range, of which one end may be open."""
    if min is None and max is None:
        raise ValueError("give min, max or both.")
    result = checked(input)
    if min is not None:
        result = where(result < min, min, result)
    return result if max is None else where(result > max, max, result)


@op
def where(condition: Tensor, x: Value, y: Value) -> Tensor:
    """Take `x` where the condition holds, and `y` elsewhere."""
    if checked(condition).dtype.is_floating_point:
        raise TypeError(f"where: the condition must be a bool tensor, but it is {condition.dtype}.")
    if not isinstance(x, TensorBase) and not isinstance(y, TensorBase):
        x = condition.new_tensor(x, dtypes.promote_types(dtypes.scalar_type(x), dtypes.scalar_type(y)))
    (a, b), mask = operands(x, y), Operand(condition)
    same_device(condition, a.value if isinstance(a.value, TensorBase) else b.value)
    rules = (a, lambda g: where(mask.saved, g, 0)), (b, lambda g: where(mask.saved, 0, g))
    return record("where", xp_of(condition).where(mask.array, a.array, b.array), *rules)


def masked_fill(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    """Replace the values where `mask` holds, keeping the dtype."""
    filler = cast_to(checked(value), input.dtype) if isinstance(value, TensorBase) else input.new_tensor(value)
    return where(mask, filler, input)
