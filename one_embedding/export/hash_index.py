"""The rows of one LMDB file again, in a form that a kernel can search in place. It never changes once written.

LMDB's tree takes several cache misses and a Python call for each key. Keys are hashes, so here a key's share of the
range of keys names its bucket, and a bucket holds about one record. All is little-endian:

    records   in order of unsigned key: the key (8 bytes), 1 if deleted (4), and the row as LMDB has it, or zeros
    padding   to a multiple of 8 bytes
    starts    one int64 more than there are buckets: the first record of each. There is a bucket for each record, or one
"""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._io.errors import DamagedFileError
from .._io.files import digest_of, sync
from ..kernels import backend
from ..store.rows import Rows
from .index import RowsFile
from .lmdb_file import is_deleted

_HEAD_WORDS = 3
_BUCKETS_AT_ONCE = 1 << 20


def _starts_offset(records: int, width: int) -> int:
    return -(-records * (_HEAD_WORDS + width) // 2) * 8


class HashIndexWriter:
    """Takes a copy of the rows on their way to the LMDB file."""

    def __init__(self, file: BinaryIO, width: int) -> None:
        self._file, self._records = file, 0
        self._record = np.dtype([("key", "<u8"), ("deleted", "<u4"), ("row", "<u4", (width,))])
        self._width = width

    def passing(self, ordered: Iterable[Rows]) -> Iterator[Rows]:
        for rows in ordered:
            records = np.empty(len(rows.keys), self._record)
            records["key"], records["deleted"] = rows.keys.view(np.uint64), is_deleted(rows)
            records["row"] = np.where(is_deleted(rows)[:, None], 0, rows.values.view(np.uint32))
            self._file.write(records.tobytes())
            self._records += len(records)
            yield rows

    def finish(self) -> RowsFile:
        file, path = self._file, Path(self._file.name)
        file.write(bytes(_starts_offset(self._records, self._width) - file.tell()))
        file.flush()
        buckets, next_bucket = max(self._records, 1), 0
        for first in range(0, self._records, _BUCKETS_AT_ONCE):
            count = min(_BUCKETS_AT_ONCE, self._records - first)
            keys = np.memmap(path, self._record, "r", first * self._record.itemsize, count)["key"]
            own = np.empty(count, np.int64)
            backend("cpu").find_buckets(np.array(keys), buckets, own)
            file.write((first + own.searchsorted(np.arange(next_bucket, own[-1] + 1))).tobytes())
            next_bucket = own[-1] + 1
        file.write(np.full(buckets + 1 - next_bucket, self._records, np.int64).tobytes())
        file.flush()
        sync(path)
        return RowsFile(path.name, path.stat().st_size, digest_of(path))


class HashIndex:
    def __init__(self, folder: Path, entry: RowsFile, records: int, width: int) -> None:
        path, offset = folder / entry.file, _starts_offset(records, width)
        if not path.is_file():
            raise DamagedFileError(f"{path} is missing. Export it again.")
        with path.open("rb") as file:
            if not entry.size == file.seek(0, 2) == offset + 8 * (max(records, 1) + 1):
                raise DamagedFileError(f"{path} is damaged: it was cut short or extended. Export it again.")
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.madvise(mmap.MADV_RANDOM)
        self._records = np.ndarray((records, _HEAD_WORDS + width), np.uint32, mapped)
        self._starts = np.frombuffer(mapped, np.int64, offset=offset)
        self._kernels = backend("cpu")

    def read(self, keys: np.ndarray, period: int, states: np.ndarray, out: np.ndarray) -> None:
        """As `read_mapped_rows`, in `kernels/protocols.py`."""
        self._kernels.read_mapped_rows(self._records, self._starts, keys, period, states, out)
