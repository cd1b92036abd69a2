"""A write-back cache of rows, over any slower tier.

Invariant: a row that is not in the cache has its latest value below. So a changed row is written down before its slot
           is reused, and under the lock. Reads from below run outside the lock, and are not admitted if a write
           overtook them.
Streams:   on a GPU, the cache's own arrays are made and used on the side stream alone, by whichever thread calls. What
           it takes and returns belongs to the caller's stream. `kernels/cuda/streams.py` has the rules.
Waits:     one to learn which keys are absent, and one to fetch the changed rows that others displace. A lookup ahead
           of an update takes the first, the update the second, and a prefetch both.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._io.errors import is_disk_full
from ...kernels import backend, tallies
from ...kernels.arrays import Array, library_of
from ..protocols import Located, Tier, tier_stats
from ..rows import RowLayout, Rows, count_of
from .cache_slots import CacheSlots, Probe


class _Watcher:
    """Collects the keys that are written down for as long as it lives."""

    def __init__(self) -> None:
        self.overtaken: list[np.ndarray] = []


class _Read(NamedTuple):
    """What the tier below had of a probe's absent keys. Key k is in row `sources[k]`, unless that is negative."""

    keys: Array
    count: Array
    sources: Array
    rows: tuple[Array, Array]  # values and usage
    host_keys: np.ndarray
    below: Located  # on the host, where a copy to the device may still be reading it
    watcher: _Watcher


