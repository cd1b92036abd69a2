"""Ctrl-C and SIGTERM, put off until the trainer can save a checkpoint."""

import signal
import threading
from typing import Any, Self

_AT_A_CHECKPOINT = "Stopped at a checkpoint. Run the same command with --resume to go on."


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int, message: str = _AT_A_CHECKPOINT) -> None:
        super().__init__(message)
        self.status = 128 + number


class Interrupts:
    """The first signal is only noted. A second one has its usual effect."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: object) -> None:
        self.received = number
        self.__exit__()
