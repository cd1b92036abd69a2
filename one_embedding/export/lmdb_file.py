"""One LMDB file of rows, which many processes can read at once with no load time. It never changes once written.

Keys are 8 big-endian bytes. An empty value says that the key was deleted. In memory, the first column of `Rows.usage`
carries that mark, since an export has no other use for it.
"""

import contextlib
import itertools
import operator
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._io.errors import DamagedFileError
from .._io.files import digest_of, sync
from ..kernels.forks import delaying_forks
from ..store.rows import RowLayout, Rows
from .index import RowsFile

# LMDB refuses to open a file twice in one process, so readers of one file share an `LmdbFile`.
_open: "weakref.WeakValueDictionary[tuple[int, ...], LmdbFile]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


def is_deleted(rows: Rows) -> np.ndarray:
    return rows.usage[:, 0] == 1


def marked(rows: Rows, deleted: np.ndarray | bool) -> Rows:
    usage = np.zeros((len(rows.keys), 2), np.uint32)
    usage[:, 0] = deleted
    return rows._replace(usage=usage)


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """View each row of an array as one string of bytes."""
    return np.ascontiguousarray(array).view(f"V{array[0].nbytes}").reshape(-1)


def write(path: Path, width: int, most_rows: int, ordered: Iterable[Rows]) -> RowsFile:
    """Write rows that come in order of key, so that each page is filled once. Return the file's entry for the index."""
    import lmdb

    # LMDB needs an upper bound on the file's size, which costs only address space. The bound is generous because a
    # value of more than half a page takes whole pages.
    room = (16 << 20) + most_rows * (64 + 3 * 4 * width)
    try:
        with lmdb.open(str(path), room, subdir=False, lock=False, sync=False, readahead=False, mode=0o666) as database:
            for rows in ordered:
                if not len(rows.keys):
                    continue
                values = _as_bytes(rows.values).astype(object)
                values[is_deleted(rows)] = b""
                with database.begin(write=True) as transaction:
                    pairs = zip(_as_bytes(rows.keys.astype(">i8")).tolist(), values, strict=True)
                    _, added = transaction.cursor().putmulti(pairs, append=True)
                    if added != len(values):  # LMDB silently skips a key that it has already
                        raise DamagedFileError(f"Cannot write {path.name}: the source is damaged, and repeats a key.")
    except lmdb.Error as error:
        raise OSError(f"Cannot write {path.name}: {error}") from error
    sync(path)
    return RowsFile(path.name, path.stat().st_size, digest_of(path))


class LmdbFile:
    def __init__(self, path: Path, width: int) -> None:
        import lmdb

        self._path, self._width, self._error = path, width, lmdb.Error
        options = {"readonly": True, "lock": False, "readahead": False, "max_spare_txns": 0}
        try:
            self._database = lmdb.open(str(path), subdir=False, **options)
            self.entries = int(self._database.stat()["entries"])
        except lmdb.Error as error:
            raise DamagedFileError(f"Cannot open {path}: {error}") from error

    @classmethod
    def open(cls, folder: Path, entry: RowsFile, width: int) -> "LmdbFile":
        if not (path := folder / entry.file).is_file():
            raise DamagedFileError(f"{path} is missing. Export it again.")
        status = path.stat()
        if status.st_size != entry.size:  # reading past a mapped file's end kills the process
            raise DamagedFileError(f"{path} is damaged: it was cut short or extended. Export it again.")
        identity = status.st_dev, status.st_ino, status.st_size
        with delaying_forks(), _opening:
            file = _open[identity] = _open.get(identity) or cls(path, width)
        if file._width != width:
            raise DamagedFileError(f"{path} is damaged: its rows are not as wide as its export says.")
        return file

    def _rows(self, pairs: list[tuple[bytes, bytes]]) -> Rows:
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        if not (set(map(len, keys)) <= {8} and set(map(len, values)) <= {0, 4 * self._width}):
            raise DamagedFileError(f"{self._path} is damaged: a key or a row has the wrong size.")
        present, out = np.fromiter(map(bool, values), bool, len(values)), np.zeros((len(keys), self._width), np.float32)
        out[present] = np.frombuffer(b"".join(values), "<f4").reshape(-1, self._width)
        return marked(Rows.unused(np.frombuffer(b"".join(keys), ">i8"), out), ~present)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            with self._database.begin() as transaction:
                yield transaction
        except self._error as error:
            raise DamagedFileError(f"{self._path} is damaged: {error}") from error

    def find(self, keys: np.ndarray) -> Rows:
        """Return this file's rows and deletions for these keys, in the keys' order. Absent keys are left out."""
        wanted = _as_bytes(keys.astype(">i8")).tolist() if len(keys) else []
        with delaying_forks(), self._reading() as transaction:
            values = list(map(transaction.get, wanted))
        is_there = map(operator.is_not, values, itertools.repeat(None))
        return self._rows(list(itertools.compress(zip(wanted, values, strict=True), is_there)))

    def scan(self) -> Iterator[Rows]:
        with self._reading() as transaction:
            pairs = iter(transaction.cursor())
            while batch := list(itertools.islice(pairs, RowLayout(self._width).batch_rows)):
                yield self._rows(batch)
