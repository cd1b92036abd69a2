"""Random tensors. Numbers are drawn on the host, so a seed gives the same ones on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import dtypes
from ..core.devices import DeviceLike
from ..core.generator import Generator, numbers
from .common import op, sizes_of
from .creation import DType, leaf
from .inplace import copy_

if TYPE_CHECKING:
    from .._tensor import Tensor


def _float_type(dtype: DType) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"Random fractions need a floating-point dtype, but got {dtype}. Use randint for integers.")
    return (dtype or dtypes.float32)._numpy


@op
def rand(
    *size: Any,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw uniformly from [0, 1)."""
    kind = _float_type(dtype)
    array = numbers(generator).random(sizes_of(size), np.promote_types(kind, np.float32))
    if kind == np.float16:
        array = (np.floor(array * 2048) / 2048).astype(kind)  # rounding to nearest could give 1
    return leaf(array, device, requires_grad)


@op
def randn(
    *size: Any,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw from the standard normal distribution."""
    kind = _float_type(dtype)
    array = numbers(generator).standard_normal(sizes_of(size), np.promote_types(kind, np.float32))
    return leaf(array.astype(kind, copy=False), device, requires_grad)


@op
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw integers from [low, high), as `randint(low, high, size)` or `randint(high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    array = numbers(generator).integers(low, high, sizes_of([size]))
    return leaf(array.astype((dtype or dtypes.int64)._numpy, copy=False), device, requires_grad)


@op
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the integers below `n` in random order."""
    return leaf(numbers(generator).permutation(n).astype((dtype or dtypes.int64)._numpy), device, requires_grad)


def uniform_(input: Tensor, a: float = 0, b: float = 1) -> Tensor:
    """Fill with draws from [a, b)."""
    if a > b:
        raise ValueError(f"uniform_: expected a <= b, but got a={a} and b={b}.")
    return copy_(input, rand(input.shape, dtype=input.dtype) * (b - a) + a)


def normal_(input: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """Fill with draws from a normal distribution."""
    if std < 0:
        raise ValueError(f"normal_: expected std >= 0, but got {std}.")
    return copy_(input, randn(input.shape, dtype=input.dtype) * std + mean)
