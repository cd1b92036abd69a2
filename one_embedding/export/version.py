"""Reading one version of an LMDB or serving export.

A reader takes no lock. It holds its files open, and no file is changed in place, so later versions do not disturb it.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .._io.attachments import open_attachment
from .._io.documents import open_one_version
from .._io.errors import DamagedFileError
from .._io.files import digest_of
from ..kernels.codes import Sought
from ..store.protocols import Located
from ..store.rows import Rows
from ..store.sorting import aligned
from . import lmdb_file
from .encoding import decode
from .hash_index import HashIndex
from .index import FIRST_FILE, DenseFile, ExportIndex, RowsFile, index_of

_NOT_FOUND = -1
_FOUND = Sought.FOUND.value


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


def checked_path(folder: Path, entry: RowsFile | DenseFile) -> Path:
    path = folder / entry.file
    if not path.is_file() or digest_of(path) != entry.digest:
        raise DamagedFileError(f"{path} is damaged: it is missing, or its checksum does not match.")
    return path


class Version:
    """An export or a delta, as it was when this was opened."""

    def __init__(self, folder: Path, verified: bool = False) -> None:
        """With `verified`, check every file's digest first, because LMDB can crash on a damaged file."""
        self.folder, self.index = folder, ExportIndex.read(folder)
        self.dim, self.rows, self._width = self.index.dim, self.index.rows, self.index.stored_width
        if verified:
            self.verify((*self.index.files, *self.index.hash_indexes))
        self.files = [lmdb_file.LmdbFile.open(folder, entry, self._width) for entry in self.index.files]
        self._hash_indexes = [
            HashIndex(folder, entry, file.entries, self._width)
            for entry, file in zip(self.index.hash_indexes, self.files, strict=False)
        ]
        self.dense = None if self.index.dense is None else checked_path(folder, self.index.dense).read_bytes()
        self.attachments = {one.name: open_attachment(folder / one.file, one.digest) for one in self.index.attachments}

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

    def verify(self, files: Iterable[RowsFile]) -> None:
        """Read these files through, and compare them with their digests."""
        for entry in files:
            checked_path(self.folder, entry)

    def scan(self) -> Iterator[Rows]:
        """Yield the rows, still encoded, in order of key."""
        return merged([file.scan() for file in self.files], keep_deletions=False)

    def get(self, keys: np.ndarray, ahead: bool = False) -> Located:
        """Return the weights of distinct keys."""
        rows, known = self.read(keys[:, None])
        weights = np.ascontiguousarray(rows[known, : self.dim])
        slots = np.where(known[:, 0], known.cumsum() - 1, _NOT_FOUND)
        return Located(weights, np.zeros((len(weights), 2), np.uint32), slots)

    def totals(self, keys: np.ndarray) -> np.ndarray:
        """Return the totals of a matrix of keys, with zeros for a key that has no row."""
        return self.read(keys)[0][..., self.dim :].copy()

    def read(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a matrix of keys, return each one's weights and then its totals, or zeros, and which keys have a row."""
        index, (rows, known) = self.index, self.read_stored(keys)
        if index.encoding != "float32":
            rows = np.hstack([decode(rows, self.dim, index.encoding), rows[:, self._width - index.totals_dim :]])
        return rows.reshape(*keys.shape, rows.shape[1]), known.reshape(keys.shape)

    def read_stored(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`read`, with the rows still encoded, and both results flat."""
        flat = keys.ravel()
        states, words = np.zeros(len(flat), np.uint8), np.zeros((len(flat), self._width), np.uint32)
        for file in reversed(self._hash_indexes):  # the newest file that has a key decides
            file.read(flat, keys.shape[1], states, words)
        if not self._hash_indexes:
            self._search_trees(flat, states, words)
        return words.view(np.float32), states == _FOUND

    def _search_trees(self, keys: np.ndarray, states: np.ndarray, words: np.ndarray) -> None:
        distinct, places = np.unique(keys, return_inverse=True)
        own_states, own_words = np.zeros(len(distinct), np.uint8), np.zeros((len(distinct), self._width), np.uint32)
        for file in reversed(self.files):
            rows = file.find(distinct[own_states == Sought.WAITING])
            found = distinct.searchsorted(rows.keys)
            own_states[found] = np.where(lmdb_file.is_deleted(rows), Sought.DELETED, Sought.FOUND)
            own_words[found] = rows.values.view(np.uint32)
        states[:], words[:] = own_states[places], own_words[places]


def verify_export(folder: Path) -> None:
    """Read through every file of an export or a delta that any reader opens."""

    def check() -> None:
        if not Version(folder, verified=True).serves_other_programs():
            raise DamagedFileError(
                f"{folder / FIRST_FILE} is missing, outdated or damaged, and other programs read it. "
                "Apply the last delta again, or export again."
            )

    open_one_version(lambda: index_of(folder), check)
