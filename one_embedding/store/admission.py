"""Counting keys that have no row yet, in bounded memory."""

import numpy as np

from ..kernels import kernels_for
from ..kernels.arrays import Array, fetch, library_of, to_device
from .batch import KeyBatch
from .errors import DamagedFileError

FILE_NAME = "admission.zst"
MAX_ADMIT_AFTER = 255
MAX_MEGABYTES = 1024


class Admission:
    def __init__(self, admit_after: int, megabytes: int, device: str = "cpu") -> None:
        self.admit_after, self._megabytes = admit_after, megabytes
        self.counters: Array = library_of(device).zeros(megabytes << 20, np.uint8)

    def count(self, batch: KeyBatch) -> None:
        kernels_for(batch.keys).admission_count(batch.keys, batch.inverse, self.admit_after, self.counters)

    def admitted(self, batch: KeyBatch) -> Array:
        kernels = kernels_for(batch.keys)
        admitted = kernels.empty(batch.keys.shape, np.bool_)
        kernels.admission_check(batch.keys, batch.count, self.admit_after, self.counters, admitted)
        return admitted

    def saved(self) -> bytes:
        import pyarrow as pa

        counters = fetch(self.counters)
        return len(counters).to_bytes(8, "little") + pa.compress(counters, "zstd", asbytes=True)

    def restored(self, data: bytes | None, device: str) -> "Admission":
        """Return these settings with a snapshot's counters, or with none. The larger of the two sizes counts."""
        import pyarrow as pa

        result = Admission(self.admit_after, self._megabytes, device)
        if data is not None:
            size = int.from_bytes(data[:8], "little")
            if not 1 << 20 <= size <= MAX_MEGABYTES << 20 or size & (size - 1):
                raise DamagedFileError(f"{FILE_NAME} is damaged: it gives an impossible size.")
            counters = np.frombuffer(pa.decompress(data[8:], size, "zstd"), np.uint8)
            result.counters = to_device(np.tile(counters, max(len(result.counters) // size, 1)), device, None)
        return result
