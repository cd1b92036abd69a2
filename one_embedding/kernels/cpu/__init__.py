"""The CPU kernels, compiled by Numba on first use and cached on disk.

Hashing, records, file reads, pooling by key and fused normalisation exist only here.
"""

from ..._namespaces import public_names
from .admission import *
from .bags import *
from .cache import *
from .dedup import *
from .dense import *
from .dropout import *
from .gather import *
from .hashing import *
from .index import *
from .initial import *
from .interaction import *
from .linear import *
from .memory import *
from .narrow import *
from .normalisation import *
from .queueing import *
from .reading import *
from .records import *
from .routing import *
from .update import *

__all__ = public_names(globals())
