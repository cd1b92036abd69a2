"""Long transfers that bypass the page cache, which would cost a copy and push out what the host is using."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np

from ..._io.files import write_at
from ...kernels import backend

MIN_BYTES = 1 << 20  # a shorter transfer would mostly be a wait for the disk
_BLOCK = 4096


def buffer_for(offset: int, size: int) -> np.ndarray:
    """Return bytes whose blocks in memory coincide with a file's, when they are put at `offset`."""
    spare = backend("cpu").empty((size + _BLOCK,), np.uint8)
    start = (offset - spare.ctypes.data) % _BLOCK
    return spare[start : start + size]


@contextlib.contextmanager
def _uncached(descriptor: int, mode: int) -> Iterator[int]:
    direct = os.open(f"/proc/self/fd/{descriptor}", mode | os.O_DIRECT)
    try:
        yield direct
    finally:
        os.close(direct)


def write(descriptor: int, data: np.ndarray, offset: int) -> None:
    """Write bytes, fastest those from `buffer_for`."""
    start, stop = -offset % _BLOCK, len(data) - (offset + len(data)) % _BLOCK
    if len(data) >= MIN_BYTES and (data.ctypes.data - offset) % _BLOCK == 0:
        # Some file systems refuse. Any other error comes again below.
        with contextlib.suppress(OSError), _uncached(descriptor, os.O_WRONLY) as direct:
            write_at(descriptor, data[:start], offset)
            write_at(direct, data[start:stop], offset + start)
            data, offset = data[stop:], offset + stop
    write_at(descriptor, data, offset)


def read(descriptor: int, size: int, offset: int) -> np.ndarray:
    """Return `size` bytes, or as many as there are."""
    skip = offset % _BLOCK
    blocks = buffer_for(0, -(-(skip + size) // _BLOCK) * _BLOCK)
    try:
        with _uncached(descriptor, os.O_RDONLY) as direct:
            found = os.preadv(direct, [blocks.data], offset - skip)
    except OSError:  # as in `write`
        found = os.preadv(descriptor, [blocks.data], offset - skip)
    return blocks[skip : min(found, skip + size)]
