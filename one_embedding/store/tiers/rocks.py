"""The RocksDB engine, whose key index lives on disk. The database is only a working copy: snapshots are segments.

Rows and deletions gather in a buffer of ours, and enter the database as sorted files. RocksDB's own write path would
hold the GIL, and after a full disk it refuses writes until it is reopened, which would lose what its memtables held.
"""

import contextlib
import importlib
import itertools
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._io.errors import DISK_FULL, DamagedFileError, is_disk_full
from ..._io.files import new_id, write_at
from ...kernels import codes
from ...kernels.arrays import Array
from ...kernels.threads import read_in_parts
from ..index import KeyIndex
from ..protocols import Located, refilled, tier_stats
from ..rows import RowLayout, Rows
from ..snapshots import records
from ..snapshots.segment import Segment
from ..snapshots.snapshot import RowSource
from .chain import EVERY_ROW, Chain
from .memory import MemoryRows

_BUFFER_BYTES = 48 << 20
_BLOCK_CACHE_BYTES = 16 << 20
_MAX_UNMERGED_FILES = 12
_MIN_KEYS_PER_THREAD = 128
_DELETED_AT_ONCE = 1 << 20
_JOURNAL_ENTRY = np.dtype([("key", "<i8"), ("step", "<u4")])
_MIN_JOURNAL_ENTRIES = 1 << 20


def load_rocksdict() -> Any:
    try:
        return importlib.import_module("rocksdict")
    except ImportError as error:
        raise ImportError(
            "engine='rocksdb' needs the extra `rocksdb`. Install it with: pip install rocksdict"
        ) from error


def _options(library: Any) -> Any:
    blocks, options = library.BlockBasedOptions(), library.Options(raw_mode=True)
    blocks.set_bloom_filter(10, False)
    blocks.set_block_cache(library.Cache(_BLOCK_CACHE_BYTES))
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(library.DBCompressionType.none())  # trained floats do not compress
    options.set_target_file_size_base(256 << 20)
    options.set_max_open_files(512)
    options.set_keep_log_file_num(1)
    return options


def _as_bytes(array: np.ndarray) -> list[bytes]:
    return array.view(f"V{array.itemsize}").tolist()


def _values_of(database: Any, keys: Array) -> list[Any]:
    return read_in_parts(database.get, _as_bytes(keys.astype(">i8")), _MIN_KEYS_PER_THREAD)


