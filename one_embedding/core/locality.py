"""Whether this thread is inside an operator, where a global tensor is just this rank's part of it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class _State(threading.local):
    inside = False
    draws: str | None = None  # for a global result: whether ranks draw the "same" random numbers, or their "own"
    spread_of_new: tuple[Any, Any] | None = None  # the placement and the sbp of `global_mode`
    watcher: Any = None  # the `tracing.recording.Recording` of this thread's operators


state = _State()


@contextlib.contextmanager
def locally(inside: bool = True) -> Iterator[None]:
    outer, state.inside = state.inside, inside
    try:
        yield
    finally:
        state.inside = outer
