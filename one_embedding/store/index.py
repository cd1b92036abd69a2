"""A map from keys to numbers that grows by itself."""

import contextlib

import numpy as np

from ..kernels import backend
from ..kernels.arrays import Array, fetch
from .rows import count_of

# An entry has 16 bytes, so these loads keep a key between 22 and 37 bytes.
_FULL_LOAD = 0.75
_LOAD_AFTER_GROWTH = 0.44
_LOAD_WHEN_SIZED = 0.6
_LOAD_WITH_MARKS = 0.9  # of erased keys, where erasing leaves them
_BELIEVE_HINT_FROM = 1 / 8
_MOVE_ENTRIES = 1 << 18
FULL_BYTES_PER_KEY = 16 / _FULL_LOAD


class KeyIndex:
    """Maps any int64 to a non-negative int64. Absent keys read as -1. On a GPU, a call's keys must be distinct."""

    def __init__(self, most_keys: int = 2**56, device: str = "cpu") -> None:
        """It never grows past the size at which it is full with `most_keys`."""
        self._kernels = backend(device)
        self._most_entries = int(most_keys / _FULL_LOAD) + 2
        self._entries = self._kernels.new_index(min(16, self._most_entries))
        self._marks = 0  # entries that erased keys still take up, until the next rebuild
        self.size = self._kernels.Counter()

    def __len__(self) -> int:
        return int(self.size.exactly())

    @property
    def nbytes(self) -> int:
        return int(self._entries.array.nbytes)

    @property
    def entries(self) -> Array:
        return self._entries.array

    @property
    def room(self) -> int:
        """The keys that it can hold as it is."""
        return int(_FULL_LOAD * len(self._entries.array))

    def reserve(self, more_keys: int, erasing: int = 0, hint: int = 0) -> None:
        """Grow now, so that adding this many keys cannot fail, nor adding as many again after `erasing` some.

        An index that is well on its way to `hint` keys takes its size for those at once.
        """
        needed, entries = len(self) + more_keys, len(self._entries.array)
        if self.room < hint and needed <= hint <= needed / _BELIEVE_HINT_FROM:
            with contextlib.suppress(MemoryError):
                return self._rebuild(int(hint / _LOAD_WHEN_SIZED) + 1)
        if needed > self.room and entries < self._most_entries:
            # One large request, as for a load, is taken at its word. Gradual growth leaves room, to be rare.
            load = _LOAD_AFTER_GROWTH if len(self) else _LOAD_WHEN_SIZED
            self._rebuild(min(int(needed / load) + 1, self._most_entries))
        elif self._marks and needed + self._marks + erasing > _LOAD_WITH_MARKS * entries:
            self._rebuild(entries)

    def _rebuild(self, capacity: int) -> None:
        kernels, old = self._kernels, self._entries
        new, count = kernels.new_index(capacity), kernels.empty((1,), np.int64)
        keys, values, previous = (kernels.empty((min(_MOVE_ENTRIES, len(old.array)),), np.int64) for _ in range(3))
        for start in range(0, len(old.array), _MOVE_ENTRIES):
            kernels.index_scan(old.array[start : start + _MOVE_ENTRIES], keys, values, count)
            kernels.index_assign(new, keys, count, values, previous)
            old.release_before(min(start + _MOVE_ENTRIES, len(old.array)))
        self._entries, self._marks = new, 0

    def find(self, keys: Array, count: Array | None = None) -> Array:
        values = self._kernels.empty(keys.shape, np.int64)
        self._kernels.index_find(self._entries, keys, count_of(keys) if count is None else count, values)
        return values

    def locate(self, keys: Array, count: Array, tally: Array) -> Array:
        """`find`, which also adds the number of keys, and of those found, to `tally`."""
        values = self._kernels.empty(keys.shape, np.int64)
        self._kernels.index_locate(self._entries, keys, count, values, tally)
        return values

    def claim(self, keys: Array, count: Array, found: Array | None, slot_keys: Array, most: int | None = None) -> Array:
        """Number the new keys consecutively, and note each new slot's key. The caller made room for the `most`."""
        slots = self._kernels.empty((keys if found is None else found).shape, np.int64)
        self._kernels.index_claim(self._entries, self.size.array, slot_keys, keys, count, found, slots)
        self.size.may_have_risen(len(keys) if most is None else most)
        return slots

    def assign(self, keys: Array, values: Array, reserved: bool = False) -> Array:
        """Set each key's value, in order, and return the values that they replaced."""
        if not reserved:
            self.reserve(len(keys))
        previous = self._kernels.empty(keys.shape, np.int64)
        self._kernels.index_assign(self._entries, keys, count_of(keys), values, previous)
        self.size.add(int(fetch((previous < 0).sum())))
        return previous

    def erase(self, keys: Array) -> Array:
        """Remove keys, and return the values that they had."""
        previous = self._kernels.empty(keys.shape, np.int64)
        self._kernels.index_erase(self._entries, keys, count_of(keys), previous)
        erased = int(fetch((previous >= 0).sum()))
        self.size.add(-erased)
        self._note_erased(erased)
        return previous

    def replace_keys(
        self, old_keys: Array, old_count: Array, new_keys: Array, new_count: Array, values: Array, scratch: Array
    ) -> None:
        """Erase keys that are all present, and add at least as many that are all absent, without waiting for a GPU.

        Each count is its keys' length, on the device. `scratch` is as long as `new_keys`. The caller reserved room.
        """
        if len(old_keys):
            self._kernels.index_erase(self._entries, old_keys, old_count, scratch)
            self._note_erased(len(old_keys))
        self._kernels.index_assign(self._entries, new_keys, new_count, values, scratch)
        if len(new_keys) > len(old_keys):
            self.size.add(len(new_keys) - len(old_keys))

    def _note_erased(self, count: int) -> None:
        if self._kernels.ERASING_LEAVES_MARKS:
            self._marks += count
