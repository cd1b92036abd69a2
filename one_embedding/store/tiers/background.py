"""Work that overlaps the caller's."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait


class Background:
    """Runs jobs in order on one thread. A job's error is raised, once, by a later `check`."""

    def __init__(self, name: str) -> None:
        self._name = f"one-embedding-{name}"
        self._start()
        self._jobs: deque[Future[object]] = deque()

    def _start(self) -> None:
        self._thread, self._process = ThreadPoolExecutor(1, thread_name_prefix=self._name), os.getpid()

    def submit(self, job: Callable[..., object], *args: object) -> None:
        if self._process != os.getpid():  # a fork leaves threads behind
            self._start()
        self._jobs.append(self._thread.submit(job, *args))

    @property
    def busy(self) -> bool:
        return not all(job.done() for job in list(self._jobs))

    def wait(self, backlog: int = 0) -> None:
        """Wait for all but the last `backlog` jobs."""
        wait(list(self._jobs)[: -backlog or None])

    def check(self) -> None:
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._jobs.clear()
