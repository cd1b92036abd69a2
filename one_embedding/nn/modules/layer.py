"""What the built-in layers share."""

import inspect
import math

from ..._tensor import Tensor
from .. import init
from ..module import Module


class Layer(Module):
    """A module that keeps its constructor's arguments as attributes of the same names."""

    def extra_repr(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))


def reset_uniformly(weight: Tensor, bias: Tensor | None) -> None:
    bound = 1 / math.sqrt(fan_in) if (fan_in := weight.shape[1:].numel()) else 0.0
    for tensor in (weight, bias):
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)
