"""The slots of a cache: which row is in each, and which may be taken over.

Its `Cache` makes every call under one lock and on the side stream. No call waits for a GPU unless it says so.
"""

import weakref
from collections import deque
from typing import NamedTuple

import numpy as np

from ...kernels import backend, codes, tallies
from ...kernels.arrays import Array, library_of
from ..index import FULL_BYTES_PER_KEY, KeyIndex
from ..rows import Rows

_MOST_HOT = 0.85  # the rest is where new rows wait for their second lookup


class Probe:
    """A batch of keys, looked for in a cache. Their rows are pinned there until it is released or collected."""

    def __init__(self, released: deque[tuple[Array, Array]], slots: Array, lists: Array, tally: Array) -> None:
        self.slots, self.tally = slots, tally
        self.places, self.absent_keys = lists  # padded; `places` are positions in the batch
        self.most_absent: int | None = None  # once the host knows
        self.admitted: Probe | None = None  # the absent rows, if they were brought up later
        self._unpin = weakref.finalize(self, released.append, (slots, tally))  # a finalizer must not take the lock

    def counted(self, position: int) -> Array:
        return self.tally[position : position + 1]

    def release(self) -> None:
        self._unpin()
        self.admitted = self.most_absent = None


class Plan(NamedTuple):
    """Slots for a probe's absent keys. No row has moved yet."""

    places: Array  # of the absent keys, the most deserving first
    victims: Array
    evicted_keys: Array
    changed: Rows  # on the host: the victims' rows that must be written down
    counts: list[int]  # the probe's tally
    unused: int  # slots that are taken ahead of the victims

    @property
    def placed(self) -> int:
        return self.unused + self.counts[tallies.VICTIMS]


