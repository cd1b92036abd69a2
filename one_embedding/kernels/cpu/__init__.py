"""The CPU kernels, compiled by Numba on first use and cached on disk.

`HostKernels`, in `kernels/protocols.py`, describes the calls.
"""

import typing

from ..._namespaces import public_names
from .admission import *
from .bags import *
from .best import *
from .bfloat16 import *
from .cache import *
from .dedup import *
from .dense import *
from .dropout import *
from .file_reads import *
from .gather import *
from .hashing import *
from .index import *
from .initial import *
from .interaction import *
from .linear import *
from .mapped_rows import *
from .memory import *
from .narrow import *
from .normalisation import *
from .pairs import *
from .records import *
from .requests import *
from .routing import *
from .streams import *
from .text import *
from .update import *

if not typing.TYPE_CHECKING:  # mypy would read a computed `__all__` as empty, and find none of the protocol's calls
    __all__ = public_names(globals())
