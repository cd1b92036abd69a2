"""A store made of caches over a backing tier. Kernels work on a copy of a batch's rows, so any batch fits."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._io.errors import is_disk_full
from ...kernels import backend
from ...kernels.arrays import Array, fetch, namespace, pinned_empty
from ..protocols import Backing, Located, Tier
from ..rows import RowLayout, Rows
from ..snapshots.segment import Segment
from ..snapshots.snapshot import RowSource
from .background import Background
from .cache import Cache
from .memory import MemoryRows

_PREFETCH_BACKLOG = 8


class CacheBudget(NamedTuple):
    tier: str
    nbytes: int


class TieredStore:
    def __init__(self, budgets: Sequence[CacheBudget], backing: Backing, device: str) -> None:
        self._budgets = budgets
        self._rows = 0
        self._prefetcher = Background("prefetch")
        self._unwritten: MemoryRows | None = None  # one batch that the disk refused; newer than any tier's rows
        self._unreported: OSError | None = None  # why, unless the disk was full
        self._stack_on(backing, device)

    def _stack_on(self, backing: Backing, device: str) -> None:
        """A GPU computes on its own memory, so it has a cache there even if that has no budget."""
        budgets, caches = list(self._budgets), []
        if device != "cpu" and budgets[0].tier != "device":
            budgets.insert(0, CacheBudget("device", 0))
        lower: Tier = backing
        for tier, nbytes in reversed(budgets):
            if tier == "device" and isinstance(lower, MemoryRows | Cache):
                lower.make_buffer = backend("cpu").empty if device == "cpu" else pinned_empty
            lower = Cache(tier, nbytes, backing.layout, lower, device if tier == "device" else "cpu")
            caches.append(lower)
        self._backing, self._caches, self._device, self._kernels = backing, caches[::-1], device, backend(device)

    @property
    def layout(self) -> RowLayout:
        return self._backing.layout

    @property
    def survives_fork(self) -> bool:
        return isinstance(self._backing, MemoryRows) and not self._prefetcher.busy

    def __len__(self) -> int:
        return self._rows

    def locate(self, keys: Array, count: Array, pin: bool) -> Located:
        self._prefetcher.check()
        found = self._caches[0].get(keys, pin=pin, count=count)
        if self._unwritten is None:
            return found
        xp, newer = namespace(keys), self._unwritten.locate(keys[: len(found.slots)], count)
        order = xp.arange(len(found.slots))
        self._kernels.copy_rows(newer.values, newer.slots, found.values, order)
        self._kernels.copy_rows(newer.usage, newer.slots, found.usage, order)
        return dataclasses.replace(found, slots=xp.where(newer.slots < 0, found.slots, order))

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        return dataclasses.replace(located, slots=namespace(keys).arange(len(located.slots)))

    def commit(self, keys: Array, found: Located, updated: Located, must_succeed: bool) -> None:
        try:
            self._rows += self._caches[0].update(keys, found, updated)
        except OSError as error:
            if not must_succeed:
                raise
            kept, unwritten = updated.slots >= 0, MemoryRows(self.layout, device=self._device)
            unwritten.put(Rows(keys[: len(kept)], updated.values, updated.usage).take(kept))
            self._rows += int(fetch((kept & (found.slots < 0)).sum()))
            self._unwritten, self._unreported = unwritten, None if is_disk_full(error) else error
        for pin in found.pins:
            pin.release()

    def catch_up(self) -> None:
        error, self._unreported = self._unreported, None
        if error is not None:  # a second try might not meet it, as with damage that compaction found
            raise error
        if self._unwritten is not None:
            self._caches[0].put(self._unwritten.everything())
            self._unwritten = None

    def erase(self, keys: np.ndarray) -> None:
        self._prefetcher.wait()  # a read in flight could bring an erased row back up
        found = self._backing.erase(keys)  # first, since only this can fail
        self._rows -= int((found | self._erase_above_backing(keys)).sum())

    def drop(self, keys: np.ndarray) -> None:
        self._prefetcher.wait()
        self._backing.drop(keys)
        self._erase_above_backing(keys)
        self._rows -= len(keys)

    def _erase_above_backing(self, keys: np.ndarray) -> np.ndarray:
        found = np.zeros(len(keys), np.bool_)
        for cache in self._caches:
            found |= cache.erase(keys)
        if self._unwritten is not None:
            found |= self._unwritten.erase(keys)
        return found

    def usages(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self._flush()
        return self._backing.usages(self._rows)

    def prefetch(self, keys: Array, count: Array) -> None:
        self._prefetcher.wait(_PREFETCH_BACKLOG)
        self._prefetcher.check()
        self._prefetcher.submit(self._caches[0].prefetch, keys, count, self._kernels.mark())

    def _flush(self) -> None:
        self._prefetcher.wait()
        self._prefetcher.check()
        self.catch_up()
        for cache in self._caches:
            cache.flush()

    def widen(self, layout: RowLayout, tail: Array) -> None:
        self._flush()
        self._stack_on(self._backing.with_more_state(layout, tail, self._rows), self._device)

    def moved(self, device: str) -> "TieredStore":
        self._flush()
        self._stack_on(self._backing, device)
        return self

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
        try:
            self._kernels.settle()
        finally:
            self._caches.clear()
            self._unwritten = None
            self._backing.close()
