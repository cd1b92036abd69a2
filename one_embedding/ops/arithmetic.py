"""Elementwise operators on two or more inputs, with broadcasting and type promotion."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.recording import Operand, record
from .boundary import op
from .common import NUMBERS, Value, check_alike, checked, float_only, one_of, operands, xp_of
from .inplace import in_place, maybe_inplace
from .where import where

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "add", "addcdiv", "addcmul", "div", "divide", "float_power", "floor_divide", "fmod", "lerp", "mul", "multiply",
    "nextafter", "pow", "sub",
]  # fmt: skip


class IntegerDivisionByZero(RuntimeError, ZeroDivisionError):
    """PyTorch raises the first of these, and Python the second."""


def _conjugate(operand: Operand) -> Any:
    return operand.saved.conj() if isinstance(operand.value, TensorBase) else operand.value.conjugate()


def _as_tensors(a: Operand, b: Operand) -> tuple[Any, Any]:
    """Return both saved operands, a number among them as a 0-d tensor."""
    x, y = a.saved, b.saved
    if not isinstance(x, TensorBase):
        x = y.new_full((), x)
    return x, y if isinstance(y, TensorBase) else x.new_full((), y)


@op
def add(input: Any = None, other: Any = None, *, alpha: float = 1, inplace: bool = False, inputs: Any = None) -> Tensor:
    """Return `input + alpha * other`, or the sum of one list of tensors."""
    if other is None:
        terms = input if inputs is None else inputs
        if not isinstance(terms, list | tuple) or not terms or alpha != 1:
            raise TypeError("expected two operands, or one list of tensors.")
        return functools.reduce(maybe_inplace(add, inplace), terms)
    if inplace:
        return in_place(add)(input, other, alpha=alpha)
    a, b = operands(input, other if alpha == 1 else other * alpha)
    return record("add", a.array + b.array, (a, lambda g: g), (b, lambda g: g))


@op
def sub(input: Value, other: Value, *, alpha: float = 1, inplace: bool = False) -> Tensor:
    """Return `input - alpha * other`."""
    if inplace:
        return in_place(sub)(input, other, alpha=alpha)
    a, b = operands(input, other if alpha == 1 else other * alpha)
    return record("sub", a.array - b.array, (a, lambda g: g), (b, lambda g: -g))


@op
def mul(input: Value, other: Value, *, inplace: bool = False) -> Tensor:
    """Multiply elementwise."""
    if inplace:
        return in_place(mul)(input, other)
    a, b = operands(input, other)
    return record("mul", a.array * b.array, (a, lambda g: g * _conjugate(b)), (b, lambda g: g * _conjugate(a)))


@op
def div(input: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    """Divide elementwise. Integers give float32, unless the result is rounded, by "floor" or "trunc"."""
    if one_of("rounding_mode", rounding_mode, None, "floor", "trunc") == "floor":
        return floor_divide(input, other)
    if rounding_mode == "trunc":
        rest = fmod(input, other)
        return div(input, other).trunc() if rest.dtype.is_floating_point else floor_divide(input - rest, other)
    a, b = operands(input, other, as_float=True)
    rules = (a, lambda g: g / _conjugate(b)), (b, lambda g: -g * (a.saved / b.saved / b.saved).conj())
    return record("div", a.array / b.array, *rules)


@op
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    return input + value * tensor1 * tensor2


@op
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""
    return input + value * tensor1 / tensor2


@op
def lerp(input: Tensor, end: Tensor, weight: Value) -> Tensor:
    """Return `input + weight * (end - input)`."""
    check_alike(float_only(input, complex_too=True), end)
    return input + weight * (end - input)


def _divisor(input: Value, other: Value) -> list[Operand]:
    a, b = operands(input, other)
    is_float = any(isinstance(x.value, TensorBase) and x.value.dtype.is_floating_point for x in (a, b))
    if not is_float and not (checked(b.value).all() if isinstance(b.value, TensorBase) else b.value):
        raise IntegerDivisionByZero("Integer division by zero.")
    return [a, b]


@op
def floor_divide(input: Value, other: Value, *, inplace: bool = False) -> Tensor:
    """Divide, and round down."""
    if inplace:
        return in_place(floor_divide)(input, other)
    a, b = _divisor(input, other)
    return record("floor_divide", a.array // b.array, (a, lambda g: g * 0), (b, lambda g: g * 0))


@op
def fmod(input: Value, other: Value, *, inplace: bool = False) -> Tensor:
    """Return the remainder, with the sign of `input`."""
    if inplace:
        return in_place(fmod)(input, other)
    a, b = _divisor(input, other)
    xp = xp_of(a, b)
    rules = (a, lambda g: g), (b, lambda g: -g * wrap(xp.trunc((a.saved / b.saved)._array)))
    return record("fmod", xp.fmod(a.array, b.array), *rules)


@op
def pow(input: Value, exponent: Value, *, inplace: bool = False) -> Tensor:
    """Raise to a power, elementwise."""
    if inplace:
        return in_place(pow)(input, exponent)
    a, b = operands(input, exponent)

    def for_base(g: Tensor) -> Tensor:
        base, power = (value.conj() for value in _as_tensors(a, b))
        return g * power * base ** where(power == 0, 0, power - 1)

    def for_exponent(g: Tensor) -> Tensor:
        base, power = (value.conj() for value in _as_tensors(a, b))
        return g * base**power * where((base == 0) & (power.real >= 0), 1, base).log()

    if isinstance(exponent, TensorBase) and b.array.dtype.kind == "i":
        whole = wrap(a.array ** abs(b.array))  # NumPy refuses an integer's negative power
        return where((b.value < 0) & (abs(a.value) != 1), 0, whole)
    return record("pow", a.array**b.array, (a, for_base), (b, for_exponent))


@op
def float_power(input: Value, exponent: Value) -> Tensor:
    """`pow` in double precision."""
    is_complex = any(np.iscomplexobj(x) if isinstance(x, NUMBERS) else x.dtype.is_complex for x in (input, exponent))
    wide = dtypes.complex128 if is_complex else dtypes.float64
    return pow(*(x if isinstance(x, NUMBERS) else x.to(wide) for x in (input, exponent)))


@op
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the next floating-point value after `input`, toward `other`."""
    a, b = operands(float_only(input), other)
    return record("nextafter", xp_of(a).nextafter(a.array, b.array), (a, lambda g: g * (a.saved != b.saved)))


multiply = mul
divide = div
