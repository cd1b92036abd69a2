"""Streams and events."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ..arrays import cupy

__all__ = ["aside", "mark", "settle"]


class _Streams(threading.local):
    side: Any = None


_streams = _Streams()


def mark() -> Any:
    """Return an event that follows the work queued so far on the current stream."""
    event = cupy().cuda.Event(disable_timing=True)
    event.record()
    return event


@contextlib.contextmanager
def aside(after: Any) -> Iterator[None]:
    """Work on this thread's own side stream, from the mark `after` on, and wait for that work alone at the end."""
    if _streams.side is None:
        _streams.side = cupy().cuda.Stream(non_blocking=True)
    with _streams.side as stream:
        stream.wait_event(after)
        try:
            yield
        finally:
            stream.synchronize()


def settle() -> None:
    """Wait for the current stream, so that another may take over its arrays."""
    cupy().cuda.get_current_stream().synchronize()
