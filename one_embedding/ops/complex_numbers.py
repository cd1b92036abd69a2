"""Complex numbers and their parts. As in PyTorch, a gradient is taken with respect to the conjugate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core import dtypes
from ..core.recording import record, record_view
from .boundary import DTypeError, op
from .common import check_alike, float_only, widened
from .joining import stack
from .shape import broadcast_tensors

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "angle", "complex", "conj", "imag", "is_complex", "polar", "real", "view_as_complex", "view_as_real",
]  # fmt: skip


@op
def is_complex(input: Tensor) -> bool:
    """Say whether the dtype is complex."""
    return input.dtype.is_complex


@op
def conj(input: Tensor) -> Tensor:
    """Return the conjugate, or a real tensor itself."""
    return record("conj", input._array.conj(), (input, conj)) if input.dtype.is_complex else input


def adjoint(matrices: Tensor) -> Tensor:
    return conj(matrices).transpose(-1, -2)


@op
def real(input: Tensor) -> Tensor:
    """View the real part."""
    return record_view("real", input, input._array.real, real, lambda g: g) if input.dtype.is_complex else input


@op
def imag(input: Tensor) -> Tensor:
    """View the imaginary part."""
    if not input.dtype.is_complex:
        raise DTypeError(f"a {input.dtype} tensor has no imaginary part.")
    return record_view("imag", input, input._array.imag, imag, lambda g: g * 1j)


@op
def angle(input: Tensor) -> Tensor:
    """Return the angle from the positive real axis."""
    z = input.to(dtypes.complex_of(input.dtype))
    return imag(z).atan2(real(z))


@op
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Join real and imaginary parts."""
    check_alike(float_only(real), imag)
    return view_as_complex(stack(broadcast_tensors(widened(real), widened(imag)), -1))


@op
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Make complex numbers from their lengths and angles."""
    check_alike(float_only(abs), angle)
    return complex(abs * angle.cos(), abs * angle.sin())


@op
def view_as_real(input: Tensor) -> Tensor:
    """Return the real and imaginary parts in a last dimension of size two. It is a copy."""
    return stack([real(input), imag(input)], -1)


@op
def view_as_complex(input: Tensor) -> Tensor:
    """Undo `view_as_real`. It is a copy."""
    if float_only(input).shape[-1:] != (2,):
        raise ValueError(f"the last dimension must have size 2, but the shape is {tuple(input.shape)}.")
    pairs = widened(input)._array.copy(order="C").view(dtypes.complex_of(input.dtype)._numpy)
    return record("view_as_complex", pairs.reshape(input.shape[:-1]), (input, view_as_real))
