"""The GPU kernels: CUDA C++, compiled by CuPy on first use. They run on the current stream, and never wait."""

from ..._namespaces import public_names
from .cache import *
from .dense import *
from .layers import *
from .memory import *
from .routing import *
from .streams import *
from .tables import *
from .update import *

__all__ = public_names(globals())
