"""Layers, and the means to build models from them."""

from .._namespaces import public_names
from . import common_types, functional, graph, image, init, parallel, utils
from .graph import Graph as Graph
from .module import Module as Module
from .modules.activation import *
from .modules.attention import *
from .modules.containers import *
from .modules.convolution import *
from .modules.linear import *
from .modules.lookups import *
from .modules.loss import *
from .modules.normalisation import *
from .modules.padding import *
from .modules.pooling import *
from .modules.readers import *
from .modules.recurrent import *
from .modules.resizing import *
from .parameter import Parameter as Parameter

__all__ = public_names(globals(), "common_types", "functional", "graph", "image", "init", "parallel", "utils")
