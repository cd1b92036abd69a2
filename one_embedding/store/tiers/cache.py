"""A write-back cache of rows, over any slower tier.

Invariant: a row that is not in the cache has its latest value below. So a changed row is written down before its slot
is reused, and under the lock. Reads from below run outside the lock, and are not admitted if a write overtook them.
"""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...kernels import backend, codes
from ...kernels.arrays import Array, library_of
from ..errors import is_disk_full
from ..index import FULL_BYTES_PER_KEY, KeyIndex
from ..protocols import Located, Tier, tier_stats
from ..rows import RowLayout, Rows, count_of

_MOST_HOT = 0.85  # the rest is where new rows wait for their second lookup


class Pin:
    """Keeps rows in a cache until it is released or collected."""

    def __init__(self, released: deque[Array], slots: Array) -> None:
        self.release = weakref.finalize(self, released.append, slots)  # a finalizer must not take the cache's lock


class Cache:
    """It takes and returns arrays on its own device."""

    def __init__(self, name: str, budget_bytes: int, layout: RowLayout, lower: Tier, device: str = "cpu") -> None:
        self._name, self._budget, self.layout, self._lower = name, budget_bytes, layout, lower
        self._kernels, self._xp = backend(device), library_of(device)
        kinds = (np.int64, np.float32, np.uint32, np.uint8, np.bool_, np.int32)
        widths = (1, layout.width, 2, 1, 1, 1)
        self._columns = [self._kernels.GrowingArray(0, *column) for column in zip(widths, kinds, strict=True)]
        self._row_bytes = sum(column.row_bytes for column in self._columns)
        self._capacity = max(int(budget_bytes / (self._row_bytes + FULL_BYTES_PER_KEY + 2)) - 2, 0)
        self._history: Array = None  # of misses, two bytes a row; made when the cache first fills
        self._index = KeyIndex(self._capacity, device)
        self._used = 0  # slots. An erased row's stays among them, cold and with no entry in the index
        self._clock = self._xp.zeros(codes.CLOCK_SIZE, np.int64)
        self._lock = threading.Lock()
        self.make_buffer = self._kernels.empty  # for the results of `get`
        self._released: deque[Array] = deque()
        self._watchers: dict[object, list[Array]] = {}  # for each read from below, the keys written down meanwhile
        self._hits = self._misses = self._evictions = self._prefetched = 0
        self._name_columns()
        self._kernels.settle()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self._kernels.settle()  # the next holder may work on another stream

    def _make_room(self, more_rows: int, replacing: int) -> None:
        try:
            for column in self._columns:
                column.reserve(self._used + more_rows, self._used, self._capacity, self._capacity)
            self._index.reserve(more_rows + min(self._used - len(self._index), replacing), replacing)
        finally:
            self._name_columns()

    def _name_columns(self) -> None:
        keys, self._values, self._usage, *flags = (column.array for column in self._columns)
        self._keys, self._heat, self._dirty, self._pins = (column[:, 0] for column in (keys, *flags))

    def get(self, keys: Array, ahead: bool = False, pin: bool = False) -> Located:
        """Return a copy with a row for every key, found or not. `pin` keeps the found ones here."""
        values = self.make_buffer((len(keys), self.layout.width), np.float32)
        out, order = Rows(keys, values, self._xp.zeros((len(keys), 2), np.uint32)), self._xp.arange(len(keys))
        watcher = object()
        with self._turn():
            slots = self._index.find(keys)
            self._kernels.copy_rows(self._values, slots, out.values, order)
            self._kernels.copy_rows(self._usage, slots, out.usage, order)
            missing = self._xp.flatnonzero(slots < 0)
            if not ahead:
                self._kernels.cache_touch(slots, self._heat, self._clock)
                self._hits, self._misses = self._hits + len(keys) - len(missing), self._misses + len(missing)
            held = self._pin(slots)
            overtaken = self._watchers[watcher] = []
        try:
            wanted = self._kernels.download(keys[missing])
            below = self._lower.get(wanted, ahead)
            places, present = self._kernels.upload(below.slots), below.slots >= 0
            self._kernels.copy_rows(self._kernels.upload(below.values), places, out.values, missing)
            self._kernels.copy_rows(self._kernels.upload(below.usage), places, out.usage, missing)
            order[missing] = self._xp.where(places < 0, -1, missing)
            with self._turn():
                if overtaken:
                    present &= ~np.isin(wanted, np.concatenate(overtaken))
                admitted = self._admit(out, missing[self._kernels.upload(np.flatnonzero(present))], ahead)
                pins = [held, self._pin(admitted)]
        finally:
            with self._lock:
                del self._watchers[watcher]
        return Located(out.values, out.usage, order, is_copy=True, pins=pins if pin else ())

    def prefetch(self, keys: Array) -> None:
        """Bring up the rows that are not here, without displacing those that are."""
        with self._turn():
            slots = self._index.find(keys)
            held, missing = self._pin(slots), keys[slots < 0]
        self.get(missing, ahead=True)
        held.release()

    def _pin(self, slots: Array) -> Pin:
        while self._released:
            self._pins[self._released.popleft()] -= 1
        slots = slots[slots >= 0]
        self._pins[slots] += 1
        return Pin(self._released, slots)

    def _admit(self, batch: Rows, read: Array, ahead: bool) -> Array:
        """Keep the rows of a batch that were `read` from below, as far as there is room. Returns their slots."""
        read = read[self._index.find(batch.keys[read]) < 0]
        recalled = self._recall(batch.keys[read])
        first = read[recalled]
        try:
            slots = self._place(batch.take(self._xp.concatenate([first, read[~recalled]])), dirty=False)
        except OSError as error:
            if not is_disk_full(error):
                raise
            return read[:0]  # reading needs no room, and the next step reports the disk
        self._kernels.cache_touch(slots[: len(first)], self._heat, self._clock)
        if not ahead:
            self._kernels.cache_touch(slots, self._heat, self._clock)
        self._prefetched += len(read) * ahead
        return slots

    def _recall(self, keys: Array) -> Array:
        """Say which of these missed keys were missed a short while ago too."""
        recalled = self._xp.zeros(len(keys), np.bool_)
        if self._used == self._capacity:
            if self._history is None:
                self._history = self._xp.zeros(self._capacity + 1, np.uint16)
            self._kernels.cache_remember(keys, self._misses + self._prefetched, self._history, recalled)
        return recalled

    def put(self, rows: Rows) -> None:
        with self._turn():
            slots = self._index.find(rows.keys)
            absent = self._xp.flatnonzero(slots < 0)
            if len(absent):
                held = self._pin(slots)
                placed = self._place(rows.take(absent), dirty=True)  # which may rename the columns
                self._heat[placed] = 1
                held.release()
            self._write(rows, slots, dirty=True)

    def _write(self, rows: Rows, slots: Array, dirty: bool) -> None:
        order = self._xp.arange(len(slots))
        self._kernels.copy_rows(self._xp.ascontiguousarray(rows.values), order, self._values, slots)
        self._kernels.copy_rows(rows.usage, order, self._usage, slots)
        self._dirty[slots[slots >= 0]] = dirty

    def _place(self, rows: Rows, dirty: bool) -> Array:
        """Give the first of these absent rows the slots that can be had. If they are changed, the rest go down."""
        used = self._used
        unused = min(len(rows.keys), self._capacity - used)
        self._make_room(unused, min(len(rows.keys) - unused, used))
        victims, count = self._xp.empty(len(rows.keys) - unused, np.int64), count_of(rows.keys)
        most_hot = int(_MOST_HOT * self._capacity)
        self._kernels.cache_victims(self._heat[:used], self._pins, most_hot, self._clock, victims, count)
        victims = victims[: int(count[0])]
        slots = self._xp.concatenate([self._xp.arange(used, used + unused), victims])
        changed = self._rows_in(victims[self._dirty[victims]])
        self._write_down(Rows.join([changed, rows.take(slice(len(slots), None))]) if dirty else changed)
        # Nothing fails from here on.
        if used > len(self._index):  # a gap's old key may have another slot by now
            victims = victims[self._index.find(self._keys[victims]) == victims]
        self._index.erase(self._keys[victims])
        self._used += unused
        self._index.assign(rows.keys[: len(slots)], slots, reserved=True)
        self._keys[slots], self._heat[slots] = rows.keys[: len(slots)], 0
        self._write(rows, slots, dirty)
        self._evictions += len(victims)
        return slots

    def _rows_in(self, slots: Array) -> Rows:
        return Rows(self._keys, self._values, self._usage).take(slots)

    def _write_down(self, rows: Rows) -> None:
        if len(rows.keys):
            rows = rows.moved(self._kernels.download)
            self._lower.put(rows)
            for overtaken in self._watchers.values():
                overtaken.append(rows.keys)

    def erase(self, keys: np.ndarray) -> np.ndarray:
        """Drop rows without writing them down, and say which keys had one. No read may be in flight."""
        with self._turn():
            slots = self._index.erase(self._kernels.upload(keys))
            gaps = slots[slots >= 0]
            self._clock[codes.HOT_ROWS] -= (self._heat[gaps] >= codes.HOT).sum()
            self._heat[gaps], self._dirty[gaps] = 0, False
            return self._kernels.download(slots >= 0).copy()

    def flush(self) -> None:
        """Write every changed row down, and keep it here too."""
        with self._turn():
            for start in range(0, self._used, self.layout.batch_rows):
                slots = start + self._xp.flatnonzero(
                    self._dirty[start : min(start + self.layout.batch_rows, self._used)]
                )
                self._write_down(self._rows_in(slots))
                self._dirty[slots] = False

    def stats(self) -> dict[str, Any]:
        rows = len(self._index)
        counts = self._hits, self._misses, self._evictions
        more = {"prefetched": self._prefetched, "capacity_rows": self._capacity, "budget_bytes": self._budget}
        index_bytes = self._index.nbytes + (0 if self._history is None else self._history.nbytes)
        return tier_stats(self._name, rows, self._used * self._row_bytes, index_bytes, *counts, **more)