class _Deletions:
    """Erased keys that the database may still hold. A row in the buffer is newer than its key's deletion."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._keys: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._index)

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + 8 * len(self) if self._keys else 0

    def add(self, keys: np.ndarray) -> None:
        self._keys.append(keys[self._index.assign(keys, np.zeros(len(keys), np.int64)) < 0])

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self._index.find(keys) >= 0

    def in_order(self) -> np.ndarray:
        return np.sort(np.concatenate(self._keys).view(np.uint64))


class RocksRows:
    def __init__(self, layout: RowLayout, folder: Path) -> None:
        self.layout, self._parent, self._folder = layout, folder, folder / new_id()
        self._library = load_rocksdict()
        self._options = _options(self._library)
        self._lock = threading.RLock()
        self._buffer = MemoryRows(layout)
        self._deletions = _Deletions()
        self._chain = Chain(folder)
        self._journal_entries: int | None = None  # None if it does not reach back to the chain's base
        self._rows = 0  # as the store last counted them
        self._hits = self._misses = 0
        self._folder.mkdir()
        self._journal = (self._folder / "journal").open("w+b", buffering=0)
        self._open_database: Any = None
        self._is_writable = False
        try:
            self._create()
        except BaseException:
            self.close()
            raise

    def _create(self) -> None:
        """Make the database now, so that no lookup has to."""
        (self._folder / "db").mkdir()
        # The binding rewrites this file at every opening, even for reading. It holds nothing that we need.
        with contextlib.suppress(OSError):  # a file system with no links
            (self._folder / "db" / "rocksdict-config.json").symlink_to(os.devnull)
        with self._database(for_writing=True):
            pass

    def _open(self, for_writing: bool) -> None:
        families = {"default": self._options}  # or reopening drops the filter and the block cache
        access = self._library.AccessType.read_write() if for_writing else self._library.AccessType.read_only(False)
        self._open_database = self._library.Rdict(str(self._folder / "db"), self._options, families, access)
        self._is_writable = for_writing

    def _takes_writes(self) -> bool:
        """After a merge has failed in the background, the database repeats that error though room has been made."""
        return self._is_writable and not self._open_database.property_int_value("rocksdb.background-errors")

    @contextlib.contextmanager
    def _database(self, for_writing: bool = False) -> Iterator[Any]:
        """Yield the database, and turn its bare exceptions into ours.

        After one it is reopened, to clear its state. Opening it for writing needs room, so readers open it read-only.
        """
        with self._lock:
            try:
                if for_writing and not self._takes_writes():
                    self._shut()
                if self._open_database is None:
                    self._open(for_writing)
                yield self._open_database
            except Exception as error:
                if type(error) is not Exception:
                    raise
                self._shut()
                message = f"RocksDB failed in {self._folder}: {error}"
                for code in DISK_FULL:
                    if os.strerror(code) in message:
                        raise OSError(code, message) from error
                raise (DamagedFileError if "Corruption" in message else OSError)(message) from error

    def _shut(self) -> None:
        database, self._open_database, self._is_writable = self._open_database, None, False
        if database is not None:
            with contextlib.suppress(Exception):  # it repeats the error that made us close it
                database.close()

    def _decoded(self, values: Iterator[bytes] | list[bytes]) -> Rows:
        batch = np.frombuffer(bytearray().join(values), records.record_type(self.layout.width))
        if len(records.damaged(batch)):
            raise DamagedFileError(f"{self._folder} is damaged: a row's checksum does not match. Load a snapshot.")
        return records.decode(batch)

    def get(self, keys: Array, ahead: bool = False) -> Located:
        with self._database() as database:
            recent = self._buffer.get(keys)
            older = np.flatnonzero((recent.slots < 0) & ~self._deletions.has(keys))
            values = _values_of(database, keys[older])
        stored, found = self._decoded(filter(None, values)), older[np.fromiter(map(bool, values), bool, len(values))]
        recent.values[found], recent.usage[found], recent.slots[found] = stored.values, stored.usage, found
        self._hits += int(np.count_nonzero(recent.slots >= 0))
        self._misses += int(np.count_nonzero(recent.slots < 0))
        return recent

    def put(self, rows: Rows) -> None:
        with self._lock:
            if self._buffer.nbytes + self._deletions.nbytes >= _BUFFER_BYTES:
                self._ingest()
            self._buffer.put(rows)

    @contextlib.contextmanager
    def _sorted_file(self) -> Iterator[Any]:
        """Yield a writer that takes keys in order. The database then takes its file whole."""
        path, moving = self._folder / "incoming.sst", self._library.IngestExternalFileOptions()
        moving.set_move_files(True)
        try:
            with self._database(for_writing=True) as database:
                self._wait_for_merges(database)
                writer = self._library.SstFileWriter(self._options)
                writer.open(str(path))
                yield writer
                writer.finish()
                database.ingest_external_file([str(path)], moving)
        finally:
            path.unlink(missing_ok=True)

    def erase(self, keys: Array) -> Array:
        with self._lock:
            if self._deletions.nbytes >= _BUFFER_BYTES:
                try:
                    self._ingest_deletions()
                except OSError as error:  # an erasure comes in parts, and must not end halfway for lack of room
                    if not is_disk_full(error):
                        raise
            with self._database() as database:
                found = np.fromiter(map(bool, _values_of(database, keys)), bool, len(keys))
            found &= ~self._deletions.has(keys)
            self._note_erased(keys[found])
            return found | self._buffer.erase(keys)

    def drop(self, keys: Array) -> None:
        with self._lock:
            self._note_erased(keys)
            self._buffer.erase(keys)

    def _note_erased(self, keys: Array) -> None:
        self._deletions.add(keys)
        self._chain.note_erased(keys)

    def usages(self, rows: int) -> Iterator[tuple[Array, Array]]:
        self._ingest()
        self._rows = rows
        return ((batch.keys, batch.usage) for batch in self._scan())

    def _ingest_deletions(self) -> None:
        if len(self._deletions):
            keys = self._deletions.in_order()
            with self._sorted_file() as writer:
                for start in range(0, len(keys), _DELETED_AT_ONCE):
                    part = _as_bytes(keys[start : start + _DELETED_AT_ONCE].astype(">u8"))
                    deque(map(writer.__delitem__, part), maxlen=0)
        self._deletions = _Deletions()

    def _ingest(self) -> None:
        """Move the buffer into the database."""
        self._ingest_deletions()
        rows = self._buffer.everything()
        if not len(rows.keys):
            return
        if self._journal_entries is not None:
            entries = np.rec.fromarrays([rows.keys, rows.usage[:, codes.LAST_STEP]], dtype=_JOURNAL_ENTRY)
            write_at(self._journal.fileno(), entries.view(np.uint8), self._journal_entries * entries.itemsize)
        order = np.argsort(rows.keys.view(np.uint64))
        with self._sorted_file() as writer:
            for start in range(0, len(order), self.layout.batch_rows):
                part = rows.take(order[start : start + self.layout.batch_rows])
                pairs = _as_bytes(part.keys.astype(">i8")), _as_bytes(records.encode(part))
                deque(map(writer.__setitem__, *pairs), maxlen=0)  # the binding has no call for many rows
        with self._database() as database:
            stored = database.property_int_value("rocksdb.estimate-num-keys")
        if self._journal_entries is not None:
            self._journal_entries += len(order)
            if self._journal_entries > max(2 * stored, _MIN_JOURNAL_ENTRIES):  # a scan is now the shorter way
                self._start_journal(None)
        self._buffer = MemoryRows(self.layout)

    @staticmethod
    def _wait_for_merges(database: Any) -> None:
        """RocksDB slows its own writers when merging falls behind, but not ingestion, and reads would pay for it."""
        while int(database.property_value("rocksdb.num-files-at-level0")) > _MAX_UNMERGED_FILES:
            if not database.property_int_value("rocksdb.num-running-compactions"):
                return
            time.sleep(0.01)

    def _start_journal(self, entries: int | None) -> None:
        self._journal.truncate(0)
        self._journal_entries = entries

    def _scan(self) -> Iterator[Rows]:
        reading, found, start = self._library.ReadOptions(), 0, b""
        reading.fill_cache(False)
        while True:
            with self._database() as database:  # for one batch: a lasting iterator would keep it from closing
                batch = list(itertools.islice(database.values(False, start, reading), self.layout.batch_rows))
            if not batch:
                break
            rows = self._decoded(batch)
            found, start = found + len(batch), rows.keys[-1:].astype(">i8").tobytes() + b"\0"
            yield rows
        if found != self._rows:  # the binding ends an iteration quietly where it meets damage
            raise DamagedFileError(f"{self._folder} is damaged: it has {found} of {self._rows} rows. Load a snapshot.")

    def _changed_after(self, step: int) -> Iterator[Rows]:
        if step == EVERY_ROW or self._journal_entries is None:
            for rows in self._scan():
                yield rows.take(rows.usage[:, codes.LAST_STEP].astype(np.int64) > step)
            return
        for start in range(0, self._journal_entries, self.layout.batch_rows):
            size = min(self.layout.batch_rows, self._journal_entries - start) * _JOURNAL_ENTRY.itemsize
            data = os.pread(self._journal.fileno(), size, start * _JOURNAL_ENTRY.itemsize)
            entries = np.frombuffer(data, _JOURNAL_ENTRY)
            entries = entries[entries["step"] > step]
            with self._database() as database:
                values = _values_of(database, entries["key"])
            rows, entries = self._decoded(filter(None, values)), entries[np.fromiter(map(bool, values), bool)]
            yield rows.take(rows.usage[:, codes.LAST_STEP] == entries["step"])  # each row at its last entry only

    def seal(self, step: int, rows: int) -> list[Segment]:
        with self._lock:
            self._ingest()
            self._rows = rows
            since = self._chain.step
            changed = rows if since == EVERY_ROW else sum(len(batch.keys) for batch in self._changed_after(since))
            segments = self._chain.extend(self.layout, rows, step, changed, self._changed_after)
            if self._chain.base_step == step:
                self._start_journal(0)
            return segments

    def restore(self, source: RowSource) -> None:
        for rows in source.replay():
            self.put(rows.cut_to(self.layout.width))
        self._ingest()
        self._chain.adopt(source, self.layout)
        self._start_journal(0)

    def with_more_state(self, layout: RowLayout, tail: Array, rows: int) -> "RocksRows":
        self._ingest()
        self._rows = rows
        return refilled(RocksRows(layout, self._parent), self, self._scan(), tail)

    def stats(self) -> list[dict[str, Any]]:
        with self._database() as database:
            names = ("estimate-num-keys", "total-sst-files-size", "estimate-table-readers-mem")
            rows, size, index_bytes = (database.property_int_value(f"rocksdb.{name}") for name in names)
            counts = rows + len(self._buffer), size, index_bytes, self._hits, self._misses
            return [tier_stats("ssd", *counts, buffer_bytes=self._buffer.nbytes + self._deletions.nbytes)]

    def close(self) -> None:
        self._shut()
        self._journal.close()
        self._chain.reset()
        self._buffer, self._deletions = MemoryRows(self.layout), _Deletions()
        shutil.rmtree(self._folder, ignore_errors=True)