class Cache:
    """It takes and returns arrays on its own device."""

    def __init__(self, name: str, budget_bytes: int, layout: RowLayout, lower: Tier, device: str = "cpu") -> None:
        self._name, self._budget, self.layout, self._lower = name, budget_bytes, layout, lower
        self._kernels, self._xp = backend(device), library_of(device)
        with self._kernels.aside():
            self._slots = CacheSlots(budget_bytes, layout.width, device)
        self._lock = threading.Lock()
        self.make_buffer = self._kernels.empty  # for the results of `get`
        self._watchers: weakref.WeakSet[_Watcher] = weakref.WeakSet()
        self._postponed: tuple[_Read, weakref.ref[Probe]] | None = None
        self._hits = self._misses = self._evictions = self._prefetched = 0

    @contextlib.contextmanager
    def _turn(self, after: object = None) -> Iterator[None]:
        with self._lock, self._kernels.aside(after):
            yield

    def get(self, keys: Array, ahead: bool = False, pin: bool = False, count: Array | None = None) -> Located:
        """Return a copy with a row for every key, found or not. With a `count`, the keys are padded.

        `pin` says that an update will follow, and keeps the found rows here. That update would overwrite the rows read
        from below, so they are admitted only if another lookup comes first.
        """
        count = count_of(keys) if count is None else count
        self._admit_postponed()
        probe, size, read = self._find(keys, count, self._kernels.mark(), ahead)
        values, order = self.make_buffer((size, self.layout.width), np.float32), self._kernels.empty((size,), np.int64)
        out = values, self._xp.zeros((size, 2), np.uint32)
        with self._lock, self._kernels.lending(*out, order):
            self._kernels.cache_copy(
                self._slots.rows, probe.slots[:size], out, None, probe.counted(tallies.KEYS), order
            )
            if read is not None:
                self._kernels.cache_copy(read.rows, read.sources, out, probe.places, read.count, order)
        if read is not None and pin:
            self._postponed = read, weakref.ref(probe)
        elif read is not None:
            self._admit(read, ahead)
        return Located(*out, order, is_copy=True, pins=[probe] if pin else ())

    def prefetch(self, keys: Array, count: Array, ready: object) -> None:
        """Bring up the rows that are not here, without displacing those that are. `ready` marks the keys' making."""
        probe, _, read = self._find(keys, count, ready, ahead=True)
        if read is not None:
            self._admit(read, ahead=True)
        probe.release()

    def _find(self, keys: Array, count: Array, ready: object, ahead: bool) -> tuple[Probe, int, _Read | None]:
        """Pin the rows that are here, count the keys, and read the other rows from below, if it has any."""
        kernels, watcher = self._kernels, _Watcher()
        with self._turn(ready):
            probe = self._slots.probe(keys, count, warm=not ahead)
            tally, wanted = kernels.download_all(probe.tally, probe.absent_keys)
            size, absent = int(tally[tallies.KEYS]), int(tally[tallies.ABSENT])
            if not ahead:
                self._hits, self._misses = self._hits + size - absent, self._misses + absent
            self._watchers.add(watcher)
        probe.most_absent, wanted = absent, wanted[:absent]
        below = self._lower.get(wanted, ahead)
        if not (below.slots >= 0).any():
            return probe, size, None
        with kernels.aside():
            sources, values, usage = map(kernels.upload, (below.slots, below.values, below.usage))
        listed = probe.absent_keys[:absent], probe.counted(tallies.ABSENT)
        return probe, size, _Read(*listed, sources, (values, usage), wanted, below, watcher)

    def _admit_postponed(self) -> None:
        postponed, self._postponed = self._postponed, None
        if postponed is not None:
            admitted, probe = self._admit(postponed[0], ahead=False), postponed[1]()
            if probe is not None:
                probe.admitted = admitted

    def _admit(self, read: _Read, ahead: bool) -> Probe:
        """Keep the rows that were read from below, as far as there is room."""
        kernels, slots = self._kernels, self._slots
        with self._turn():
            sources, is_current = read.sources, read.below.slots >= 0
            if read.watcher.overtaken:
                is_stale = np.isin(read.host_keys, np.concatenate(read.watcher.overtaken))
                if is_stale.any():
                    is_current &= ~is_stale
                    sources = kernels.upload(np.where(is_current, read.below.slots, -1))
            probe = slots.probe(read.keys, read.count, sources)
            plan = slots.plan(read.keys, probe, int(is_current.sum()), self._misses + self._prefetched)
            try:
                self._write_down(plan.changed)
            except OSError as error:
                if not is_disk_full(error):
                    raise
                return probe  # reading needs no room, and the next step reports the disk
            if plan.placed:
                # Only these are written: a row that has arrived since the read may be newer.
                chosen = sources[plan.places[: plan.placed]]
                new_slots = slots.install(read.keys, probe, plan, first_heat=0 if ahead else 1)
                kernels.cache_copy(read.rows, chosen, slots.rows, new_slots, probe.counted(tallies.PLACED))
            self._evictions += plan.counts[tallies.EVICTED]
            if ahead:
                self._prefetched += plan.counts[tallies.ABSENT]
            return probe

    def put(self, rows: Rows) -> None:
        rows = rows._replace(values=self._xp.ascontiguousarray(rows.values))
        sources = self._xp.arange(len(rows.keys))
        with self._lock, self._kernels.lending(*rows, sources):
            probe = self._slots.probe(rows.keys, count_of(rows.keys))
            self._store(rows, sources, probe, most_absent=None, salt=None)

    def update(self, keys: Array, found: Located, updated: Located) -> int:
        """`put` the rows of a `get` that still have a slot once updated. Returns how many had not been found."""
        rows, most_absent = Rows(keys[: len(updated.slots)], updated.values, updated.usage), None
        lookup = found.pins[0] if found.pins else None
        with self._lock, self._kernels.lending(*rows, found.slots, updated.slots):
            if lookup is not None:
                most_absent = lookup.most_absent  # since the rows that it found are still pinned
            count = count_of(rows.keys) if lookup is None else lookup.counted(tallies.KEYS)
            probe = self._slots.probe(rows.keys, count, updated.slots)
            self._kernels.cache_count_new(found.slots, updated.slots, probe.tally)
            # Only a lookup that postponed its rows has left their misses out of the history.
            salt = None if self._postponed is None else self._misses + self._prefetched
            new_rows = self._store(rows, updated.slots, probe, most_absent, salt)
        self._postponed = None
        return new_rows

    def _store(self, rows: Rows, sources: Array, probe: Probe, most_absent: int | None, salt: int | None) -> int:
        """Write changed rows. Those that get no slot go down. Returns the probe's count of new rows."""
        kernels, slots, new_rows = self._kernels, self._slots, 0
        if most_absent is None:
            (tally,) = kernels.download_all(probe.tally)
            most_absent, new_rows = int(tally[tallies.ABSENT]), int(tally[tallies.NEW_ROWS])
        if most_absent:
            plan = slots.plan(rows.keys, probe, most_absent, salt)
            leaving, new_rows = plan.changed, plan.counts[tallies.NEW_ROWS]
            if plan.placed < plan.counts[tallies.ABSENT]:
                rest = plan.places[plan.placed : plan.counts[tallies.ABSENT]]
                at = sources[rest]
                unplaced = kernels.download_all(rows.keys[rest], rows.values[at], rows.usage[at])
                leaving = Rows.join([leaving, Rows(*unplaced)])
            self._write_down(leaving)
            if plan.placed:
                slots.install(rows.keys, probe, plan, first_heat=1)
            self._evictions += plan.counts[tallies.EVICTED]
        kernels.cache_copy((rows.values, rows.usage), sources, slots.rows, probe.slots, probe.counted(tallies.KEYS))
        slots.mark_changed(probe.slots)
        return new_rows

    def _write_down(self, rows: Rows) -> None:
        if len(rows.keys):
            self._lower.put(rows)
            for watcher in self._watchers:
                watcher.overtaken.append(rows.keys)

    def erase(self, keys: np.ndarray) -> np.ndarray:
        """Drop rows without writing them down, and say which keys had one. No read may be in flight."""
        with self._turn():
            found: np.ndarray = self._kernels.download(self._slots.erase(self._kernels.upload(keys)))
            self._postponed = None
            return found.copy()

    def flush(self) -> None:
        """Write every changed row down, and keep it here too."""
        self._admit_postponed()  # or it would watch every key go by
        with self._turn():
            for start in range(0, self._slots.used, self.layout.batch_rows):
                slots, rows = self._slots.changed_among(start, start + self.layout.batch_rows)
                self._write_down(rows)
                self._slots.mark_clean(slots)

    def stats(self) -> dict[str, Any]:
        slots, counts = self._slots, (self._hits, self._misses, self._evictions)
        more = {"prefetched": self._prefetched, "capacity_rows": slots.capacity, "budget_bytes": self._budget}
        return tier_stats(self._name, len(slots), slots.nbytes, slots.index_bytes, *counts, **more)
