"""Rows that are read where they lie in segment files."""

import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...kernels import backend
from ...kernels.arrays import Array
from ..index import KeyIndex
from ..protocols import Located, tier_stats
from ..rows import RowLayout
from ..snapshots import records
from ..snapshots.segment import Segment, SegmentWriter

_RECORD_BITS = 40  # a place is a file's number above a record's


class PlacedRows:
    """Maps each key to its latest record, and counts the records of each file that are still some key's latest.

    `get` takes the lock itself. Callers that change the map while others read it hold `lock`.
    """

    def __init__(self, layout: RowLayout) -> None:
        self.layout = layout
        self.lock = threading.RLock()
        self.files: dict[int, Segment | SegmentWriter] = {}  # by number, oldest first
        self.live = np.zeros(0, np.int64)
        self.index = KeyIndex()
        self._hits = self._misses = 0

    def add_file(self, file: Segment | SegmentWriter) -> int:
        number = next(number for number in itertools.count() if number not in self.files)
        self.live = np.pad(self.live, (0, max(number + 1 - len(self.live), 0)))
        self.files[number] = file
        return number

    def add_segment(self, segment: Segment) -> None:
        """Read a segment through, which checks it, and let its records and deletions take effect."""
        number = self.add_file(segment)
        for first, batch in segment.batches():
            self.note(records.keys_of(batch), number, first)
        self.erase(segment.deleted_keys())

    def erase(self, keys: Array) -> Array:
        """Forget where these keys' rows are, and say which had one."""
        self._retire(places := self.index.erase(keys))
        return places >= 0

    def note(self, keys: Array, number: int, first: int) -> None:
        """Record that these keys' latest rows follow one another in a file."""
        self._retire(self.index.assign(keys, self._places(number, first, len(keys))))
        self.live[number] += len(keys)

    def _retire(self, places: Array) -> None:
        self.live -= np.bincount(places[places >= 0] >> _RECORD_BITS, minlength=len(self.live))

    @staticmethod
    def _places(number: int, first: int, count: int) -> Array:
        return (number << _RECORD_BITS) + np.arange(first, first + count)

    def still_live(self, batch: np.ndarray, number: int, first: int) -> Array:
        return self.index.find(records.keys_of(batch)) == self._places(number, first, len(batch))

    def stretches(self, number: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a file's records in batches, unchecked, for as long as any is live."""
        file, size = self.files[number], max(1, self.layout.batch_rows // 4)
        for first in range(0, file.records, size):
            if not self.live[number]:
                return
            batch = records.empty_records(min(size, file.records - first), self.layout.width)
            file.read_into(batch, file.offset_of(first))
            yield first, batch

    def get(self, keys: Array, ahead: bool = False) -> Located:
        with self.lock:
            places, files = self.index.find(keys), dict(self.files)  # the copy keeps them open through a compaction
            found = places >= 0
            self._hits += int(np.count_nonzero(found))
            self._misses += int(np.count_nonzero(~found))
        rows = records.decode(self._read(files, places[found], keys[found], not ahead))
        return Located(rows.values, rows.usage, np.where(found, np.cumsum(found) - 1, -1))

    def _read(self, files: dict[int, Segment | SegmentWriter], places: Array, keys: Array, urgent: bool) -> np.ndarray:
        batch = records.empty_records(len(places), self.layout.width)
        if len(places):
            numbers, positions = np.divmod(places, 1 << _RECORD_BITS)
            descriptors = np.zeros(max(files) + 1, np.int64)
            descriptors[list(files)] = [file.descriptor for file in files.values()]
            offsets = next(iter(files.values())).offset_of(positions)
            failed = backend("cpu").read_scattered(descriptors[numbers], offsets, batch, urgent)
            if failed >= 0:
                file = files[numbers[failed]]
                os.pread(file.descriptor, file.record_bytes, offsets[failed])  # raises the system's own error, if any
                raise file.damage("it was cut short")
            damaged = [*records.damaged(batch), *np.flatnonzero(batch["key"] != keys)]
            if damaged:
                bad = damaged[0]
                raise files[numbers[bad]].damage(f"the checksum of record {positions[bad]} does not match")
        return batch

    def stats(self, **more: int) -> list[dict[str, Any]]:
        with self.lock:
            size = sum(file.offset_of(file.records) for file in self.files.values())
            read = self._hits * records.record_type(self.layout.width).itemsize
            counts = len(self.index), size, self.index.nbytes, self._hits, self._misses
            return [tier_stats("ssd", *counts, files=len(self.files), bytes_read=read, **more)]
