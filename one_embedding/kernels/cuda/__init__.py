"""The GPU kernels: CUDA C++, compiled by CuPy on first use. They run on the current stream, and never wait.

`Kernels`, in `kernels/protocols.py`, describes the calls.
"""

import typing

from ..._namespaces import public_names
from .cache import *
from .dense import *
from .layers import *
from .memory import *
from .routing import *
from .streams import *
from .tables import *
from .update import *

if not typing.TYPE_CHECKING:  # mypy would read a computed `__all__` as empty, and find none of the protocol's calls
    __all__ = public_names(globals())
