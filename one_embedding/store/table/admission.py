"""Counting keys that have no row yet, in bounded memory."""

import copy
import functools
import math

import numpy as np

from ..._io.errors import DamagedFileError
from ...kernels import capture, kernels_for
from ...kernels.arrays import Array, fetch, library_of, namespace, to_device
from ...transport.group import Group
from .batch import KeyBatch
from .routing import Route

FILE_NAME = "admission.zst"
MAX_MEGABYTES = 1024
_FEWEST_LINES = (1 << 20) // 64  # a line is 64 counters, and the smallest sketch is one MiB
_MOST_IN_USE = 64 * _FEWEST_LINES // 4  # a new key then has one chance in 64 of counting as seen
_STEPS_BETWEEN_LOOKS = 8


class Admission:
    """A sketch of how often each key has occurred. Keys may share counters, so a count can be too high."""

    def __init__(self, admit_after: int, megabytes: int, device: str = "cpu") -> None:
        self.admit_after, self._megabytes = admit_after, megabytes
        self.counters: Array = library_of(device).zeros(megabytes << 20, np.uint8)
        self._has_counted = False  # since the last step
        self.may_have_forgotten = False  # if so, a key that has a row may count as rare
        self.is_left_to_caller = False  # if so, steps neither count keys nor refuse any

    def count(self, batch: KeyBatch) -> None:
        capture.after_every_replay(lambda: setattr(self, "_has_counted", True))
        kernels_for(batch.keys).admission_count(batch.keys, batch.inverse, self.admit_after, self.counters)

    def admitted(self, batch: KeyBatch) -> Array:
        kernels = kernels_for(batch.keys)
        admitted = kernels.empty(batch.keys.shape, np.bool_)
        kernels.admission_check(batch.keys, batch.count, self.admit_after, self.counters, admitted)
        return admitted

    def age(self, step: int) -> None:
        """After a step, halve the counters if too many are in use. Keys that were seen once are then forgotten."""
        has_counted, self._has_counted = self._has_counted, False
        if has_counted and step % _STEPS_BETWEEN_LOOKS == 0:
            is_crowded = self._in_use() > _MOST_IN_USE
            if not isinstance(self.counters, np.ndarray) or is_crowded:  # a GPU shifts by zero, to save a wait
                self.counters >>= is_crowded.astype(np.uint8)
                self.may_have_forgotten = True

    def make_room(self) -> None:
        """Halve the counters until few are in use. For counting that comes all at once, with no step to age them."""
        while fetch(self._in_use()) > _MOST_IN_USE:
            self.counters >>= np.uint8(1)
            self.may_have_forgotten = True

    def _in_use(self) -> Array:
        """Count the counters above zero in the first MiB, which is a fair sample."""
        return (self.counters[: 64 * _FEWEST_LINES] > 0).sum()

    def _all_counters(self) -> np.ndarray:
        return fetch(self.counters)

    def saved(self) -> bytes:
        import pyarrow as pa

        counters = self._all_counters()
        return len(counters).to_bytes(8, "little") + pa.compress(counters, "zstd", asbytes=True)

    def restored(self, data: bytes | None, device: str) -> "Admission":
        """Return these settings with a snapshot's counters, or with none. The larger of the two sizes counts."""
        import pyarrow as pa

        result = copy.copy(self)
        result.counters = library_of(device).zeros(self._megabytes << 20, np.uint8)
        result._has_counted, result.may_have_forgotten = False, True
        if data is not None:
            size = int.from_bytes(data[:8], "little")
            if not 1 << 20 <= size <= MAX_MEGABYTES << 20 or size & (size - 1):
                raise DamagedFileError(f"{FILE_NAME} is damaged: it gives an impossible size.")
            counters = np.frombuffer(pa.decompress(data[8:], size, "zstd"), np.uint8)
            result.counters = to_device(np.tile(counters, max(len(result.counters) // size, 1)), device, None)
        return result


def _keepers(keys: Array, count: Array, ranks: int) -> Array:
    """Return the rank that keeps each key's counters."""
    kernels = kernels_for(keys)
    owners = kernels.empty(keys.shape, np.uint16)
    kernels.counter_owners(keys, count, _FEWEST_LINES, ranks, owners)
    return owners


class SharedAdmission(Admission):
    """Each rank keeps a part of one sketch, so that keys collide as on one rank. Every call is collective."""

    def __init__(self, admit_after: int, megabytes: int, group: Group) -> None:
        super().__init__(admit_after, megabytes)
        self._group = group

    def _route(self, call: str, batch: KeyBatch) -> Route:
        return Route(self._group, call, batch, functools.partial(_keepers, ranks=self._group.size))

    def count(self, batch: KeyBatch) -> None:
        self._has_counted = True
        route = self._route("counting ids", batch)
        xp = namespace(batch.keys)
        occurrences = xp.zeros(len(batch.keys) + 1, np.int32)  # padding's -1 goes to the last
        xp.add.at(occurrences, batch.inverse, np.int32(1))
        times = route.send(xp.minimum(occurrences, self.admit_after).astype(np.uint8))
        kernels_for(times).admission_add(route.keys, times, self.admit_after, self.counters)

    def admitted(self, batch: KeyBatch) -> Array:
        route = self._route("admitting ids", batch)
        arrived = route.arrived(with_tables=False)
        return route.answer_flags(arrived.for_each_id(super().admitted(arrived)))

    def _in_use(self) -> Array:
        group = self._group
        first_line, end_line = (math.ceil(rank * _FEWEST_LINES / group.size) for rank in (group.rank, group.rank + 1))
        own = int(fetch((self.counters[64 * first_line : 64 * end_line] > 0).sum()))
        return np.sum(group.exchange_counts("ageing counters", own))

    def _all_counters(self) -> np.ndarray:
        counters = fetch(self.counters).copy()
        self._group.all_reduce("saving counters", counters, "MAX")  # a line's keeper has its largest counters
        return counters
