"""When and where a worker scores each request.

Scoring one row costs little more than scoring several, so the single rows that have reached the event loop are
scored together, on that loop. Anything larger waits for a thread, which leaves the loop free to answer and to refuse.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..limits import MAX_BODY_BYTES
from ..loaded import Answer, LoadedModel
from .metrics import Metrics

MAX_WAITING, MAX_WAITING_BYTES, MAX_WAIT_SECONDS = 256, 4 * MAX_BODY_BYTES, 1.0
_SMALL_BODY_BYTES = 16 << 10
_MOST_GATHERED, _REQUESTS_IN_THE_MEAN = 64, 8
T = TypeVar("T")


class Overloaded(Exception):
    """A request would have to wait for too long."""


class Reply(NamedTuple):
    predictions: np.ndarray
    version: str


class Scheduler:
    def __init__(self, current: Callable[[], LoadedModel], metrics: Metrics) -> None:
        self._current, self._metrics = current, metrics
        self._thread = ThreadPoolExecutor(1, "scoring")
        self._waiting = self._waiting_bytes = 0
        self._usual_seconds = 0.0  # that the thread has lately needed for a request
        self._small: list[tuple[Any, asyncio.Future[Reply | None]]] = []

    async def score(self, parse: Callable[[], Any], size: int) -> Reply:
        """`parse` returns what `Model.predict` takes, from a body of this size."""
        if size > _SMALL_BODY_BYTES:
            return await self._score_on_thread(parse, size)
        data, loop = parse(), asyncio.get_running_loop()
        if not self._small:
            loop.call_soon(self._gather, 0)
        self._small.append((data, reply := loop.create_future()))
        return await reply or await self._score_on_thread(lambda: data, size)

    def _gather(self, seen: int) -> None:
        """Give the loop another turn for as long as the last one brought requests. It never sleeps for them."""
        if seen < len(self._small) < _MOST_GATHERED:
            asyncio.get_running_loop().call_soon(self._gather, len(self._small))
        else:
            self._score_single_rows()

    def _score_single_rows(self) -> None:
        """The other small requests get None. So do all if one is bad, and then each has its own outcome."""
        small, self._small, replies = self._small, [], {}
        try:
            model = self._current()
            with contextlib.suppress(ValueError, ArithmeticError):
                if scored := model.answer_single_rows([data for data, _ in small]):
                    places, answer = scored
                    self._metrics.count(model, answer)
                    rows = answer.predictions[:, None]
                    replies = {place: Reply(row, model.version) for place, row in zip(places, rows, strict=True)}
        finally:
            for place, (_, reply) in enumerate(small):
                if not reply.cancelled():
                    reply.set_result(replies.get(place))

    async def _score_on_thread(self, parse: Callable[[], Any], size: int) -> Reply:
        def work() -> tuple[LoadedModel, Answer]:
            model = self._current()
            return model, model.answer(parse(), is_limited=True)

        model, answer = await self.on_thread(work, size)
        self._metrics.count(model, answer)
        return Reply(answer.predictions, model.version)

    async def on_thread(self, work: Callable[[], T], size: int) -> T:
        """Do a request's work in its turn, unless that is too far off."""
        is_full = self._waiting >= MAX_WAITING or self._waiting_bytes + size > MAX_WAITING_BYTES
        if is_full or self._waiting * self._usual_seconds > MAX_WAIT_SECONDS:
            raise Overloaded
        deadline = time.monotonic() + MAX_WAIT_SECONDS

        def timed_work() -> T:
            if (began := time.monotonic()) > deadline:
                raise Overloaded
            result = work()
            self._usual_seconds += (time.monotonic() - began - self._usual_seconds) / _REQUESTS_IN_THE_MEAN
            return result

        self._waiting += 1
        self._waiting_bytes += size
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, timed_work)
        finally:
            self._waiting -= 1
            self._waiting_bytes -= size
