"""Segment files: a header, records, deleted keys and a footer. `docs/format.md` gives the bytes."""

import contextlib
import json
import os
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..._io.documents import check_version
from ..._io.errors import DamagedFileError
from ..._io.files import new_id, write_at
from ...kernels.threads import map_ahead, start_transfer
from ..rows import BATCH_BYTES, RowLayout, Rows
from . import direct, records

VERSION = 1
_MAGIC = b"OEMBSEG\n"
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the description
_COUNTS = struct.Struct("<QQ")  # records, deletions
_DIGEST_BYTES = 8
_MIN_SPLIT_BYTES = 256 << 20
NO_KEYS = np.empty(0, np.int64)


@dataclass(frozen=True)
class SegmentEntry:
    """What a manifest says of one segment."""

    file: str
    records: int
    deletions: int
    digest: str
    base: bool  # no key repeats among a shard's base segments, which come first


def _header(layout: RowLayout) -> bytes:
    state = zip(layout.state, layout.field_widths, strict=True)
    fields = [{"name": "weights", "dtype": layout.dtype, "width": layout.dim}]
    fields += [{"name": name, "dtype": "float32", "width": width} for name, width in state]
    description = json.dumps({"fields": fields}).encode()
    description += b" " * (-(_PREFIX.size + len(description)) % 64)
    return _PREFIX.pack(_MAGIC, VERSION, len(description)) + description


class SegmentFile:
    """An open file of records. It stays readable after its name is removed, for as long as it is referred to."""

    def __init__(self, path: Path, layout: RowLayout, descriptor: int) -> None:
        self.path, self.layout, self.descriptor = path, layout, descriptor
        self.header = _header(layout)
        self.record_bytes = records.record_type(layout.width).itemsize
        self.records = 0
        weakref.finalize(self, os.close, descriptor)

    def offset_of(self, record: Any) -> Any:
        return len(self.header) + record * self.record_bytes

    def damage(self, cause: str) -> DamagedFileError:
        return DamagedFileError(f"{self.path} is damaged: {cause}. Load another snapshot, or restore it from a copy.")

    def read_into(self, buffer: np.ndarray, offset: int) -> None:
        if os.preadv(self.descriptor, [buffer.view(np.uint8).data], offset) != buffer.nbytes:
            raise self.damage("it was cut short")

    def read_records(self, start: int, stop: int) -> np.ndarray:
        batch = records.empty_records(stop - start, self.layout.width)
        self.read_into(batch, self.offset_of(start))
        return self._checked(batch, start)

    def _checked(self, batch: np.ndarray, start: int) -> np.ndarray:
        if len(bad := records.damaged(batch)):
            raise self.damage(f"the checksum of record {start + bad[0]} does not match")
        return batch


