"""Keeping a signal's handler out of a change that is half made."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_STOPPING = signal.SIGINT, signal.SIGTERM
_is_holding = False


@contextlib.contextmanager
def holding_signals() -> Iterator[None]:
    """Run Python's handlers of Ctrl-C and SIGTERM after the block. They may raise anywhere, or save a snapshot."""
    global _is_holding
    if _is_holding or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: dict[int, Any] = {}
    handlers = {number: handler for number in _STOPPING if callable(handler := signal.getsignal(number))}
    try:
        _is_holding = True
        for number in handlers:
            signal.signal(number, arrived.__setitem__)
        yield
    finally:
        _is_holding = False
        for number in reversed(handlers):  # Ctrl-C's last, since it may raise at once
            signal.signal(number, handlers[number])
        for received, frame in arrived.items():
            handlers[signal.Signals(received)](received, frame)
