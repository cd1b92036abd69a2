"""A map from keys to numbers that grows by itself."""

import numpy as np

from ..kernels import backend
from ..kernels.arrays import Array
from .rows import count_of

# An entry has 16 bytes, so these loads keep a key between 22 and 37 bytes.
_FULL_LOAD = 0.75
_LOAD_AFTER_GROWTH = 0.44
_LOAD_WHEN_SIZED = 0.6
FULL_BYTES_PER_KEY = 16 / _FULL_LOAD


class KeyIndex:
    """Maps any int64 to a non-negative int64. Absent keys read as -1."""

    def __init__(self, most_keys: int = 2**56) -> None:
        """It never grows past the size at which it is full with `most_keys`."""
        self._kernels = backend("cpu")
        self._most_entries = int(most_keys / _FULL_LOAD) + 2
        self._entries = self._kernels.new_index(min(16, self._most_entries))
        self._size = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return int(self._size[0])

    @property
    def nbytes(self) -> int:
        return int(self._entries.array.nbytes)

    def reserve(self, more_keys: int) -> None:
        """Grow now, so that adding this many keys cannot fail."""
        needed, entries = len(self) + more_keys, len(self._entries.array)
        if needed > _FULL_LOAD * entries and entries < self._most_entries:
            # One large request, as for a load, is taken at its word. Gradual growth leaves room, to be rare.
            load = _LOAD_AFTER_GROWTH if len(self) else _LOAD_WHEN_SIZED
            self._entries = self._kernels.index_grow(self._entries, min(int(needed / load), self._most_entries))

    def find(self, keys: Array, count: Array | None = None) -> Array:
        values = self._kernels.empty(keys.shape, np.int64)
        self._kernels.index_find(self._entries, keys, count_of(keys) if count is None else count, values)
        return values

    def claim(self, keys: Array, count: Array, slots: Array, slot_keys: Array) -> None:
        """Number new keys consecutively: fill in the negative `slots`, and note each new slot's key."""
        self.reserve(int(count[0]))
        self._kernels.index_claim(self._entries, self._size, slot_keys, keys, count, slots)

    def assign(self, keys: Array, values: Array) -> Array:
        """Set each key's value, in order, and return the values that they replaced."""
        self.reserve(len(keys))
        previous = np.empty(len(keys), np.int64)
        self._kernels.index_assign(self._entries, keys, count_of(keys), values, previous)
        self._size += np.count_nonzero(previous < 0)
        return previous

    def erase(self, keys: Array) -> Array:
        """Remove keys, and return the values that they had."""
        previous = np.empty(len(keys), np.int64)
        self._kernels.index_erase(self._entries, keys, count_of(keys), previous)
        self._size -= np.count_nonzero(previous >= 0)
        return previous
