"""Reading one version of an LMDB or serving export.

A reader takes no lock. It holds its files open, and no file is changed in place, so later versions do not disturb it.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .._io.documents import open_one_version
from .._io.errors import DamagedFileError
from .._io.files import digest_of
from ..store.protocols import Located
from ..store.rows import Rows
from . import lmdb_file
from .encoding import decode, stored_width
from .index import FIRST_FILE, DenseFile, ExportIndex, RowsFile, index_of
from .sorting import aligned

_NOT_FOUND, _DELETED = -1, -2


def merged(streams: list[Iterator[Rows]], keep_deletions: bool) -> Iterator[Rows]:
    """Join streams in order of key. If several have a key, the last one's row counts."""
    for parts in aligned(streams):
        rows = Rows.join([part for part in reversed(parts) if part is not None])
        _, first_of_each_key = np.unique(rows.keys.view(np.uint64), return_index=True)
        rows = rows.take(first_of_each_key)
        if not keep_deletions:
            rows = rows.take(~lmdb_file.is_deleted(rows))
        if len(rows.keys):
            yield rows


class Version:
    """An export or a delta, as it was when this was opened."""

    def __init__(self, folder: Path, verified: bool = False) -> None:
        """With `verified`, check every file's digest first, because LMDB can crash on a damaged file."""
        self.folder, self.index = folder, ExportIndex.read(folder)
        self.dim, self.rows = self.index.dim, self.index.rows
        if verified:
            self.verify(self.index.files)
        self.files = [lmdb_file.LmdbFile.open(folder, entry, self.index.stored_width) for entry in self.index.files]
        self.dense = None if self.index.dense is None else self._checked_path(self.index.dense).read_bytes()

    @classmethod
    def open(cls, folder: Path, verified: bool = False) -> "Version":
        """Open an export that another process may be writing to."""
        return open_one_version(lambda: index_of(folder), lambda: cls(folder, verified))

    def check_whole(self) -> None:
        """Refuse a delta."""
        if self.index.is_delta:
            raise ValueError(
                f"{self.folder} is a delta. Apply it to its base with `one-embedding table apply`, and open that."
            )

    def serves_other_programs(self) -> bool:
        """Say whether `data.mdb`, which other programs read, holds the rows of the index's first file.

        Some earlier releases gave the first file another name, and made `data.mdb` a link that could fall behind.
        """
        first, for_others = self.index.files[0], self.folder / FIRST_FILE
        if not for_others.is_file():
            return False
        return for_others.samefile(self.folder / first.file) or digest_of(for_others) == first.digest

    def _checked_path(self, entry: RowsFile | DenseFile) -> Path:
        path = self.folder / entry.file
        if not path.is_file() or digest_of(path) != entry.digest:
            raise DamagedFileError(f"{path} is damaged: it is missing, or its checksum does not match.")
        return path

    def verify(self, files: Iterable[RowsFile]) -> None:
        """Read these files through, and compare them with their digests."""
        for entry in files:
            self._checked_path(entry)

    def scan(self) -> Iterator[Rows]:
        """Yield the rows, still encoded, in order of key."""
        return merged([file.scan() for file in self.files], keep_deletions=False)

    def get(self, keys: np.ndarray, ahead: bool = False) -> Located:
        """Return the weights of distinct keys."""
        found = self._find(keys)
        encoded = np.ascontiguousarray(found.values[:, : stored_width(self.dim, self.index.encoding)])
        return dataclasses.replace(found, values=decode(encoded, self.dim, self.index.encoding))

    def totals(self, keys: np.ndarray) -> np.ndarray:
        """Return the totals of keys in any shape, with zeros for a key that has no row."""
        distinct, places = np.unique(keys, return_inverse=True)
        found, width = self._find(distinct), self.index.totals_dim
        totals = np.concatenate([found.values[:, -width:], np.zeros((1, width), np.float32)])  # for the slot -1
        return totals[found.slots[places]].reshape(*keys.shape, width)

    def _find(self, keys: np.ndarray) -> Located:
        slots, order = np.full(len(keys), _NOT_FOUND), np.argsort(keys)
        parts: list[np.ndarray] = []
        waiting = order
        for file in reversed(self.files):  # the newest file that has a key decides
            rows = file.find(keys[waiting])
            places = order[np.searchsorted(keys, rows.keys, sorter=order)]
            new_slots = sum(map(len, parts)) + np.arange(len(places))
            slots[places] = np.where(lmdb_file.is_deleted(rows), _DELETED, new_slots)
            parts.append(rows.values)
            waiting = waiting[slots[waiting] == _NOT_FOUND]
        values = np.concatenate(parts)
        return Located(values, np.zeros((len(values), 2), np.uint32), slots.clip(_NOT_FOUND))


def verify_export(folder: Path) -> None:
    """Read through every file of an export or a delta that any reader opens."""

    def check() -> None:
        if not Version(folder, verified=True).serves_other_programs():
            raise DamagedFileError(
                f"{folder / FIRST_FILE} is missing, outdated or damaged, and other programs read it. "
                "Apply the last delta again, or export again."
            )

    open_one_version(lambda: index_of(folder), check)
