"""Padding layers. Each takes one size for all sides, or pairs that start from the last dimension."""

import sys

from ..._tensor import Tensor
from ...ops.common import Ints, per_dimension
from .. import functional
from .layer import Layer

__all__ = [
    "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReplicationPad1d",
    "ReplicationPad2d", "ZeroPad2d",
]  # fmt: skip


class _Pad(Layer):
    _rank: int
    _mode = "constant"
    value: float = 0

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = per_dimension("padding", padding, 2 * self._rank, -sys.maxsize)

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Ints, value: float = 0) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads signals `(batch, channels, width)` with a value."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads images `(batch, channels, height, width)` with a value."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads volumes `(batch, channels, depth, height, width)` with a value."""

    _rank = 3


class ZeroPad2d(_Pad):
    """Pads images `(batch, channels, height, width)` with zeros."""

    _rank = 2


class ReflectionPad1d(_Pad):
    """Pads signals `(batch, channels, width)` with their mirror images."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads images `(batch, channels, height, width)` with their mirror images."""

    _rank, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Pads signals `(batch, channels, width)` by repeating their edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads images `(batch, channels, height, width)` by repeating their edges."""

    _rank, _mode = 2, "replicate"