class Segment(SegmentFile):
    """A finished segment. Later records win, and its deletions apply after all its records."""

    def __init__(self, path: Path, layout: RowLayout, entry: SegmentEntry) -> None:
        try:
            super().__init__(path, layout, os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # a pipe would wait
        except FileNotFoundError as error:
            raise DamagedFileError(f"The segment {path} is missing. Restore it from a copy.") from error
        self.entry, self.records = entry, entry.records
        self.size = self.offset_of(entry.records) + 8 * entry.deletions + _COUNTS.size + _DIGEST_BYTES
        self._opened = os.fstat(self.descriptor)
        self.filesystem = self._opened.st_dev
        header = os.pread(self.descriptor, len(self.header), 0)
        if header.startswith(_MAGIC) and len(header) >= _PREFIX.size:
            check_version(path, _PREFIX.unpack_from(header)[1], VERSION)
        if (found := self._opened.st_size) != self.size:
            raise self.damage(f"it {'was cut short at' if found < self.size else 'has'} {found} bytes, not {self.size}")
        if header != self.header:
            raise self.damage("its header is not the one that its manifest describes")
        self._footer = _COUNTS.pack(entry.records, entry.deletions) + bytes.fromhex(entry.digest)
        if os.pread(self.descriptor, len(self._footer), self.size - len(self._footer)) != self._footer:
            raise self.damage("its counts and checksum are not those in its manifest")

    def is_suspect(self) -> bool:
        """Say whether something has written to the file since it was opened."""
        now = os.fstat(self.descriptor)
        return (now.st_size, now.st_mtime_ns) != (self._opened.st_size, self._opened.st_mtime_ns)

    def deleted_keys(self) -> np.ndarray:
        """Return the deletions. They are checked once `batches` has run to its end."""
        keys = np.empty(self.entry.deletions, np.int64)
        self.read_into(keys, self.offset_of(self.entry.records))
        return keys

    def _read_batch(self, start: int) -> np.ndarray:
        stop = min(start + self.layout.batch_rows, self.entry.records)
        if self.size < BATCH_BYTES:
            return self.read_records(start, stop)
        size = (stop - start) * self.record_bytes
        if len(data := direct.read(self.descriptor, size, self.offset_of(start))) != size:
            raise self.damage("it was cut short")
        return self._checked(data.view(records.record_type(self.layout.width)), start)

    def batches(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each batch of records with its first one's number, then check the whole file's digest."""
        digest, starts = xxhash.xxh3_64(self.header), range(0, self.entry.records, self.layout.batch_rows)
        reading = map_ahead(self._read_batch, starts) if len(starts) > 1 else map(self._read_batch, starts)
        for start, batch in zip(starts, reading, strict=True):
            digest.update(batch.view(np.uint8).data)
            yield start, batch
        digest.update(self.deleted_keys().tobytes() + self._footer[: _COUNTS.size])
        if digest.hexdigest() != self.entry.digest:
            raise self.damage("the checksum of the whole file does not match")

    def place_in(self, folder: Path, name: str) -> Path:
        """Give this segment a further name, by a hard link or else by a synced copy."""
        target = folder / name
        with contextlib.suppress(OSError):
            if os.path.samestat(self.path.stat(), self._opened):
                os.link(self.path, target)
                return target
        try:
            with target.open("xb", buffering=0) as copy:
                for offset in range(0, self.size, BATCH_BYTES):
                    part = np.empty(min(BATCH_BYTES, self.size - offset), np.uint8)
                    self.read_into(part, offset)
                    write_at(copy.fileno(), part, offset)
                os.fsync(copy.fileno())
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        return target

    def adopted_by(self, folder: Path) -> "Segment":
        """Return the same segment under a name in `folder`, which outlives the snapshot that it came from."""
        return Segment(self.place_in(folder, f"{new_id()}.seg"), self.layout, self.entry)


class SegmentWriter(SegmentFile):
    """A segment being appended to. A call that fails changes nothing, and can be made again."""

    def __init__(self, folder: Path, layout: RowLayout) -> None:
        path = folder / f"{new_id()}.seg"
        super().__init__(path, layout, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666))
        self._digest = xxhash.xxh3_64(self.header)
        self._sync_failed = False

    def is_suspect(self) -> bool:
        """Linux may drop the pages that a sync failed to write, and then report the next sync as a success."""
        return self._sync_failed

    def append(self, batch: np.ndarray, write: Callable[[int, np.ndarray, int], None] = write_at) -> None:
        data = batch.view(np.uint8)
        write(self.descriptor, data, self.offset_of(self.records))
        self._digest.update(data.data)
        self.records += len(batch)

    def finish(self, base: bool, deleted_keys: np.ndarray = NO_KEYS) -> Segment:
        """Complete the file and make it durable."""
        tail = deleted_keys.tobytes() + _COUNTS.pack(self.records, len(deleted_keys))
        digest = self._digest.copy()
        digest.update(tail)
        end = self.offset_of(self.records)
        os.ftruncate(self.descriptor, end)  # drops what a failed append left
        write_at(self.descriptor, self.header, 0)
        write_at(self.descriptor, tail + digest.digest(), end)
        self._sync_failed = True
        os.fsync(self.descriptor)
        self._sync_failed = False
        entry = SegmentEntry(self.path.name, self.records, len(deleted_keys), digest.hexdigest(), base)
        return Segment(self.path, self.layout, entry)


def remove_files(segments: Iterable[SegmentFile]) -> None:
    for segment in segments:
        with contextlib.suppress(OSError):  # the next writer of the path clears what is left
            segment.path.unlink()


class SegmentSeries:
    """Writes a stream of rows as segments small enough to compact one at a time, and few enough to keep open.

    A long batch is written while the caller makes the next, so its error is raised by a later call.
    """

    def __init__(self, folder: Path, layout: RowLayout, base: bool) -> None:
        self._folder, self._layout, self._base = folder, layout, base
        self._finished: list[Segment] = []
        self._writer: SegmentWriter | None = None
        self._writing: Future[None] | None = None

    def _write_behind(self, descriptor: int, data: np.ndarray, offset: int) -> None:
        self._catch_up()
        if len(data) < direct.MIN_BYTES:
            write_at(descriptor, data, offset)
        else:  # the job holds the writer, so that its descriptor stays open
            self._writing = start_transfer(lambda _: direct.write(descriptor, data, offset), self._writer)

    def _catch_up(self) -> None:
        if self._writing is not None:
            self._writing.result()
            self._writing = None

    def append(self, rows: Rows) -> None:
        if len(rows.keys):
            writer = self._writer = self._writer or SegmentWriter(self._folder, self._layout)
            data = direct.buffer_for(writer.offset_of(writer.records), len(rows.keys) * writer.record_bytes)
            writer.append(records.encode(rows, data), self._write_behind)
            written = sum(segment.size for segment in self._finished)
            if writer.offset_of(writer.records) >= max(_MIN_SPLIT_BYTES, written // 8):
                self.finish()

    def finish(self) -> list[Segment]:
        self._catch_up()
        if self._writer is not None:
            self._finished.append(self._writer.finish(self._base))
            self._writer = None
        return self._finished

    def discard(self) -> None:
        wait([self._writing] if self._writing else [])
        remove_files([*self._finished, *([self._writer] if self._writer else [])])


def write_segments(folder: Path, layout: RowLayout, batches: Iterable[Rows], base: bool) -> list[Segment]:
    series = SegmentSeries(folder, layout, base)
    try:
        for rows in batches:
            series.append(rows)
        return series.finish()
    except BaseException:
        series.discard()
        raise


def write_deletions(folder: Path, layout: RowLayout, keys: np.ndarray) -> list[Segment]:
    """Return a segment that only deletes these keys, or none if there are none."""
    if not len(keys):
        return []
    writer = SegmentWriter(folder, layout)
    try:
        return [writer.finish(False, keys)]
    except BaseException:
        remove_files([writer])
        raise
