"""Layers that change resolution."""

from typing import Any

from ..._tensor import Tensor
from ...ops.common import Ints, per_dimension
from ...store.errors import OptionError
from .. import functional
from .layer import Layer

__all__ = ["PixelShuffle", "Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]  # fmt: skip


class Upsample(Layer):
    """Resizes to a size or by a factor, in one of the modes of `interpolate`."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners = align_corners

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


class UpsamplingNearest2d(Upsample):
    """Resizes images by repeating pixels."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Resizes images bilinearly, with their corners aligned."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Layer):
    """Trades channels for height and width, by one factor or by one for each."""

    def __init__(
        self,
        upscale_factor: int | None = None,
        h_upscale_factor: int | None = None,
        w_upscale_factor: int | None = None,
    ) -> None:
        super().__init__()
        pair: Any = (h_upscale_factor, w_upscale_factor)
        if pair.count(None) != (0 if upscale_factor is None else 2):
            raise OptionError("PixelShuffle: give upscale_factor, or both h_upscale_factor and w_upscale_factor.")
        factors = per_dimension("the factor", pair if upscale_factor is None else upscale_factor, 2, 1)
        self.h_upscale_factor, self.w_upscale_factor = factors

    def forward(self, input: Tensor) -> Tensor:
        return functional.pixel_shuffle(input, (self.h_upscale_factor, self.w_upscale_factor))
