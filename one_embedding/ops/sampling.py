"""Random tensors. Numbers are drawn on the host, so a seed gives the same ones on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.devices import DeviceLike
from ..core.generator import Generator, numbers
from ..core.placements import Placement, Sbp
from .boundary import op
from .common import Ints, check_ndim, checked, constant, float_only, listed, shape_of, sizes_of
from .creation import DType, as_tensor, leaf, like
from .inplace import copy_, store_in
from .searching import searchsorted

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm",
]  # fmt: skip


def _float_type(dtype: DType) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"Random fractions need a floating-point dtype, but got {dtype}. Use randint for integers.")
    return (dtype or dtypes.get_default_dtype())._numpy


@op
def rand(
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw uniformly from [0, 1)."""
    dtype = dtype or dtypes.get_default_dtype()
    kind = _float_type(dtype)
    array = numbers(generator).random(shape_of(sizes, size), np.float64 if kind == np.float64 else np.float32)
    if dtype._is_narrow:
        grain = dtypes.finfo(dtype).eps / 2
        array = (np.floor(array / grain) * grain).astype(kind)  # rounding to nearest could give 1
    return leaf(array, device, placement, sbp, requires_grad)


@op
def randn(
    *sizes: Any,
    size: Ints | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw from the standard normal distribution."""
    kind = _float_type(dtype)
    array = numbers(generator).standard_normal(shape_of(sizes, size), np.float64 if kind == np.float64 else np.float32)
    return leaf(array.astype(kind, copy=False), device, placement, sbp, requires_grad)


@op
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw integers from [low, high), as `randint(low, high, size)` or `randint(high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    array = numbers(generator).integers(low, high, sizes_of([size]))
    return leaf(array.astype((dtype or dtypes.int64)._numpy, copy=False), device, placement, sbp, requires_grad)


@op
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the integers below `n` in random order."""
    if n < 0:
        raise ValueError(f"n must not be negative, but got {n}.")
    return leaf(
        numbers(generator).permutation(n).astype((dtype or dtypes.int64)._numpy), device, placement, sbp, requires_grad
    )


@op
def rand_like(
    input: Tensor,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """`rand` with another tensor's shape, dtype and device."""
    drawn = rand(input.shape, dtype=dtype or input.dtype, generator=generator)
    return leaf(drawn._array, *like(input, dtype, device, placement)[1:], sbp, requires_grad)


@op
def randn_like(
    input: Tensor,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randn` with another tensor's shape, dtype and device."""
    drawn = randn(input.shape, dtype=dtype or input.dtype, generator=generator)
    return leaf(drawn._array, *like(input, dtype, device, placement)[1:], sbp, requires_grad)


@op
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint` with another tensor's shape, dtype and device."""
    drawn = randint(low, high, input.shape, dtype=dtype or input.dtype, generator=generator)
    return leaf(drawn._array, *like(input, dtype, device, placement)[1:], sbp, requires_grad)


@op
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Ints | None = None,
    *,
    out: Tensor | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    generator: Generator | None = None,
    placement: Placement = None,
    sbp: Sbp = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw from normal distributions: `size` times from one, or once for each element of tensors."""
    if as_tensor(std < 0).any():
        raise ValueError(f"std must not be negative, but got {std}.")
    mean, std = (x.detach() if isinstance(x, TensorBase) else x for x in (mean, std))
    model = out if out is not None else mean + std
    if isinstance(model, TensorBase):
        dtype, device, placement = like(checked(model), dtype, device, placement)
    shape = checked(mean + std).shape if size is None else listed(size)
    result = randn(shape, dtype=dtype, device=device, placement=placement, sbp=sbp, generator=generator) * std + mean
    return store_in(out, result).requires_grad_(requires_grad)


@op
def bernoulli(
    input: Tensor,
    p: float | None = None,
    *,
    dtype: DType = dtypes.float32,
    generator: Generator | None = None,
    inplace: bool = False,
) -> Tensor:
    """Draw ones with the probabilities in `input`, or with the one probability `p`, and otherwise zeros."""
    chances = float_only(input).numpy() if p is None else np.asarray(p)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("probabilities must be between 0 and 1.")
    drawn = constant(numbers(generator).random(input.shape) < chances, input, dtype)
    return copy_(input, drawn) if inplace else drawn


@op
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Draw positions along the last dimension, in proportion to the weights there."""
    check_ndim(float_only(input), 1, 2)
    weights, stream = np.atleast_2d(input.numpy()).astype(np.float64), numbers(generator)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.sum(1).all()):
        raise ValueError("weights must be finite and not negative, with a positive sum in each row.")
    if num_samples < 1 or (not replacement and num_samples > weights.shape[1]):
        raise ValueError(f"cannot draw {num_samples} samples from {weights.shape[1]} weights.")
    if replacement:
        totals = weights.cumsum(1)
        points = stream.random((len(weights), num_samples)) * totals[:, -1:]
        drawn = searchsorted(wrap(totals), wrap(points), right=True).numpy()
    else:  # an exponential race, in which heavier weights tend to come first
        drawn = np.argsort(stream.exponential(size=weights.shape) / weights, 1)[:, :num_samples]
    return constant(drawn.reshape(*input.shape[:-1], num_samples), input, dtypes.int64)


@op
def uniform_(input: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from [a, b)."""
    if a > b:
        raise ValueError(f"expected a <= b, but got a={a} and b={b}.")
    drawn = rand(input.shape, dtype=input.dtype, generator=generator) * (b - a) + a
    return copy_(input, drawn.masked_fill(drawn >= b, a))  # rounding can give b, which PyTorch also turns into a


@op
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a normal distribution."""
    return copy_(input, normal(mean, std, input.shape, dtype=input.dtype, generator=generator))


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"{name} must be positive, but got {value}.")
    return value


@op
def cauchy_(input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a Cauchy distribution."""
    return copy_(
        float_only(input), median + _positive("sigma", sigma) * numbers(generator).standard_cauchy(input.shape)
    )


@op
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from the exponential distribution of rate `lambd`."""
    return copy_(float_only(input), numbers(generator).exponential(1 / _positive("lambd", lambd), input.shape))


@op
def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws whose logarithms are normal, with this mean and deviation."""
    return copy_(float_only(input), numbers(generator).lognormal(mean, _positive("std", std), input.shape))


@op
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, each of probability `p`."""
    if not 0 < p < 1:
        raise ValueError(f"p must be between 0 and 1, but got {p}.")
    return copy_(input, numbers(generator).geometric(p, input.shape))


@op
def random_(
    input: Tensor, low: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers from [low, to), or below a lone argument. By default, any from 0 that the dtype holds."""
    if input.dtype.is_floating_point:
        most = round(2 / dtypes.finfo(input.dtype).eps)
    else:
        most = 1 if input.dtype is dtypes.bool else dtypes.iinfo(input.dtype).max
    first, last = (0, most if low is None else low - 1) if to is None else (low or 0, to - 1)
    least = -(most + 1) if input.dtype.is_signed else 0
    if first > last or (not input.dtype.is_floating_point and (last > most or first < least)):
        raise ValueError(f"cannot draw {input.dtype} values from {first} to {last}.")
    return copy_(input, numbers(generator).integers(first, last, input.shape, endpoint=True))


@op
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones at the probability `p`, or at those in a tensor, and otherwise zeros."""
    chances = (
        p.expand(input.shape) if isinstance(p, TensorBase) else constant(p, input, dtypes.float64).expand(input.shape)
    )
    return copy_(input, bernoulli(chances, generator=generator))
