"""A server's Prometheus metrics. Its workers share them through files, in the folder that `server.py` sets up."""

import asyncio
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from ..loaded import Answer, LoadedModel
from ..model import Loaded

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_SECONDS_BETWEEN_UPDATES = 0.5  # of a counter for each column, which would cost more than the scoring


class Metrics:
    """Only the event loop's thread may call it."""

    def __init__(self, current: Callable[[], Loaded]) -> None:
        self._current, self._registry = current, CollectorRegistry()
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        common: dict[str, Any] = {"namespace": "one_embedding", "registry": None if is_shared else self._registry}
        if is_shared:
            MultiProcessCollector(self._registry)
        self._registry.register(self)
        seconds = Histogram("request_seconds", "Time to score a request.", ["status"], buckets=_SECONDS, **common)
        self.seconds = functools.cache(seconds.labels)
        self._rows = Counter("rows", "Rows scored.", **common)
        self._unknown = Counter("unknown_values", "Ids and list entries that have no row.", ["column"], **common)
        self.recommendations = Counter("recommendations", "Lists of items given.", ["source"], **common)
        self._pending: dict[tuple[str, ...], np.ndarray] = {}
        for name in current().fields:
            self._unknown.labels(name)

    def count(self, model: LoadedModel, answer: Answer) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_UPDATES, self._update)
        self._rows.inc(len(answer.unknown))
        self._pending[model.fields] = answer.unknown.sum(0) + self._pending.get(model.fields, 0)

    def _update(self) -> None:
        for fields, counts in self._pending.items():
            for name, count in zip(fields, counts.tolist(), strict=True):
                self._unknown.labels(name).inc(count)
        self._pending.clear()

    def collect(self) -> Iterator[InfoMetricFamily]:
        """The version is not kept in the shared files, which would grow with each one."""
        yield InfoMetricFamily("one_embedding_model", "The version in use.", {"version": self._current().version})

    def text(self) -> bytes:
        self._update()
        return generate_latest(self._registry)
