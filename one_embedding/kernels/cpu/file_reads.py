"""Many small reads from files, with the GIL released.

A read that the page cache cannot serve at once is announced to the system and collected later, which keeps the disk's
queue full from one thread. That takes ordinary system calls only, so it works on any file system and in any sandbox.
"""

import os
from typing import Any

import numpy as np
from numba.core import cgutils, types

from ..arrays import Array
from ..threads import run_ranges, split
from .jit import call_llvm, instruction, kernel

__all__ = ["read_scattered"]

_IN_FLIGHT, _READS_BETWEEN_TRIES = 256, 16
_PAGE_BYTES = 4096
_MAX_THREADS = 8
_NO_WAIT, _WILL_NEED = 8, os.POSIX_FADV_WILLNEED  # the first is RWF_NOWAIT, which Python may have been built without
_INT, _LONG = types.int32, types.int64


def _libc(name: str, result: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, name, cgutils.int32_t if result == _INT else cgutils.intp_t, *args)

    return emit


@instruction
def _preadv2(_: Any, descriptor: Any, vectors: Any, count: Any, offset: Any, flags: Any) -> Any:
    return _LONG(_INT, _LONG, _INT, _LONG, _INT), _libc("preadv64v2", _LONG)


@instruction
def _pread(_: Any, descriptor: Any, address: Any, size: Any, offset: Any) -> Any:
    return _LONG(_INT, _LONG, _LONG, _LONG), _libc("pread64", _LONG)


@instruction
def _advise(_: Any, descriptor: Any, offset: Any, size: Any, advice: Any) -> Any:
    return _INT(_INT, _LONG, _LONG, _INT), _libc("posix_fadvise64", _INT)


@kernel
def _read(descriptors: Array, offsets: Array, size: int, out: Array, vector: Array, waiting: Array) -> int:
    announced, collected, is_cached = 0, 0, True
    vector[1] = size
    for i in range(len(offsets) + 1):
        while announced - collected > (len(waiting) - 1 if i < len(offsets) else 0):
            late = waiting[collected % len(waiting)]
            if _pread(descriptors[late], np.int64(out.ctypes.data) + late * size, size, offsets[late]) != size:
                return int(late)
            collected += 1
        if i < len(offsets):
            vector[0] = np.int64(out.ctypes.data) + i * size
            # A try that fails costs as much as the announcement, so after one, most reads go without.
            if is_cached or i % _READS_BETWEEN_TRIES == 0:
                is_cached = _preadv2(descriptors[i], np.int64(vector.ctypes.data), 1, offsets[i], _NO_WAIT) == size
            if not is_cached:
                _advise(descriptors[i], offsets[i], size, _WILL_NEED)
                waiting[announced % len(waiting)] = i
                announced += 1
    return -1


def read_scattered(descriptors: Array, offsets: Array, out: Array, urgent: bool = True) -> int:
    size, failures = out.nbytes // max(len(out), 1), []

    def read(start: int, stop: int) -> None:
        scratch = np.empty(2, np.int64), np.empty(_IN_FLIGHT, np.int64)
        part = out[start:stop].reshape(-1).view(np.uint8)
        if (failed := _read(descriptors[start:stop], offsets[start:stop], size, part, *scratch)) >= 0:
            failures.append(start + int(failed))

    run_ranges(read, split(len(out), _PAGE_BYTES, tasks_per_thread=1, most=_MAX_THREADS if urgent else 1))
    return min(failures, default=-1)
