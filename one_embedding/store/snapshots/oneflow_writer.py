"""Writing OneFlow's persistent tables. Like OneFlow's own writer, it appends to a table that is there already."""

import contextlib
import dataclasses
import fcntl
import os
import struct
from pathlib import Path

import numpy as np

from ..._io.files import children, make_folder, replace_file, sync, write_at
from ..._io.staging import staged
from ...kernels import backend
from ..errors import TableLockedError
from ..index import KeyIndex
from ..rows import BATCH_BYTES, Rows
from . import catalog
from .oneflow import LISTING, SIZE_FILES, Geometry, key_file, value_file
from .partition import split_by_shard
from .paths import SNAPSHOTS, check_snapshot_name

_WHOLE_FILE_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


class _ShardWriter:
    def __init__(self, folder: Path, geometry: Geometry, distinct: bool) -> None:
        self.folder = folder
        if not (folder / "LOCK").exists():  # it tells OneFlow that the rest is there, so it comes last
            for name in ("keys", "values"):
                make_folder(folder / name)
            for name, number in zip(SIZE_FILES, dataclasses.astuple(geometry), strict=True):
                replace_file(folder / name, b"%d\n" % number)
        self._geometry = found = Geometry.read(folder)
        if dataclasses.astuple(found)[:3] != dataclasses.astuple(geometry)[:3]:
            raise ValueError(
                f"{folder} holds {found.key_bytes}-byte keys and storage_dim={found.row_bytes // 4} in blocks of "
                f"{found.physical_block_bytes}. Use the same, or another folder."
            )
        self._lock = (folder / "LOCK").open("ab")
        try:
            # This kind of lock excludes OneFlow's, and unlike OneFlow's also a second one in this process.
            fcntl.fcntl(self._lock, fcntl.F_OFD_SETLK, _WHOLE_FILE_LOCK)
        except OSError as error:
            self._lock.close()
            raise TableLockedError(f"{folder} is locked by another writer. Close that one first.") from error
        chunks = [path for path in children(folder / "values") if path.name.startswith("value-")]
        blocks = -(-chunks[-1].stat().st_size // found.block_bytes) if chunks else 0
        last_chunk = int(chunks[-1].name.removeprefix("value-")) if chunks else 0
        self._first = self._next = last_chunk * found.rows_per_chunk + blocks * found.rows_per_block
        self._current = backend("cpu").GrowingArray(0, 1, np.bool_)  # for each slot from the first on
        self._slots = None if distinct else KeyIndex()

    def write(self, rows: Rows) -> None:
        geometry, count, used = self._geometry, len(rows.keys), self._next - self._first
        blocks = -(-count // geometry.rows_per_block)
        keys = np.zeros(blocks * geometry.rows_per_block, f"<i{geometry.key_bytes}")
        values = np.zeros((len(keys), geometry.row_bytes // 4), np.float32)
        keys[:count], values[:count] = rows.keys, rows.values
        padded = np.zeros((blocks, geometry.block_bytes // 4), np.float32)
        filled = geometry.rows_per_block * values.shape[1]
        padded[:, :filled] = values.reshape(blocks, filled)
        self._append(keys.reshape(blocks, geometry.rows_per_block), padded)
        self._current.reserve(used + len(keys), used)
        self._current.array[used : used + count] = True
        if self._slots is not None:
            replaced = self._slots.assign(rows.keys, np.arange(used, used + count))
            self._current.array[replaced[replaced >= 0]] = False
        self._next += len(keys)

    def _append(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Write arrays with one row for each block."""
        chunk, block = divmod(self._next // self._geometry.rows_per_block, self._geometry.blocks_per_chunk)
        while len(keys):
            room = self._geometry.blocks_per_chunk - block
            for path, data in ((key_file(self.folder, chunk), keys), (value_file(self.folder, chunk), values)):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
                    write_at(file.fileno(), data[:room], block * data[0].nbytes)
            keys, values, chunk, block = keys[room:], values[room:], chunk + 1, 0

    def write_snapshot(self, folder: Path) -> None:
        folder.mkdir()
        per_chunk, listed = self._geometry.rows_per_chunk, []
        for chunk in range(self._first // per_chunk, -(-self._next // per_chunk)):
            start, end = max(self._first, chunk * per_chunk), min(self._next, (chunk + 1) * per_chunk)
            current = self._current.array[start - self._first : end - self._first, 0]
            if current.any():  # OneFlow stops reading at an empty index file
                listed.append(f"index-{chunk:012d}")
                with (folder / listed[-1]).open("wb") as index:
                    for first in range(0, len(current), BATCH_BYTES // 8):
                        index.write((start + first + np.flatnonzero(current[first : first + BATCH_BYTES // 8])).data)
                for path in (key_file(self.folder, chunk), value_file(self.folder, chunk)):
                    sync(path)
                    sync(path.parent)
        (folder / LISTING).write_text("".join(f"{name}\n" for name in listed))
        sync(self.folder)

    def take_back(self) -> None:
        """Cut the files to where they were."""
        first_chunk, block = divmod(self._first // self._geometry.rows_per_block, self._geometry.blocks_per_chunk)
        sizes = self._geometry.rows_per_block * self._geometry.key_bytes, self._geometry.block_bytes
        for chunk in range(first_chunk, self._next // self._geometry.rows_per_chunk + 2):
            for path, size in zip((key_file(self.folder, chunk), value_file(self.folder, chunk)), sizes, strict=True):
                if chunk == first_chunk and block:
                    os.truncate(path, block * size)
                else:
                    path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()


class OneFlowWriter:
    """Takes the same calls as `SnapshotWriter`."""

    def __init__(self, folders: list[Path], name: str, geometry: Geometry, distinct: bool = False) -> None:
        check_snapshot_name(name)
        if catalog.has_snapshot(folders, name):
            raise FileExistsError(f"{folders[0]} has a native snapshot {name!r}. Delete it, or use another name.")
        self._name, self._key_type = name, f"int{8 * geometry.key_bytes}"
        with contextlib.ExitStack() as locks:
            shards = (contextlib.closing(_ShardWriter(folder, geometry, distinct)) for folder in folders)
            self._shards = list(map(locks.enter_context, shards))
            self._locks = locks.pop_all()

    def write(self, rows: Rows) -> None:
        for shard, part in zip(self._shards, split_by_shard(rows, self._key_type, len(self._shards)), strict=True):
            shard.write(part)

    def publish(self) -> None:
        """The format has no commit across shards, so all are made ready first, and then renamed one after another."""
        with self._locks, contextlib.ExitStack() as drafts:
            for shard in self._shards:
                shard.write_snapshot(drafts.enter_context(staged(shard.folder / SNAPSHOTS / self._name)))

    def discard(self) -> None:
        with self._locks:
            for shard in self._shards:
                shard.take_back()
