"""Reading a stream on a thread of its own, and gathering small portions into batches."""

import queue
import threading
import time
from collections.abc import Iterator

from ...data.streams.stream import Portion

_WAITING_PORTIONS = 4
_SECONDS_TO_FILL, _SECONDS_IDLE = 0.3, 0.05


class Reader:
    def __init__(self, portions: Iterator[Portion]) -> None:
        self._queue = queue.Queue[Portion | Exception | None](_WAITING_PORTIONS)
        threading.Thread(target=self._read, args=[portions], name="one-embedding-stream", daemon=True).start()
        self.error: Exception | None = None  # what ended the stream, if not its end
        self._has_ended = False

    def _read(self, portions: Iterator[Portion]) -> None:
        try:
            for portion in portions:
                self._queue.put(portion)
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)

    def gathered(self, rows: int) -> Iterator[list[Portion]]:
        """Yield portions that have so many rows together, or fewer if no more come soon. A quiet stream gives none."""
        while not self._has_ended:
            portions: list[Portion] = []
            deadline, found = time.monotonic() + _SECONDS_IDLE, 0
            while found < rows and not self._has_ended:
                try:
                    item = self._queue.get(timeout=max(deadline - time.monotonic(), 0))
                except queue.Empty:
                    break
                if not isinstance(item, Portion):
                    self.error, self._has_ended = item, True
                    break
                if item.examples and not found:
                    deadline = time.monotonic() + _SECONDS_TO_FILL
                portions.append(item)
                found += sum(map(len, item.examples))
            yield portions

    def drain(self) -> None:
        """Let the thread end, once its stream has been told to stop."""
        for _ in self.gathered(1):
            pass
