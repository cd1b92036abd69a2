"""Rows in memory: as a whole store, which kernels read and update in place, or as the tier below caches."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...kernels import backend, codes
from ...kernels.arrays import Array, fetch, library_of
from ..index import KeyIndex
from ..protocols import Located, tier_stats
from ..rows import RowLayout, Rows, count_of
from ..snapshots.segment import Segment
from ..snapshots.snapshot import RowSource, check_rows
from .chain import EVERY_ROW, Chain

_NO_LIMIT = 2**63


class MemoryRows:
    """Rows fill slots in order of arrival. State sits beside its weights, so an update touches one place."""

    def __init__(self, layout: RowLayout, capacity_hint: int = 0, device: str = "cpu") -> None:
        self.layout = layout
        self._hint = capacity_hint
        # A GPU holds two copies while it grows. So there the hint is a limit, passed only for keys known to be new.
        self._soft_limit = 0 if device == "cpu" else capacity_hint
        self._kernels, self._xp = backend(device), library_of(device)
        self._index = KeyIndex(device=device)
        self._keys = self._kernels.GrowingArray(0, 1, np.int64)
        self._values = self._kernels.GrowingArray(0, layout.width, np.float32)
        self._usage = self._kernels.GrowingArray(0, 2, np.uint32)
        self._lock = threading.Lock()  # between `get` and `put`
        self._tally = self._xp.zeros(2, np.int64)  # keys asked for, and found
        self.make_buffer = self._kernels.empty  # for the results of `get`

    def __len__(self) -> int:
        return len(self._index)

    @property
    def nbytes(self) -> int:
        return len(self) * sum(column.row_bytes for column in (self._keys, self._values, self._usage))

    def locate(self, keys: Array, count: Array, pin: bool = False) -> Located:
        slots = self._index.locate(keys, count, self._tally)
        return Located(self._values.array, self._usage.array, slots)

    def places(self) -> list[Array]:
        """Return the arrays that `locate` uses and gives."""
        return [self._index.entries, self._values.array, self._usage.array, self._tally]

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        slots = self._claim(keys, count, located.slots, self._kernels.STEPS_AHEAD)
        return Located(self._values.array, self._usage.array, slots)

    def _claim(self, keys: Array, count: Array, found: Array | None, batches_ahead: int) -> Array:
        more = len(self._kernels.used(keys, count))
        if self._could_pass_soft_limit(more):
            found = self._index.find(keys, count) if found is None else found
            more = self._count_absent(found, count)
            if not more:
                return found
        self._make_room(more, batches_ahead)
        return self._index.claim(keys, count, found, self._keys.array, more)

    def _could_pass_soft_limit(self, more: int) -> bool:
        size, limit = self._index.size, self._soft_limit
        return limit > 0 and size.at_least <= limit and size.at_most(limit - more) + more > limit

    def _count_absent(self, slots: Array, count: Array) -> int:
        """This waits for the device."""
        tally = self._xp.zeros(2, np.int64)
        self._kernels.count_found(slots, count, tally)
        asked, found = fetch(tally)
        return int(asked - found)

    def _make_room(self, more: int, batches_ahead: int) -> None:
        """Make sure that `more` new keys fit. With room for several such batches, a GPU's host need not wait."""
        columns, size = (self._keys, self._values, self._usage), self._index.size
        room = min(self._index.room, *(len(column.array) for column in columns))
        most = self._soft_limit if size.at_least + more <= self._soft_limit else _NO_LIMIT
        if size.at_most(room - more) + more > room or min(size.at_least + batches_ahead * more, most) > room:
            rows = min(len(self) + batches_ahead * more, most)
            for column in columns:
                column.reserve(rows, len(self), self._hint, most)
            self._index.reserve(rows - len(self), hint=self._soft_limit)

    def get(self, keys: Array, ahead: bool = False) -> Located:
        values = self.make_buffer((len(keys), self.layout.width), np.float32)
        usage, order = np.empty((len(keys), 2), np.uint32), np.arange(len(keys))
        with self._lock:
            here = self.locate(keys, count_of(keys))
            self._kernels.copy_rows(here.values, here.slots, values, order)
            self._kernels.copy_rows(here.usage, here.slots, usage, order)
        return Located(values, usage, np.where(here.slots < 0, -1, order))

    def put(self, rows: Rows) -> None:
        rows, order = rows.moved(self._kernels.upload), self._xp.arange(len(rows.keys))
        with self._lock:
            slots = self._claim(rows.keys, count_of(order), None, 1)
            self._kernels.copy_rows(rows.values, order, self._values.array, slots)
            self._kernels.copy_rows(rows.usage, order, self._usage.array, slots)

    def erase(self, keys: np.ndarray) -> np.ndarray:
        """Fill the gaps with the last rows, so that the slots in use stay together. Returns which keys had rows."""
        xp, index = self._xp, self._index
        with self._lock:
            before, slots = len(self), index.erase(self._kernels.upload(keys))
            freed, stays = slots[slots >= 0], xp.ones(before - len(self), np.bool_)
            stays[freed[freed >= len(self)] - len(self)] = False
            gaps, last = freed[freed < len(self)], len(self) + xp.flatnonzero(stays)
            index.assign(self._keys.array[last, 0], gaps, reserved=True)
            for column in (self._keys, self._values, self._usage):
                self._kernels.copy_rows(column.array, last, column.array, gaps)
            self._usage.array[len(self) : before] = 0
            index.reserve(0, erasing=index.room - len(self))  # so that claims cannot fill it with marks and keys
            return fetch(slots >= 0)

    def everything(self) -> Rows:
        """Return views of all rows, valid until the next change."""
        return Rows(self._keys.array[:, 0], self._values.array, self._usage.array).take(slice(len(self)))


