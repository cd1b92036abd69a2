"""Ctrl-C and SIGTERM, put off until the trainer can save a checkpoint."""

import signal
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__("Stopped at a checkpoint. Run the same command with --resume to go on.")
        self.status = 128 + number


class Interrupts:
    """The first signal is only noted. A second one has its usual effect."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: object) -> None:
        self._received = number
        self.__exit__()

    def check(self) -> None:
        if self._received is not None:
            raise Interrupted(self._received)
