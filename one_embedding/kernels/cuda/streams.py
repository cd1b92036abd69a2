"""Streams and events.

CuPy hands a freed block at once to the next array of the stream that allocated it, whatever other streams have queued.
So an array belongs to the stream that made it, and only this way of lending it is safe:

- What is made `aside` is used only there, by any thread, and may be freed at any time.
- The caller's arrays are lent to the side stream, never the reverse. They are held until a wait that follows their
  last use there: by `lending` or, in a plain `aside`, by the caller.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import capture
from ..arrays import Array, cupy, pinned_empty

__all__ = ["aside", "download_all", "lending", "mark", "settle"]

_side: Any = None  # one for the process, and never destroyed: the pool keeps free blocks by stream
_lent: list[Array] = []  # the side stream may still be working on these
_lock = threading.Lock()


def _side_stream() -> Any:
    global _side
    xp = cupy()  # which also sets this thread's device
    with _lock:
        if _side is None:
            _side = xp.cuda.Stream(non_blocking=True)
    return _side


def mark() -> Any:
    """The mark is an event on the current stream."""
    event = cupy().cuda.Event(disable_timing=True)
    event.record()
    return event


@contextlib.contextmanager
def aside(after: Any = None) -> Iterator[None]:
    """This is the side stream. The end waits only if there is an error."""
    with _side_stream() as stream:
        if after is not None:
            stream.wait_event(after)
        try:
            yield
        except BaseException:
            _wait(stream)  # the error may free arrays that were lent
            raise


@contextlib.contextmanager
def lending(*arrays: Array) -> Iterator[None]:
    """The host does not wait."""
    lender = cupy().cuda.get_current_stream()
    with aside(mark()):
        yield
        with _lock:
            _lent.extend(arrays)
        lender.wait_event(mark())


def _wait(stream: Any) -> None:
    global _lent
    returned: list[Array] = []
    if _side is not None and stream.ptr == _side.ptr:
        with _lock:
            returned, _lent = _lent, []
    stream.synchronize()
    returned.clear()


def settle() -> None:
    """This also lets go of the arrays that the side stream was lent."""
    if _side is not None:
        _wait(_side)


def download_all(*arrays: Array) -> list[np.ndarray]:
    """The arrays must be contiguous. The results are in pinned memory."""
    capture.refuse("reads a value on the host")
    copies = [pinned_empty(array.shape, array.dtype) for array in arrays]
    try:
        for array, copy in zip(arrays, copies, strict=True):
            if array.size:
                array.get(out=copy, blocking=False)
    finally:
        _wait(cupy().cuda.get_current_stream())  # CuPy does not hold the target of a copy under way
    return copies
