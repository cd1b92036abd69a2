"""What the built-in layers share."""

import inspect
import math
import os

from ..._tensor import Tensor
from .. import init
from ..module import Module


class Layer(Module):
    """A module that keeps its constructor's arguments as attributes of the same names."""

    def extra_repr(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))


def refuse_channels_last(layer: Module) -> None:
    """Under this variable OneFlow's image layers read their input in another order, and ours would misread it."""
    if os.environ.get("ONEFLOW_ENABLE_NHWC") == "1":
        raise NotImplementedError(
            f"{type(layer).__name__} takes channels first only. Unset ONEFLOW_ENABLE_NHWC, and permute the input."
        )


def reset_uniformly(weight: Tensor, bias: Tensor | None) -> None:
    bound = 1 / math.sqrt(fan_in) if (fan_in := weight.shape[1:].numel()) else 0.0
    for tensor in (weight, bias):
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)
