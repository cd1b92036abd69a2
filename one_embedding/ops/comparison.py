"""Operators that give booleans, and those on bits."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.base import wrap
from ..kernels.arrays import to_host
from .common import Value, checked, op, operands, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


@op
def compare(relation: Callable[[Any, Any], Any], input: Value, other: Value) -> Tensor:
    a, b = operands(input, other)
    return wrap(relation(a.array, b.array))


def eq(input: Value, other: Value) -> Tensor:
    """Say where `input == other`."""
    return compare(operator.eq, input, other)


def ne(input: Value, other: Value) -> Tensor:
    """Say where `input != other`."""
    return compare(operator.ne, input, other)


def lt(input: Value, other: Value) -> Tensor:
    """Say where `input < other`."""
    return compare(operator.lt, input, other)


def le(input: Value, other: Value) -> Tensor:
    """Say where `input <= other`."""
    return compare(operator.le, input, other)


def gt(input: Value, other: Value) -> Tensor:
    """Say where `input > other`."""
    return compare(operator.gt, input, other)


def ge(input: Value, other: Value) -> Tensor:
    """Say where `input >= other`."""
    return compare(operator.ge, input, other)


def logical_and(input: Value, other: Value) -> Tensor:
    """Say where both are not zero."""
    return compare(xp_of(input, other).logical_and, input, other)


def logical_or(input: Value, other: Value) -> Tensor:
    """Say where either is not zero."""
    return compare(xp_of(input, other).logical_or, input, other)


def logical_xor(input: Value, other: Value) -> Tensor:
    """Say where exactly one is not zero."""
    return compare(xp_of(input, other).logical_xor, input, other)


def logical_not(input: Tensor) -> Tensor:
    """Say where a value is zero."""
    return wrap(checked(input)._array == 0)


def bitwise_and(input: Value, other: Value) -> Tensor:
    """Return the bits set in both."""
    return compare(operator.and_, input, other)


def bitwise_or(input: Value, other: Value) -> Tensor:
    """Return the bits set in either."""
    return compare(operator.or_, input, other)


def bitwise_xor(input: Value, other: Value) -> Tensor:
    """Return the bits set in exactly one."""
    return compare(operator.xor, input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """Flip every bit."""
    return wrap(~checked(input)._array)


def isnan(input: Tensor) -> Tensor:
    """Say where a value is NaN."""
    return wrap(xp_of(checked(input)).isnan(input._array))


def isinf(input: Tensor) -> Tensor:
    """Say where a value is infinite."""
    return wrap(xp_of(checked(input)).isinf(input._array))


def isfinite(input: Tensor) -> Tensor:
    """Say where a value is neither NaN nor infinite."""
    return wrap(xp_of(checked(input)).isfinite(input._array))


def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and values."""
    return checked(input).shape == checked(other).shape and bool(to_host(eq(input, other)._array.all()))


@op
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Say whether `|input - other| <= atol + rtol * |other|` everywhere."""
    a, b = operands(input, other)
    return bool(to_host(xp_of(a, b).isclose(a.array, b.array, rtol, atol, equal_nan).all()))
