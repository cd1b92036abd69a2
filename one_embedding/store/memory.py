"""A store that keeps every row in memory, where kernels read and update it in place."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..kernels import backend, codes
from ..kernels.arrays import Array
from .chain import EVERY_ROW, Chain
from .index import KeyIndex
from .protocols import Located, tier_stats
from .rows import RowLayout, Rows, count_of
from .segment import Segment
from .snapshot import RowSource


class MemoryStore:
    """Rows fill slots in order of arrival. State sits beside its weights, so an update touches one place."""

    def __init__(self, layout: RowLayout, folder: Path, capacity_hint: int = 0, tier: str = "device") -> None:
        self.layout = layout
        self._tier = tier
        self._hint = capacity_hint
        self._kernels = backend("cpu")
        self._index = KeyIndex()
        self._keys = self._kernels.GrowingArray(0, 1, np.int64)
        self._values = self._kernels.GrowingArray(0, layout.width, np.float32)
        self._usage = self._kernels.GrowingArray(0, 2, np.uint32)
        self._chain = Chain(folder)
        self._hits = self._requests = 0

    def __len__(self) -> int:
        return len(self._index)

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

    def commit(self, keys: Array, count: Array, located: Located) -> None:
        """The kernels wrote to the rows themselves."""

    def prefetch(self, keys: Array, count: Array) -> None:
        """Every row is at hand already."""

    def put(self, rows: Rows) -> None:
        slots, order = np.full(len(rows.keys), -1, np.int64), np.arange(len(rows.keys))
        values = np.ascontiguousarray(rows.values)
        self._claim(rows.keys, count_of(rows.keys), slots)
        self._kernels.copy_rows(values, order, self._values.array, slots)
        self._kernels.copy_rows(rows.usage, order, self._usage.array, slots)

    def widen(self, layout: RowLayout, tail: Array) -> None:
        self._values.widen(len(self), tail)
        self.layout = layout
        self._chain.reset()

    def _changed_slots(self, step: int) -> Iterator[Array | slice]:
        for start in range(0, len(self), self.layout.batch_rows):
            span = slice(start, min(start + self.layout.batch_rows, len(self)))
            if step == EVERY_ROW:
                yield span
            else:
                yield start + np.flatnonzero(self._usage.array[span, codes.LAST_STEP] > step)

    def _changed_after(self, step: int) -> Iterator[Rows]:
        everything = Rows(self._keys.array[:, 0], self._values.array, self._usage.array)
        return map(everything.take, self._changed_slots(step))

    def seal(self, step: int) -> list[Segment]:
        changed = sum(len(self._keys.array[slots]) for slots in self._changed_slots(self._chain.step))
        return self._chain.extend(self.layout, len(self), step, changed, self._changed_after)

    def restore(self, source: RowSource) -> None:
        self._hint = max(self._hint, source.rows)
        self._index.reserve(source.rows)
        for rows in source.scan():
            self.put(rows.cut_to(self.layout.width))
        self._chain.adopt(source, self.layout)

    def stats(self) -> list[dict[str, Any]]:
        row_bytes = sum(column.row_bytes for column in (self._keys, self._values, self._usage))
        misses = self._requests - self._hits
        return [tier_stats(self._tier, len(self), len(self) * row_bytes, self._index.nbytes, self._hits, misses)]

    def close(self) -> None:
        self._chain.reset()
