"""Convolution layers."""

from collections.abc import Callable
from typing import Any

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...ops.common import Ints, one_of, per_dimension
from ...ops.creation import DType, empty
from ...ops.layers.convolution import padding_pairs
from ...store.errors import OptionError
from .. import functional
from ..parameter import Parameter
from .layer import Layer, refuse_channels_last, reset_uniformly

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Fold", "Unfold",
]  # fmt: skip


class _Filters(Layer):
    _rank: int
    _function: Callable[..., Tensor]

    def _make_filters(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        dilation: Ints,
        groups: int,
        bias: bool,
        transposed: bool,
        **where: Any,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise OptionError(
                f"{type(self).__name__}: {in_channels} and {out_channels} channels do not make {groups} groups."
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_dimension("kernel_size", kernel_size, self._rank, 1)
        self.stride = per_dimension("stride", stride, self._rank, 1)
        self.dilation = per_dimension("dilation", dilation, self._rank, 1)
        rows, columns = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = Parameter(empty(rows, columns // groups, *self.kernel_size, **where))
        self.register_parameter("bias", Parameter(empty(out_channels, **where)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self.weight, self.bias)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        refuse_channels_last(self)
        self._make_filters(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, False, device=device, dtype=dtype
        )
        self.padding = padding if isinstance(padding, str) else per_dimension("padding", padding, self._rank)
        self.padding_mode = one_of("padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        self._pairs = padding_pairs(padding, self.kernel_size, stride, dilation)

    def forward(self, x: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return self._function(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        padded = functional.pad(x, self._pairs, self.padding_mode)
        return self._function(padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        refuse_channels_last(self)
        self.padding_mode = one_of("padding_mode", padding_mode, "zeros")
        self._make_filters(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, True, device=device, dtype=dtype
        )
        self.padding = per_dimension("padding", padding, self._rank)
        self.output_padding = per_dimension("output_padding", output_padding, self._rank)

    def forward(self, x: Tensor) -> Tensor:
        return self._function(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )


class Conv1d(_Conv):
    """Slides learnt filters over signals `(batch, channels, width)`."""

    _rank, _function = 1, staticmethod(functional.conv1d)


class Conv2d(_Conv):
    """Slides learnt filters over images `(batch, channels, height, width)`."""

    _rank, _function = 2, staticmethod(functional.conv2d)


class Conv3d(_Conv):
    """Slides learnt filters over volumes `(batch, channels, depth, height, width)`."""

    _rank, _function = 3, staticmethod(functional.conv3d)


class ConvTranspose1d(_ConvTranspose):
    """Spreads signals `(batch, channels, width)` through learnt filters."""

    _rank, _function = 1, staticmethod(functional.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """Spreads images `(batch, channels, height, width)` through learnt filters."""

    _rank, _function = 2, staticmethod(functional.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """Spreads volumes `(batch, channels, depth, height, width)` through learnt filters."""

    _rank, _function = 3, staticmethod(functional.conv_transpose3d)


class Unfold(Layer):
    """Copies the windows of images into `(batch, channels * kernel elements, windows)`."""

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding = kernel_size, dilation, padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        return functional.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Layer):
    """Adds `Unfold`'s windows back into images of `output_size`."""

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return functional.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
