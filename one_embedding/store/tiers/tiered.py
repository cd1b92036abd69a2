"""A store made of caches over a backing tier. Kernels work on a copy of a batch's rows, so any batch fits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...kernels.arrays import Array
from ..protocols import Backing, Located, Tier
from ..rows import RowLayout, Rows
from ..segment import Segment
from ..snapshot import RowSource
from .background import Background
from .cache import Cache

_PREFETCH_BACKLOG = 8


class CacheBudget(NamedTuple):
    tier: str
    nbytes: int


class TieredStore:
    def __init__(self, budgets: Sequence[CacheBudget], backing: Backing) -> None:
        self._budgets = budgets
        self._rows = 0
        self._prefetcher = Background("prefetch")
        self._stack_on(backing)

    def _stack_on(self, backing: Backing) -> None:
        self._backing = backing
        self._caches: list[Cache] = []
        lower: Tier = backing
        for budget in reversed(self._budgets):
            lower = Cache(*budget, backing.layout, lower)
            self._caches.insert(0, lower)

    @property
    def layout(self) -> RowLayout:
        return self._backing.layout

    def __len__(self) -> int:
        return self._rows

    def locate(self, keys: Array, count: Array, pin: bool) -> Located:
        self._prefetcher.check()
        return self._caches[0].get(keys[: int(count[0])], pin=pin)

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        return dataclasses.replace(located, slots=np.arange(len(located.slots)))

    def commit(self, keys: Array, found: Located, updated: Located) -> None:
        self._caches[0].put(Rows(keys[: len(updated.slots)], updated.values, updated.usage))
        self._rows += int(np.count_nonzero(found.slots < 0))
        for pin in found.pins:
            pin.release()

    def prefetch(self, keys: Array, count: Array) -> None:
        self._prefetcher.wait(_PREFETCH_BACKLOG)
        self._prefetcher.check()
        self._prefetcher.submit(self._bring_up, keys[: int(count[0])])

    def _bring_up(self, keys: Array) -> None:
        self._caches[0].get(keys, ahead=True)

    def _flush(self) -> None:
        self._prefetcher.wait()
        self._prefetcher.check()
        for cache in self._caches:
            cache.flush()

    def widen(self, layout: RowLayout, tail: Array) -> None:
        self._flush()
        self._stack_on(self._backing.widened(layout, tail, self._rows))

    def seal(self, step: int) -> list[Segment]:
        self._flush()
        return self._backing.seal(step, self._rows)

    def restore(self, source: RowSource) -> None:
        self._backing.restore(source)
        self._rows = source.rows

    def stats(self) -> list[dict[str, Any]]:
        self._prefetcher.wait()
        return [*(cache.stats() for cache in self._caches), *self._backing.stats()]

    def close(self) -> None:
        self._prefetcher.close()
        self._caches = []
        self._backing.close()
