"""Pooling layers."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._tensor import Tensor
from ...ops.common import Ints
from .. import functional
from .layer import Layer, refuse_channels_last

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d",
    "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _MaxPool(Layer):
    _function: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, x: Tensor) -> Any:
        return self._function(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.return_indices, self.ceil_mode
        )


class _AvgPool(Layer):
    _function: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = 0,
    ) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, x: Tensor) -> Tensor:
        return self._function(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class _AdaptiveAvgPool(Layer):
    _function: Callable[..., Any]

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.output_size = output_size

    def forward(self, x: Tensor) -> Tensor:
        return self._function(x, self.output_size)


class _AdaptiveMaxPool(Layer):
    _function: Callable[..., Any]

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, x: Tensor) -> Any:
        return self._function(x, self.output_size, self.return_indices)


class _MaxUnpool(Layer):
    _function: Callable[..., Any]

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding

    def forward(self, x: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._function(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxPool1d(_MaxPool):
    """Takes the largest value in each window of signals `(batch, channels, width)`."""

    _function = staticmethod(functional.max_pool1d)


class MaxPool2d(_MaxPool):
    """Takes the largest value in each window of images `(batch, channels, height, width)`."""

    _function = staticmethod(functional.max_pool2d)


class MaxPool3d(_MaxPool):
    """Takes the largest value in each window of volumes `(batch, channels, depth, height, width)`."""

    _function = staticmethod(functional.max_pool3d)


class AvgPool1d(_AvgPool):
    """Averages each window of signals `(batch, channels, width)`."""

    _function = staticmethod(functional.avg_pool1d)


class AvgPool2d(_AvgPool):
    """Averages each window of images `(batch, channels, height, width)`."""

    _function = staticmethod(functional.avg_pool2d)


class AvgPool3d(_AvgPool):
    """Averages each window of volumes `(batch, channels, depth, height, width)`."""

    _function = staticmethod(functional.avg_pool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Averages signals `(batch, channels, width)` down to `output_size`."""

    _function = staticmethod(functional.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages images `(batch, channels, height, width)` down to `output_size`."""

    _function = staticmethod(functional.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Averages volumes `(batch, channels, depth, height, width)` down to `output_size`."""

    _function = staticmethod(functional.adaptive_avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Takes the maxima that bring signals down to `output_size`."""

    _function = staticmethod(functional.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Takes the maxima that bring images down to `output_size`."""

    _function = staticmethod(functional.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Takes the maxima that bring volumes down to `output_size`."""

    _function = staticmethod(functional.adaptive_max_pool3d)


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima of signals back at their indices, among zeros."""

    _function = staticmethod(functional.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima of images back at their indices, among zeros."""

    _function = staticmethod(functional.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima of volumes back at their indices, among zeros."""

    _function = staticmethod(functional.max_unpool3d)
