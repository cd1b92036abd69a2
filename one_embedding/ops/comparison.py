"""Operators that give booleans, and those on bits."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.base import wrap
from .boundary import op
from .common import NUMBERS, Value, checked, operands, ordered, widened, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge", "greater",
    "greater_equal", "gt", "is_nonzero", "isclose", "isfinite", "isinf", "isnan", "le", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "ne", "not_equal",
]  # fmt: skip


@op
def compare(relation: Callable[[Any, Any], Any], input: Value, other: Value) -> Tensor:
    a, b = operands(input, other)
    if relation in (operator.lt, operator.le, operator.gt, operator.ge):
        ordered(b.value if isinstance(a.value, NUMBERS) else a.value)
    return wrap(relation(a.array, b.array))


@op
def eq(input: Value, other: Value) -> Tensor:
    """Say where `input == other`."""
    return compare(operator.eq, input, other)


@op
def ne(input: Value, other: Value) -> Tensor:
    """Say where `input != other`."""
    return compare(operator.ne, input, other)


@op
def lt(input: Value, other: Value) -> Tensor:
    """Say where `input < other`."""
    return compare(operator.lt, input, other)


@op
def le(input: Value, other: Value) -> Tensor:
    """Say where `input <= other`."""
    return compare(operator.le, input, other)


@op
def gt(input: Value, other: Value) -> Tensor:
    """Say where `input > other`."""
    return compare(operator.gt, input, other)


@op
def ge(input: Value, other: Value) -> Tensor:
    """Say where `input >= other`."""
    return compare(operator.ge, input, other)


def _logical(name: str, input: Value, other: Value) -> Tensor:
    arrays = (operand.array for operand in operands(input, other))
    # CuPy's logical functions take no complex numbers.
    truths = [x != 0 if isinstance(x, NUMBERS) or x.dtype.kind == "c" else x for x in arrays]
    return wrap(getattr(xp_of(input, other), name)(*truths))


@op
def logical_and(input: Value, other: Value) -> Tensor:
    """Say where both are not zero."""
    return _logical("logical_and", input, other)


@op
def logical_or(input: Value, other: Value) -> Tensor:
    """Say where either is not zero."""
    return _logical("logical_or", input, other)


@op
def logical_xor(input: Value, other: Value) -> Tensor:
    """Say where exactly one is not zero."""
    return _logical("logical_xor", input, other)


@op
def logical_not(input: Tensor) -> Tensor:
    """Say where a value is zero."""
    return wrap(checked(input)._array == 0)


@op
def bitwise_and(input: Value, other: Value) -> Tensor:
    """Return the bits set in both."""
    return compare(operator.and_, input, other)


@op
def bitwise_or(input: Value, other: Value) -> Tensor:
    """Return the bits set in either."""
    return compare(operator.or_, input, other)


@op
def bitwise_xor(input: Value, other: Value) -> Tensor:
    """Return the bits set in exactly one."""
    return compare(operator.xor, input, other)


@op
def bitwise_not(input: Tensor) -> Tensor:
    """Flip every bit."""
    return wrap(~checked(input)._array)


@op
def isnan(input: Tensor) -> Tensor:
    """Say where a value is NaN."""
    return wrap(xp_of(checked(input)).isnan(input._array))


@op
def isinf(input: Tensor) -> Tensor:
    """Say where a value is infinite."""
    return wrap(xp_of(checked(input)).isinf(input._array))


@op
def isfinite(input: Tensor) -> Tensor:
    """Say where a value is neither NaN nor infinite."""
    return wrap(xp_of(checked(input)).isfinite(input._array))


@op
def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and values."""
    return checked(input).shape == checked(other).shape and bool(eq(input, other).all())


@op
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Say whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@op
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Say where `|input - other| <= atol + rtol * |other|`."""
    if rtol < 0 or atol < 0:
        raise ValueError(f"rtol and atol must not be negative, but got {rtol} and {atol}.")
    a, b = operands(widened(input), widened(other))
    return wrap(xp_of(a, b).isclose(a.array, b.array, rtol, atol, equal_nan))


@op
def is_nonzero(input: Tensor) -> bool:
    """Say whether a tensor's one value is not zero."""
    return bool(input)


not_equal = ne
less = lt
less_equal = le
greater = gt
greater_equal = ge
