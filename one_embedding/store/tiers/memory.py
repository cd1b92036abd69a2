"""Rows in memory: as a whole store, which kernels read and update in place, or as the tier below caches."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...kernels import backend, codes
from ...kernels.arrays import Array
from ..index import KeyIndex
from ..protocols import Located, tier_stats
from ..rows import RowLayout, Rows, count_of
from ..segment import Segment
from ..snapshot import RowSource, check_rows
from .chain import EVERY_ROW, Chain


class MemoryRows:
    """Rows fill slots in order of arrival. State sits beside its weights, so an update touches one place."""

    def __init__(self, layout: RowLayout, capacity_hint: int = 0) -> None:
        self.layout = layout
        self._hint = capacity_hint
        self._kernels = backend("cpu")
        self._index = KeyIndex()
        self._keys = self._kernels.GrowingArray(0, 1, np.int64)
        self._values = self._kernels.GrowingArray(0, layout.width, np.float32)
        self._usage = self._kernels.GrowingArray(0, 2, np.uint32)
        self._lock = threading.Lock()  # between `get` and `put`
        self._hits = self._requests = 0

    def __len__(self) -> int:
        return len(self._index)

    @property
    def nbytes(self) -> int:
        return len(self) * sum(column.row_bytes for column in (self._keys, self._values, self._usage))

    def locate(self, keys: Array, count: Array, pin: bool = False) -> Located:
        slots = self._index.find(keys, count)
        self._requests += int(count[0])
        self._hits += int(np.count_nonzero(slots[: count[0]] >= 0))
        return Located(self._values.array, self._usage.array, slots)

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        slots = self._kernels.empty(located.slots.shape, np.int64)
        slots[: count[0]] = located.slots[: count[0]]
        self._claim(keys, count, slots)
        return Located(self._values.array, self._usage.array, slots)

    def _claim(self, keys: Array, count: Array, slots: Array) -> None:
        for column in (self._keys, self._values, self._usage):
            column.reserve(len(self) + int(count[0]), len(self), self._hint)
        self._index.claim(keys, count, slots, self._keys.array)

    def get(self, keys: Array, ahead: bool = False) -> Located:
        values = self._kernels.empty((len(keys), self.layout.width), np.float32)
        usage, order = np.empty((len(keys), 2), np.uint32), np.arange(len(keys))
        with self._lock:
            here = self.locate(keys, count_of(keys))
            self._kernels.copy_rows(here.values, here.slots, values, order)
            self._kernels.copy_rows(here.usage, here.slots, usage, order)
        return Located(values, usage, np.where(here.slots < 0, -1, order))

    def put(self, rows: Rows) -> None:
        slots, order = np.full(len(rows.keys), -1, np.int64), np.arange(len(rows.keys))
        values = np.ascontiguousarray(rows.values)
        with self._lock:
            self._claim(rows.keys, count_of(rows.keys), slots)
            self._kernels.copy_rows(values, order, self._values.array, slots)
            self._kernels.copy_rows(rows.usage, order, self._usage.array, slots)

    def everything(self) -> Rows:
        """Return views of all rows, valid until the next change."""
        return Rows(self._keys.array[:, 0], self._values.array, self._usage.array).take(slice(len(self)))


class MemoryStore(MemoryRows):
    def __init__(self, layout: RowLayout, folder: Path, capacity_hint: int = 0, tier: str = "device") -> None:
        super().__init__(layout, capacity_hint)
        self._tier = tier
        self._chain = Chain(folder)

    def commit(self, keys: Array, found: Located, updated: Located) -> None:
        """The kernels wrote to the rows themselves."""

    def prefetch(self, keys: Array, count: Array) -> None:
        """Every row is at hand already."""

    def widen(self, layout: RowLayout, tail: Array) -> None:
        self._values.widen(len(self), tail)
        self.layout = layout
        self._chain.reset()

    def widened(self, layout: RowLayout, tail: Array, rows: int) -> "MemoryStore":
        self.widen(layout, tail)
        return self

    def _changed_slots(self, step: int) -> Iterator[Array | slice]:
        for start in range(0, len(self), self.layout.batch_rows):
            span = slice(start, min(start + self.layout.batch_rows, len(self)))
            if step == EVERY_ROW:
                yield span
            else:
                yield start + np.flatnonzero(self._usage.array[span, codes.LAST_STEP] > step)

    def _changed_after(self, step: int) -> Iterator[Rows]:
        return map(self.everything().take, self._changed_slots(step))

    def seal(self, step: int, rows: int = 0) -> list[Segment]:
        changed = sum(len(self._keys.array[slots]) for slots in self._changed_slots(self._chain.step))
        return self._chain.extend(self.layout, len(self), step, changed, self._changed_after)

    def restore(self, source: RowSource) -> None:
        self._hint = max(self._hint, source.rows)
        self._index.reserve(source.rows)
        for rows in source.replay():
            self.put(rows.cut_to(self.layout.width))
        check_rows(source, len(self))
        self._chain.adopt(source, self.layout)

    def stats(self) -> list[dict[str, Any]]:
        misses = self._requests - self._hits
        return [tier_stats(self._tier, len(self), self.nbytes, self._index.nbytes, self._hits, misses)]

    def close(self) -> None:
        self._chain.reset()
