"""Counting keys that have no row yet, in bounded memory."""

import numpy as np

from ..._io.errors import DamagedFileError
from ...kernels import kernels_for
from ...kernels.arrays import Array, fetch, library_of, namespace, to_device
from ...transport.world import WORLD
from .batch import KeyBatch
from .routing import Route

FILE_NAME = "admission.zst"
MAX_ADMIT_AFTER = 255
MAX_MEGABYTES = 1024
_FEWEST_LINES = (1 << 20) // 64
_MOST_IN_USE = 64 * _FEWEST_LINES // 4  # a new key then has one chance in 64 of counting as seen
_STEPS_BETWEEN_LOOKS = 8


class Admission:
    def __init__(self, admit_after: int, megabytes: int, device: str = "cpu") -> None:
        self.admit_after, self._megabytes = admit_after, megabytes
        self.counters: Array = library_of(device).zeros(megabytes << 20, np.uint8)
        self._has_counted = False  # since the last step
        self.may_have_forgotten = False  # keys that have rows

    def count(self, batch: KeyBatch) -> None:
        self._has_counted = True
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

        result = type(self)(self.admit_after, self._megabytes, device)
        result.may_have_forgotten = True
        if data is not None:
            size = int.from_bytes(data[:8], "little")
            if not 1 << 20 <= size <= MAX_MEGABYTES << 20 or size & (size - 1):
                raise DamagedFileError(f"{FILE_NAME} is damaged: it gives an impossible size.")
            counters = np.frombuffer(pa.decompress(data[8:], size, "zstd"), np.uint8)
            result.counters = to_device(np.tile(counters, max(len(result.counters) // size, 1)), device, None)
        return result


def _keepers(keys: Array, count: Array) -> Array:
    kernels = kernels_for(keys)
    owners = kernels.empty(keys.shape, np.uint16)
    kernels.counter_owners(keys, count, _FEWEST_LINES, WORLD.size, owners)
    return owners


class SharedAdmission(Admission):
    """Each rank keeps a part of one sketch, so that keys collide as on one rank. Every call is collective."""

    def count(self, batch: KeyBatch) -> None:
        self._has_counted = True
        route = Route("counting ids", batch, _keepers)
        xp = namespace(batch.keys)
        occurrences = xp.zeros(len(batch.keys) + 1, np.int32)  # padding's -1 goes to the last
        xp.add.at(occurrences, batch.inverse, np.int32(1))
        times = route.send(xp.minimum(occurrences, self.admit_after).astype(np.uint8))
        kernels_for(times).admission_add(route.keys, times, self.admit_after, self.counters)

    def admitted(self, batch: KeyBatch) -> Array:
        route = Route("admitting ids", batch, _keepers)
        arrived = route.arrived(with_tables=False)
        return route.answer_flags(arrived.for_each_id(super().admitted(arrived)))

    def _in_use(self) -> Array:
        first, end = (64 * -(-rank * _FEWEST_LINES // WORLD.size) for rank in (WORLD.rank, WORLD.rank + 1))
        return np.sum(WORLD.exchange_counts("ageing counters", int(fetch((self.counters[first:end] > 0).sum()))))

    def _all_counters(self) -> np.ndarray:
        counters = fetch(self.counters).copy()
        WORLD.all_reduce("saving counters", counters, "MAX")  # a line's keeper has its largest counters
        return counters