class CacheSlots:
    def __init__(self, budget_bytes: int, width: int, device: str) -> None:
        self._kernels, self._xp = backend(device), library_of(device)
        kinds = (np.int64, np.float32, np.uint32, np.uint8, np.uint8, np.int32)
        widths = (1, width, 2, 1, 1, 1)
        self._columns = [self._kernels.GrowingArray(0, *column) for column in zip(widths, kinds, strict=True)]
        self._row_bytes = sum(column.row_bytes for column in self._columns)
        self.capacity = max(int(budget_bytes / (self._row_bytes + FULL_BYTES_PER_KEY + 2)) - 2, 0)
        self.used = 0  # an erased row's slot stays among them, vacant and cold
        self._history: Array = None  # of misses, two bytes a row; made when the cache first fills
        self._index = KeyIndex(self.capacity, device)
        self._clock = self._xp.zeros(codes.CLOCK_SIZE, np.int64)
        self._released: deque[tuple[Array, Array]] = deque()
        self._has_changed = False
        self._name_columns()

    def __len__(self) -> int:
        return len(self._index)

    @property
    def nbytes(self) -> int:
        return int(self.used * self._row_bytes)

    @property
    def index_bytes(self) -> int:
        return self._index.nbytes + (0 if self._history is None else int(self._history.nbytes))

    def _name_columns(self) -> None:
        keys, values, usage, *flags = (column.array for column in self._columns)
        self.rows = values, usage
        self._keys, self._heat, self._states, self._pins = (column[:, 0] for column in (keys, *flags))

    def _make_room(self, more_rows: int, replacing: int) -> None:
        try:
            for column in self._columns:
                column.reserve(self.used + more_rows, self.used, self.capacity, self.capacity)
            self._index.reserve(more_rows + min(self.used - len(self._index), replacing), replacing)
        finally:
            self._name_columns()

    def probe(self, keys: Array, count: Array, sources: Array | None = None, warm: bool = False) -> Probe:
        """Look for the keys, leaving out any that is negative in `sources`."""
        slots, lists = self._index.find(keys, count), self._kernels.empty((2, len(keys)), np.int64)
        probe = Probe(self._released, slots, lists, self._xp.zeros(tallies.TALLY_SIZE, np.int64))
        self._kernels.cache_probe(
            keys, count, slots[:0] if sources is None else sources, slots, warm, self._heat, self._pins, self._clock,
            probe.places, probe.absent_keys, probe.tally,
        )  # fmt: skip
        while self._released:
            self._kernels.cache_unpin(*self._released.popleft(), self._pins)
        return probe

    def plan(self, keys: Array, probe: Probe, most_absent: int, salt: int | None) -> Plan:
        """Choose slots for the absent keys, and wait once. With a `salt`, they go into the history of misses."""
        kernels, used, places = self._kernels, self.used, probe.places
        unused = min(most_absent, self.capacity - used)
        room = min(most_absent - unused, used)
        self._make_room(unused, room)
        if salt is not None and used == self.capacity:
            if self._history is None:
                self._history = self._xp.zeros(self.capacity + 1, np.uint16)
            places = kernels.empty((most_absent,), np.int64)
            kernels.cache_remember(keys, probe.places, salt, self._history, places, probe.tally)
        victims, evicted_keys, changed, changed_keys = kernels.empty((4, room), np.int64)
        if room:
            kernels.cache_victims(
                self._keys, self._heat[:used], self._states, self._pins, unused, int(_MOST_HOT * self.capacity),
                self._clock, victims, evicted_keys, changed, changed_keys, probe.tally,
            )  # fmt: skip
        # Every victim may have changed. Copying that many rows spares a wait for their count.
        most_changed = room if self._has_changed else 0
        rows = tuple(kernels.empty((most_changed, column.shape[1]), column.dtype) for column in self.rows)
        if most_changed:
            kernels.cache_copy(self.rows, changed, rows, None, probe.counted(tallies.CHANGED_VICTIMS))
        tally, *leaving = kernels.download_all(probe.tally, changed_keys[:most_changed], *rows)
        counts = tally.tolist()
        written = Rows(*leaving).take(slice(counts[tallies.CHANGED_VICTIMS]))
        return Plan(places, victims, evicted_keys, written, counts, min(unused, counts[tallies.ABSENT]))

    def install(self, keys: Array, probe: Probe, plan: Plan, first_heat: int) -> Array:
        """Hand over the planned slots, whose changed rows are below by now. Returns them, for the caller to fill."""
        new_keys, new_slots, scratch = self._kernels.empty((3, plan.placed), np.int64)
        # Nothing fails from here on.
        self._kernels.cache_install(
            keys, plan.places, self.used, plan.unused, plan.victims, first_heat, self._keys, self._heat,
            self._states, self._pins, self._clock, probe.slots, new_keys, new_slots, probe.tally,
        )  # fmt: skip
        evicted_keys = plan.evicted_keys[: plan.counts[tallies.EVICTED]]
        self._index.replace_keys(
            evicted_keys, probe.counted(tallies.EVICTED), new_keys, probe.counted(tallies.PLACED), new_slots, scratch
        )
        self.used += plan.unused
        return new_slots

    def mark_changed(self, slots: Array) -> None:
        self._has_changed = True
        self._kernels.cache_mark(slots, self._states)

    def erase(self, keys: Array) -> Array:
        """Vacate the keys' slots, and say which had one. It waits."""
        slots = self._index.erase(keys)
        gaps = slots[slots >= 0]
        self._clock[codes.HOT_ROWS] -= (self._heat[gaps] >= codes.HOT).sum()
        self._heat[gaps], self._states[gaps] = 0, tallies.VACANT
        return slots >= 0

    def changed_among(self, start: int, stop: int) -> tuple[Array, Rows]:
        """Return the changed slots in a range, and their rows on the host. It waits."""
        slots = start + self._xp.flatnonzero(self._states[start : min(stop, self.used)] == tallies.CHANGED)
        return slots, Rows(*self._kernels.download_all(*Rows(self._keys, *self.rows).take(slots)))

    def mark_clean(self, slots: Array) -> None:
        self._states[slots] = tallies.CLEAN
