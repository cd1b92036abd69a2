"""Weights as an LMDB database, which many processes can read at once with no load time."""

import threading
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ...kernels.arrays import Array
from ..errors import DamagedFileError
from ..files import digest_of, read_document, write_document
from ..manifest import Description
from ..protocols import Located
from ..rows import Rows
from .exported import VERSION, note_of
from .sorting import sorted_rows

INDEX = "export.json"
_DATA = "data.mdb"
_KIND = "one-embedding lmdb export"
# The library refuses to open a database twice in one process.
_open: "weakref.WeakValueDictionary[tuple[int, ...], LmdbRows]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


def is_export(path: Path) -> bool:
    return (path / INDEX).is_file()


def _as_bytes(array: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(array).view(f"V{array[0].nbytes}").reshape(-1).tolist()


def write(path: Path, description: Description, count: int, batches: Iterable[Rows]) -> None:
    """Rows are appended in order of key, which fills each page once."""
    import lmdb

    path.mkdir()
    # Address space, not disk. A value of more than half a page takes whole pages.
    room = (16 << 20) + count * (64 + 3 * 4 * description.dim)
    try:
        with lmdb.open(str(path), room, lock=False, sync=False, readahead=False, mode=0o666) as database:
            for rows in sorted_rows(batches, description.dim, path.parent):
                with database.begin(write=True) as transaction:
                    pairs = zip(_as_bytes(rows.keys.astype(">i8")), _as_bytes(rows.values), strict=True)
                    transaction.cursor().putmulti(pairs, append=True)
    except lmdb.Error as error:
        raise OSError(f"Cannot write {path.name}: {error}") from error
    data = {"size": (path / _DATA).stat().st_size, "digest": digest_of(path / _DATA)}
    write_document(path / INDEX, _KIND, VERSION, {**note_of(description, count), **data})


class LmdbRows:
    def __init__(self, path: Path) -> None:
        import lmdb

        self._path, self._error = path, lmdb.Error
        self.note = read_document(path / INDEX, _KIND, VERSION)
        self.dim, self.rows = self.note["dim"], self.note["rows"]
        if (path / _DATA).stat().st_size != self.note["size"]:  # reading past a mapped file's end kills the process
            raise DamagedFileError(f"{path / _DATA} is damaged: it was cut short or extended. Export it again.")
        try:
            self._database = lmdb.open(str(path), readonly=True, lock=False, readahead=False, max_spare_txns=0)
        except lmdb.Error as error:
            raise DamagedFileError(f"Cannot open {path}: {error}") from error

    @classmethod
    def open(cls, path: Path) -> "LmdbRows":
        if not (path / _DATA).is_file():
            raise DamagedFileError(f"{path / _DATA} is missing. Export it again.")
        status = (path / _DATA).stat()
        identity = status.st_dev, status.st_ino, status.st_size
        with _opening:
            rows = _open[identity] = _open.get(identity) or cls(path)
        return rows

    def verify(self) -> None:
        if digest_of(self._path / _DATA) != self.note["digest"]:
            raise DamagedFileError(f"{self._path / _DATA} is damaged: its checksum does not match.")

    def get(self, keys: Array) -> Located:
        """Keys may repeat."""
        wanted, pairs = np.unique(keys.view(np.uint64)), []
        if len(wanted):
            try:
                with self._database.begin() as transaction:
                    pairs = transaction.cursor().getmulti(_as_bytes(wanted.astype(">u8")))
            except self._error as error:
                raise DamagedFileError(f"{self._path} is damaged: {error}") from error
        found, values = zip(*pairs, strict=True) if pairs else ((), ())
        present = np.frombuffer(b"".join(found), ">u8").astype(np.uint64)
        slots = np.where(np.isin(keys.view(np.uint64), present), np.searchsorted(present, keys.view(np.uint64)), -1)
        return Located(np.frombuffer(b"".join(values), "<f4").reshape(len(present), self.dim), None, slots)
