"""The layers as functions."""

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

__all__ = public_names(globals())
