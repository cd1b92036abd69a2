"""Keeping `fork` out of the middle of a call.

A child has only the thread that forked, so a lock that another thread held stays held there for ever. Most of those
locks cannot be reset from here: they belong to OpenBLAS, Numba's compiler, Arrow and Python's imports. So a fork waits
until the marked calls of other threads have returned, and new ones wait for the fork.

Mark the outermost call, before it takes any lock. A marked call must not wait for another thread that has yet to begin
one, unless that thread has called `work_for_callers`.
"""

import contextlib
import os
import threading
from collections.abc import Iterator


class _Thread(threading.local):
    is_in_call = False


_thread = _Thread()
_door = threading.RLock()  # held throughout a fork
_calls: set[threading.Lock] = set()  # a lock for each call under way, held until it returns


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Make other threads' forks wait for this block or decorated function. Such blocks may overlap and nest."""
    if _thread.is_in_call:
        yield
        return
    call = threading.Lock()
    with call:
        try:
            _thread.is_in_call = True
            with _door:
                _calls.add(call)
            yield
        finally:
            _calls.discard(call)
            _thread.is_in_call = False


def work_for_callers() -> None:
    """Never hold this thread back for a fork: the fork may be waiting for a call that is waiting for this thread."""
    _thread.is_in_call = True


def _before_fork() -> None:
    if _thread.is_in_call:  # it cannot wait for the others, which may need a lock that it holds
        return
    _door.acquire()
    for call in _calls.copy():
        with call:
            pass


def _in_parent() -> None:
    if not _thread.is_in_call:
        _door.release()


def _in_child() -> None:
    global _door
    _door = threading.RLock()
    _calls.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
