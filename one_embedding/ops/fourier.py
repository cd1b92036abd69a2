"""Discrete Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core import dtypes
from ..core.base import wrap
from ..core.devices import DeviceLike
from ..core.recording import record
from .boundary import ShapeError, op
from .common import Dims, axes_of, axis_of, counting, float_only, floating, one_of, widened, xp_of
from .creation import DType, tensor
from .layers.padding import pad_constant

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _opposite(norm: str | None) -> str:
    """Return the scaling under which the inverse transform is this one's adjoint."""
    return _OPPOSITE[one_of("norm", norm or "backward", *_OPPOSITE)]


def _fitted(input: Tensor, size: int | None, dim: int) -> tuple[Tensor, int]:
    """Cut or pad a dimension to a size."""
    x = widened(floating(input))
    have, axis = x.size(dim), axis_of(dim, x.ndim)
    size = have if size is None or size == -1 else size
    if size < 1:
        raise ShapeError(f"cannot transform {size} points.")
    return x if size == have else pad_constant(x, [0, 0] * (x.ndim - 1 - axis) + [0, size - have]), axis


def _transform(
    name: str, x: Tensor, size: int, axis: int, norm: str | None, rule: Callable[[Tensor], Tensor]
) -> Tensor:
    _opposite(norm)
    return record(name, getattr(xp_of(x).fft, name)(x._array, size, axis, norm), (x, rule))


@op
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Transform along a dimension, cut or padded to `n`. `norm` is "backward", "ortho" or "forward"."""
    x, axis = _fitted(input, n, dim)
    return _transform("fft", x, x.shape[axis], axis, norm, lambda g: ifft(g, None, axis, _opposite(norm)))


@op
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Undo `fft`."""
    x, axis = _fitted(input, n, dim)
    return _transform("ifft", x, x.shape[axis], axis, norm, lambda g: fft(g, None, axis, _opposite(norm)))


@op
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Transform real values, and keep the frequencies that are not negative."""
    x, axis = _fitted(float_only(floating(input)), n, dim)
    size = x.shape[axis]
    return _transform("rfft", x, size, axis, norm, lambda g: ifft(g, size, axis, _opposite(norm)))


@op
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Undo `rfft`, for a signal of `n` points: by default an even number."""
    size = 2 * (input.size(dim) - 1) if n is None or n == -1 else n
    if size < 1:
        raise ValueError(f"cannot make a signal of {size} points.")
    x, axis = _fitted(input.to(dtypes.complex_of(input.dtype)), size // 2 + 1, dim)

    def rule(g: Tensor) -> Tensor:
        bins = counting(size // 2 + 1, g, g.ndim - 1 - axis)
        is_mirrored = (bins > 0) & (2 * bins < size)  # such a bin stands for its conjugate too, so it counts twice
        return rfft(g, None, axis, _opposite(norm)) * wrap(1 + is_mirrored)

    return _transform("irfft", x, size, axis, norm, rule)


@op
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Return the real transform of a Hermitian signal, given its first half."""
    return irfft(input.conj(), n, dim, _opposite(norm))


@op
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """Undo `hfft`."""
    return rfft(input, n, dim, _opposite(norm)).conj()


def _steps(input: Tensor, sizes: Sequence[int] | None, dim: Dims) -> list[tuple[int | None, int]]:
    axes = axes_of(range(-len(sizes), 0) if dim is None and sizes is not None else dim, input.ndim)
    if not axes or (sizes is not None and len(sizes) != len(axes)):
        raise ShapeError(f"the sizes {sizes} do not fit the dimensions {axes}.")
    return list(zip([None] * len(axes) if sizes is None else sizes, axes, strict=True))


def _each(transform: Callable[..., Tensor], x: Tensor, steps: list[tuple[int | None, int]], norm: str | None) -> Tensor:
    for size, axis in steps:
        x = transform(x, size, axis, norm)
    return x


def _along_all(
    transform: Callable[..., Tensor], x: Tensor, sizes: Sequence[int] | None, dim: Dims, norm: str | None
) -> Tensor:
    if not x.ndim and sizes is None and dim is None:
        return transform(x[None], norm=norm)[0]
    return _each(transform, x, _steps(x, sizes, dim), norm)


@op
def fftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """`fft` along several dimensions, by default all, cut or padded to the sizes `s`."""
    return _along_all(fft, input, s, dim, norm)


@op
def ifftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """Undo `fftn`."""
    return _along_all(ifft, input, s, dim, norm)


@op
def rfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """`fftn` of real values, one-sided in the last of the dimensions."""
    *others, last = _steps(input, s, dim)
    return _each(fft, rfft(input, *last, norm), others, norm)


@op
def irfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
    """Undo `rfftn`."""
    *others, (size, axis) = _steps(input, s, dim)
    return irfft(_each(ifft, input, others, norm), size, axis, norm)


@op
def fft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn` over two dimensions."""
    return fftn(input, s, dim, norm)


@op
def ifft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn` over two dimensions."""
    return ifftn(input, s, dim, norm)


@op
def rfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn` over two dimensions."""
    return rfftn(input, s, dim, norm)


@op
def irfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn` over two dimensions."""
    return irfftn(input, s, dim, norm)


@op
def fftfreq(
    n: int, d: float = 1.0, *, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return the frequencies of `fft`'s results, for samples `d` apart."""
    return tensor(
        np.fft.fftfreq(n, d) if n else [],
        dtype=dtype or dtypes.get_default_dtype(),
        device=device,
        requires_grad=requires_grad,
    )


@op
def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DType = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return the frequencies of `rfft`'s results, for samples `d` apart."""
    if n < 0:
        raise ShapeError(f"n must not be negative, but got {n}.")
    return tensor(
        np.arange(n // 2 + 1) / (n * d),
        dtype=dtype or dtypes.get_default_dtype(),
        device=device,
        requires_grad=requires_grad,
    )


@op
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move the zero frequency to the middle."""
    axes = axes_of(dim, input.ndim)
    return input.roll([input.shape[axis] // 2 for axis in axes] or 0, axes)


@op
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    axes = axes_of(dim, input.ndim)
    return input.roll([-(input.shape[axis] // 2) for axis in axes] or 0, axes)
