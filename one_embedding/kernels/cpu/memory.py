"""Host memory for tables and for a step's buffers, taken from the system in pages."""

import contextlib
import math
import mmap
import os
import threading
import weakref
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

__all__ = ["GrowingArray", "empty"]

_HUGE_PAGE = 2 << 20
_MOVE_BYTES = 8 << 20  # what a move holds twice
_RAM_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
_MIN_RECYCLED_BYTES = 128 << 10  # below this, malloc reuses memory by itself
_MAX_IDLE_BYTES = 512 << 20
_MAX_IDLE_BUFFERS = 64


def _map(size: int) -> mmap.mmap:
    if size >= _HUGE_PAGE:
        size = -(-size // _HUGE_PAGE) * _HUGE_PAGE  # the kernel aligns such mappings to huge pages
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"Cannot allocate {size / 2**20:,.0f} MiB: {error.strerror}.") from error
    if size >= _HUGE_PAGE:
        with contextlib.suppress(OSError):  # a kernel may be built without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class GrowingArray:
    """A zeroed `(rows, width)` array that takes memory only where written, and never holds two copies of itself."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike) -> None:
        self.row_bytes = width * np.dtype(dtype).itemsize
        self._pages = _map(rows * self.row_bytes)
        self._released = 0
        self.array = np.ndarray((rows, width), dtype, self._pages)

    def reserve(self, rows: int, used: int, hint: int = 0, most: int = 2**63) -> None:
        if rows > len(self.array):
            # Address space is free until written, so take plenty and move seldom.
            plenty = min(max(4 * rows, hint), most, _RAM_BYTES * 9 // 10 // self.row_bytes)
            self._move(max(rows, plenty), used, np.empty(0, self.array.dtype))

    def widen(self, used: int, tail: np.ndarray) -> None:
        self._move(used, used, tail)

    def release_before(self, row: int) -> None:
        end = row * self.row_bytes // _HUGE_PAGE * _HUGE_PAGE
        if end > self._released:
            self._pages.madvise(mmap.MADV_DONTNEED, self._released, end - self._released)
            self._released = end

    def _move(self, rows: int, used: int, tail: np.ndarray) -> None:
        width = self.array.shape[1]
        target = GrowingArray(rows, width + len(tail), self.array.dtype)
        stride = max(1, _MOVE_BYTES // target.row_bytes)
        for start in range(0, used, stride):
            stop = min(start + stride, used)
            target.array[start:stop, :width] = self.array[start:stop]
            target.array[start:stop, width:] = tail
            self.release_before(stop)
        vars(self).update(vars(target))


class _Recycler:
    """Keeps the pages of dead buffers: faulting in fresh ones would cost more than most kernels that fill them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[mmap.mmap] = []
        # Finalizers can run inside `take`, so they get a queue that needs no lock.
        self.returned: deque[mmap.mmap] = deque(maxlen=_MAX_IDLE_BUFFERS)

    def take(self, size: int) -> mmap.mmap:
        with self._lock:
            while self.returned:
                self._idle.append(self.returned.popleft())
            # Newest first: its lines are the likeliest to be in the processor's cache still.
            for position in reversed(range(len(self._idle))):
                if size <= len(self._idle[position]) <= 2 * size:
                    return self._idle.pop(position)
            while len(self._idle) > _MAX_IDLE_BUFFERS or sum(map(len, self._idle)) > _MAX_IDLE_BYTES:
                del self._idle[0]
        return _map(size + size // 8)  # slack, since the next batch's buffer may be a little larger


_recycler = _Recycler()
os.register_at_fork(after_in_child=_recycler.reset)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Large arrays are reused once the array and all its views are gone."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _MIN_RECYCLED_BYTES <= size <= _MAX_IDLE_BYTES // 2:
        return np.empty(shape, dtype)
    pages = _recycler.take(size)
    array = np.ndarray(shape, dtype, pages)
    weakref.finalize(array, _recycler.returned.append, pages).atexit = False
    return array
