"""Operators that OneFlow also has at its top, under other arguments."""

from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor
from ..core.devices import DeviceLike
from ..core.placements import Placement, Sbp
from ..ops.creation import DType
from ..ops.layers import average_pooling


def new_ones(
    x: Tensor, size: Sequence[int] | None = None, dtype: DType = None, device: DeviceLike | None = None,
    placement: Placement = None, sbp: Sbp = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """Return ones of another tensor's dtype and device, and with no `size` of its shape."""
    return x.new_ones(size=size, dtype=dtype, device=device, placement=placement, sbp=sbp, requires_grad=requires_grad)


def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """`nn.functional.adaptive_avg_pool1d`."""
    return average_pooling.adaptive_avg_pool1d(input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """`nn.functional.adaptive_avg_pool2d`."""
    return average_pooling.adaptive_avg_pool2d(input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`nn.functional.adaptive_avg_pool3d`."""
    return average_pooling.adaptive_avg_pool3d(input, output_size)
