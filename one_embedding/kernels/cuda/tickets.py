"""The counters of `tickets.cuh`. Kernels leave them at zero, so all launches on a stream share one set."""

import functools
from typing import Any

import numpy as np

from .. import capture
from ..arrays import Array, cupy

TICKETS = 512


@functools.lru_cache(maxsize=16)
def _tickets_of(library: Any, stream: int) -> Array:
    return library.zeros(TICKETS, np.int32)


def tickets() -> Array:
    library = cupy()
    if capture.state.recording is not None:  # nothing is zeroed until a replay, which may be on any stream
        return library.zeros(TICKETS, np.int32)
    return _tickets_of(library, library.cuda.get_current_stream().ptr)
