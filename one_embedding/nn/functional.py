"""The layers as functions."""

from typing import Any as _Any

from .._namespaces import public_names
from ..ops.layers.activation import *
from ..ops.layers.attention import *
from ..ops.layers.average_pooling import *
from ..ops.layers.classification import *
from ..ops.layers.convolution import *
from ..ops.layers.ctc import *
from ..ops.layers.distances import *
from ..ops.layers.dropouts import *
from ..ops.layers.grids import *
from ..ops.layers.gumbel import *
from ..ops.layers.linear import *
from ..ops.layers.lookups import *
from ..ops.layers.loss import *
from ..ops.layers.max_pooling import *
from ..ops.layers.normalisation import *
from ..ops.layers.padding import *
from ..ops.layers.resizing import *
from ..ops.layers.sliding import *
from ..ops.layers.softmaxes import *
from ..ops.trigonometry import tanh as tanh
from ..ops.unary import sigmoid as sigmoid

__all__ = public_names(globals(), "upsample")


def __getattr__(name: str) -> _Any:
    """`upsample` is OneFlow's other name for a layer, and the layers import this module."""
    if name != "upsample":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .modules.resizing import Upsample

    return Upsample