class MemoryStore(MemoryRows):
    survives_fork = True

    def __init__(self, layout: RowLayout, folder: Path, capacity_hint: int, tier: str, device: str = "cpu") -> None:
        super().__init__(layout, capacity_hint, device)
        self._tier, self._folder = tier, folder
        self._chain = Chain(folder)

    def commit(self, keys: Array, found: Located, updated: Located, must_succeed: bool) -> None:
        """The kernels wrote to the rows themselves."""

    def catch_up(self) -> None:
        """No row waits for a disk."""

    def prefetch(self, keys: Array, count: Array) -> None:
        """Every row is at hand already."""

    def erase(self, keys: np.ndarray) -> np.ndarray:
        found = super().erase(keys)
        self._chain.note_erased(keys[found])
        return found

    def drop(self, keys: np.ndarray) -> None:
        self.erase(keys)

    def usages(self, rows: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        spans = self._changed_slots(EVERY_ROW)
        return ((fetch(self._keys.array[span, 0]), fetch(self._usage.array[span])) for span in spans)

    def widen(self, layout: RowLayout, tail: Array) -> None:
        self._values.widen(len(self), tail)
        self.layout = layout
        self._chain.reset()

    def with_more_state(self, layout: RowLayout, tail: Array, rows: int) -> "MemoryStore":
        self.widen(layout, tail)
        return self

    def moved(self, device: str) -> "MemoryStore":
        new = MemoryStore(self.layout, self._folder, self._hint, self._tier, device)
        new._fill(self._changed_after(EVERY_ROW), len(self))
        new._chain = self._chain
        return new

    def _fill(self, batches: Iterable[Rows], rows: int) -> None:
        self._make_room(rows, 1)
        for batch in batches:
            self.put(batch.cut_to(self.layout.width))

    def _changed_slots(self, step: int) -> Iterator[Array | slice]:
        for start in range(0, len(self), self.layout.batch_rows):
            span = slice(start, min(start + self.layout.batch_rows, len(self)))
            if step == EVERY_ROW:
                yield span
            else:
                yield start + self._xp.flatnonzero(self._usage.array[span, codes.LAST_STEP] > step)

    def _changed_after(self, step: int) -> Iterator[Rows]:
        return (self.everything().take(slots).moved(fetch) for slots in self._changed_slots(step))

    def seal(self, step: int, rows: int = 0) -> list[Segment]:
        changed = sum(len(self._keys.array[slots]) for slots in self._changed_slots(self._chain.step))
        return self._chain.extend(self.layout, len(self), step, changed, self._changed_after)

    def restore(self, source: RowSource) -> None:
        self._fill(source.replay(), source.rows)
        check_rows(source, len(self))
        self._chain.adopt(source, self.layout)

    def stats(self) -> list[dict[str, Any]]:
        asked, found = fetch(self._tally)
        return [tier_stats(self._tier, len(self), self.nbytes, self._index.nbytes, found, asked - found)]

    def close(self) -> None:
        self._chain.reset()
