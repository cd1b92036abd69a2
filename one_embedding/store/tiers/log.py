"""The log engine: rows are appended to segments, and an index in memory says where each key's latest one is.

Invariant: a key's latest record is its last one in the order of the files, so the files are a snapshot as they stand.
Compaction keeps that true by appending a file's live records to the log before it drops the file.
An erased key may still have records, so a snapshot ends with a segment that deletes such keys.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._io.errors import is_disk_full
from ...kernels.arrays import Array
from ..protocols import Located, refilled
from ..rows import RowLayout, Rows
from ..snapshots import records
from ..snapshots.segment import NO_KEYS, Segment, SegmentWriter, remove_files, write_deletions
from ..snapshots.snapshot import RowSource, Snapshot, check_rows
from .background import Background
from .placed import PlacedRows

_COMPACT_ABOVE = 1.3  # records for each live row
_WAIT_ABOVE = 1.45
_MAX_FILES = 64  # well above the files of a table, or merging them would never end
_MIN_FILE_BYTES = 64 << 10
_FILES_PER_TABLE = 12
_MIN_ERASED_KEYS = 1 << 16


class LogEngine:
    def __init__(self, layout: RowLayout, folder: Path) -> None:
        self.layout, self._folder = layout, folder
        self._rows = PlacedRows(layout)
        self._active: tuple[int, SegmentWriter] | None = None
        self._compactor = Background("compaction")
        self._closing = False
        self._borrowed: list[Segment] = []  # a snapshot's own files, during a load
        self._written = self._compacted = 0
        self._erased: list[Array] = []  # all keys that have records but no row, and some more
        self._erased_count = 0
        self._deletions: list[Segment] = []  # of the last seal

    def get(self, keys: Array, ahead: bool = False) -> Located:
        return self._rows.get(keys, ahead)

    def put(self, rows: Rows) -> None:
        self._check_compactor()
        batch = records.encode(rows)
        with self._rows.lock:
            self._append(batch)
        self._keep_up()

    def _keep_up(self) -> None:
        with self._rows.lock:
            wanted, behind = self._victim() is not None, self._records_per_row() > _WAIT_ABOVE
        if wanted and (behind or not self._compactor.busy):
            self._compactor.submit(self._compact)
        if behind:
            self._compactor.wait()

    def erase(self, keys: Array) -> Array:
        self._shorten_erased_keys()
        return self._forget(keys)

    def drop(self, keys: Array) -> None:
        self._forget(keys)

    def _forget(self, keys: Array) -> Array:
        with self._rows.lock:
            found = self._rows.erase(keys)
        self._note_erased(keys[found])
        self._keep_up()
        return found

    def _note_erased(self, keys: Array) -> None:
        self._erased.append(keys)
        self._erased_count += len(keys)

    def _shorten_erased_keys(self) -> None:
        """Cut a long list down to the keys whose records compaction has not yet dropped."""
        if self._erased_count <= max(len(self._rows.index), _MIN_ERASED_KEYS):
            return
        self._compactor.wait()
        left = [NO_KEYS]
        for number, file in self._rows.files.items():
            for start in range(
                0, file.records if self._rows.live[number] < file.records else 0, self.layout.batch_rows
            ):
                keys = records.keys_of(file.read_records(start, min(start + self.layout.batch_rows, file.records)))
                left.append(keys[self._rows.index.find(keys) < 0])
        self._erased, self._erased_count = [], 0
        self._note_erased(np.unique(np.concatenate(left)))

    def usages(self, rows: int) -> Iterator[tuple[Array, Array]]:
        self._shorten_erased_keys()  # here, since the `drop` that follows may not read
        return ((batch.keys, batch.usage) for batch in self._scan())

    def _append(self, batch: np.ndarray) -> None:
        if not len(batch):
            return
        self._rows.index.reserve(len(batch))
        if self._active is None:
            writer = SegmentWriter(self._folder, self.layout)
            self._active = self._rows.add_file(writer), writer
        number, writer = self._active
        writer.append(batch)
        self._rows.note(records.keys_of(batch), number, writer.records - len(batch))
        self._written += batch.nbytes
        if writer.records >= max(_MIN_FILE_BYTES // batch.itemsize, len(self._rows.index) // _FILES_PER_TABLE):
            self._active = None  # it is finished and synced only if a snapshot comes to need it

    def _records_per_row(self) -> float:
        return sum(file.records for file in self._rows.files.values()) / max(len(self._rows.index), 1)

    def _victim(self) -> int | None:
        """Choose the file to compact next, if the log is stale or long."""
        files, live = self._rows.files, self._rows.live
        if self._records_per_row() > _COMPACT_ABOVE:
            return min(files, key=lambda number: live[number] / files[number].records if files[number].records else 1)
        if len(files) > _MAX_FILES:
            return min(list(files)[:-1], key=lambda number: live[number])
        return None

    def _compact(self) -> None:
        while not self._closing:
            with self._rows.lock:
                victim = self._victim()
            if victim is None:
                return
            self._evacuate(victim)

    def _evacuate(self, number: int) -> None:
        with self._rows.lock:
            if self._active is not None and self._active[0] == number:
                self._active = None
        for first, batch in self._rows.stretches(number):
            if self._closing:
                return
            intact = records.intact(batch)
            with self._rows.lock:
                moved = batch[intact & self._rows.still_live(batch, number, first)]
                self._append(moved)
                self._compacted += moved.nbytes
        with self._rows.lock:
            if self._rows.live[number]:  # damage matters only in a record that is still needed
                raise self._rows.files[number].damage("the checksum of a record does not match")
            file = self._rows.files.pop(number)
        remove_files([file])

    def _check_compactor(self) -> None:
        if self._compaction_lacked_room():
            self._compactor.wait()
            while self._compaction_lacked_room():  # several may have failed, and room may have been made since
                pass
            self._compactor.submit(self._compact)
            self._compactor.wait()
            self._compactor.check()

    def _compaction_lacked_room(self) -> bool:
        try:
            self._compactor.check()
        except OSError as error:
            if not is_disk_full(error):
                raise
            return True
        return False

    def seal(self, step: int, rows: int) -> list[Segment]:
        self._compactor.wait()
        self._check_compactor()
        files = self._rows.files
        for number in [number for number, file in files.items() if file.is_suspect() or not self._rows.live[number]]:
            self._evacuate(number)
        self._active = None
        segments = []
        for number, file in files.items():
            files[number] = segment = file.finish(base=False) if isinstance(file, SegmentWriter) else file
            segments.append(segment)
        erased = np.unique(np.concatenate([NO_KEYS, *self._erased]))
        deletions = write_deletions(self._folder, self.layout, erased[self._rows.index.find(erased) < 0])
        remove_files(self._deletions)
        self._deletions = deletions
        return segments + deletions

    def restore(self, source: RowSource) -> None:
        self._rows.index.reserve(source.rows)
        if isinstance(source, Snapshot) and source.description.layout == self.layout:
            self._borrowed = source.segments
            for segment in source.segments:
                self._rows.add_segment(segment)  # under the snapshot's own file name, should it be damaged
            for number, segment in enumerate(source.segments):
                self._rows.files[number] = segment.adopted_by(self._folder)
                self._note_erased(segment.deleted_keys())
            self._borrowed = []
        else:
            for rows in source.replay():
                self.put(rows.cut_to(self.layout.width))
        check_rows(source, len(self._rows.index))

    def _scan(self) -> Iterator[Rows]:
        self._compactor.wait()
        for number, file in self._rows.files.items():
            found = 0
            for first, batch in self._rows.stretches(number):
                rows = records.decode(batch[records.intact(batch) & self._rows.still_live(batch, number, first)])
                found += len(rows.keys)
                yield rows
            if found != self._rows.live[number]:
                raise file.damage("the checksum of a record does not match")

    def with_more_state(self, layout: RowLayout, tail: Array, rows: int) -> "LogEngine":
        return refilled(LogEngine(layout, self._folder), self, self._scan(), tail)

    def stats(self) -> list[dict[str, Any]]:
        return self._rows.stats(bytes_written=self._written, bytes_compacted=self._compacted)

    def close(self) -> None:
        self._closing = True
        self._compactor.close()
        remove_files(file for file in self._rows.files.values() if file not in self._borrowed)
        remove_files(self._deletions)
        self._rows, self._active = PlacedRows(self.layout), None
