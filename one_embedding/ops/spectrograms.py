"""The short-time Fourier transform."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .boundary import op
from .common import check_ndim, float_only
from .complex_numbers import view_as_real
from .fourier import fft, ifft, irfft, rfft
from .layers.padding import pad, pad_constant
from .layers.sliding import Geometry, overlap_add

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["istft", "stft"]  # fmt: skip


def _framing(
    like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """Return the hop, and the window centred in `n_fft` points."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft or (window is not None and window.shape != (length,)):
        raise ValueError(f"expected a positive hop and a window of {length} points, within n_fft={n_fft}.")
    left = (n_fft - length) // 2
    return hop, pad_constant(like.real.new_ones(length) if window is None else window, (left, n_fft - length - left))


@op
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """Transform overlapping frames of a signal or a batch, into `(..., frequency, frame)`.

    For a real signal, the result is in `view_as_real`'s form unless `return_complex`.
    """
    check_ndim(float_only(input, complex_too=True), 1, 2)
    hop, window = _framing(input, n_fft, hop_length, win_length, window)
    signal = pad(input[None], (n_fft // 2,) * 2, pad_mode)[0] if center else input
    frames = signal.unfold(-1, n_fft, hop) * window
    transform = rfft if (not frames.dtype.is_complex if onesided is None else onesided) else fft
    result = transform(frames, norm="ortho" if normalized else None).transpose(-1, -2).contiguous()
    return result if (frames.dtype.is_complex if return_complex is None else return_complex) else view_as_real(result)


@op
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Undo `stft`, given its complex result, and cut or pad the signal to `length`."""
    check_ndim(input, 2, 3)
    hop, window = _framing(input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    if not input.dtype.is_complex or input.shape[-2] != bins or (onesided and return_complex):
        raise ValueError(f"expected {bins} complex frequencies, and all {n_fft} of them for a complex result.")
    frames = (ifft if return_complex else irfft)(input, n_fft, -2, "ortho" if normalized else None) * window[:, None]
    total, start = n_fft + hop * (input.shape[-1] - 1), n_fft // 2 * center
    geometry, wanted = (
        Geometry.of((total,), n_fft, hop),
        slice(start, total - start if length is None else start + length),
    )
    envelope = overlap_add((window * window)[:, None].expand(frames.shape[-2:]), geometry)[wanted]
    if (envelope.abs() < 1e-11).any():
        raise ValueError("the windows leave gaps, so the signal cannot be recovered. Use a smaller hop.")
    signal = overlap_add(frames, geometry)[..., wanted] / envelope
    return pad_constant(signal, (0, 0 if length is None else length - signal.shape[-1]))
