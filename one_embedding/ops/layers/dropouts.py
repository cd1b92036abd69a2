"""Dropout. Each mask takes one number from the generator, and is computed from it on the input's device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.generator import Generator, numbers
from ...core.recording import record
from ...kernels import capture, kernels_for
from ...kernels.masks import Mask
from ..boundary import ShapeError, op
from ..common import cast_to, packed, widened, xp_of
from ..inplace import maybe_inplace
from .activation import SELU_ALPHA, SELU_SCALE

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def check_dropout_rate(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A dropout rate must be between 0 and 1, but got {p}.")
    return p


def draw_mask(p: float, generator: Generator | None = None) -> Mask:
    def draw() -> int:
        return int(numbers(generator).integers(2**63))

    recording = capture.state.recording
    return Mask.at_rate(recording.drawn(draw) if recording is not None and recording.is_whole_step else draw(), p)


def _masked(x: Tensor, mask: Mask) -> Tensor:
    if x.dtype._is_narrow:
        return cast_to(_masked(widened(x), mask), x.dtype)
    if not x.dtype.is_floating_point:
        kept = cast_to(_kept(x, x.shape, mask), x.dtype)
        return x * (kept * mask.scale if mask.scale else kept)
    kernels = kernels_for(x._array)
    array = kernels.empty(x._array.shape, x._array.dtype)
    kernels.dropout(packed(x), mask, array)
    return record("dropout", array, (x, lambda g: _masked(g, mask)))


def _kept(like: Tensor, shape: Sequence[int], mask: Mask) -> Tensor:
    return _masked(wrap(xp_of(like).ones(tuple(shape), "float32")), mask) > 0


@op
def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    generator: Generator | None = None,
    *,
    addend: Tensor | None = None,
) -> Tensor:
    """In training, zero each value with probability `p` and scale the rest up to match. Then add `addend`."""
    result = input
    if check_dropout_rate(p) > 0 and training:
        result = maybe_inplace(_masked, inplace)(input, draw_mask(p, generator))
    return result if addend is None else result + addend


def _alpha_dropout(input: Tensor, p: float, training: bool, mask_shape: Sequence[int]) -> Tensor:
    if check_dropout_rate(p) == 0 or not training:
        return input
    lowest = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * lowest**2)) ** -0.5 if p < 1 else 0
    return (input.masked_fill(~_kept(input, mask_shape, draw_mask(p)), lowest) - p * lowest) * scale


@op
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`: dropped values take its lower limit, and the result keeps a mean of 0 and a variance of 1."""
    return maybe_inplace(_alpha_dropout, inplace)(input, p, training, input.shape)


@op
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return maybe_inplace(_alpha_dropout, inplace)(input, p, training, input.shape[:2] + (1,) * (input.ndim - 2))


@op
def drop_channels(x: Tensor, rank: int, p: float, training: bool, generator: Generator | None = None) -> Tensor:
    """As in PyTorch, a tensor of `rank + 1` dimensions is one sample, except for images."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"expected {rank + 1} or {rank + 2} dimensions, but got {tuple(x.shape)}.")
    leading = 2 if rank == 2 else x.ndim - rank
    ones = x.new_ones(x.shape[:leading] + (1,) * (x.ndim - leading))
    return x * dropout(ones, p, generator=generator) if check_dropout_rate(p) > 0 and training else x


@op
def dropout1d(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of signals."""
    return drop_channels(x, 1, p, training)


@op
def dropout2d(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of images."""
    return drop_channels(x, 2, p, training)


@op
def dropout3d(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of volumes."""
    return drop_channels(x, 3, p, training)
