"""Reading an export whose version changes."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from .._io.documents import open_one_version, stamp_of
from ..store.protocols import Located
from .index import INCOMING, INDEX, ExportIndex, RowsFile, index_of
from .version import Version, checked_path

T = TypeVar("T")
_SECONDS_BETWEEN_RETRIES = 1  # a version may fail only because its files are still being copied
_log = logging.getLogger("one_embedding")


class Follower(Generic[T]):
    """Calls `load` on each new version of an export, and keeps the result for the newest good one.

    A version is good if it opens, is no delta, is of the first one's kind, and `load` accepts it. With `verifies`, its
    new files are read through first.
    """

    def __init__(self, folder: Path, load: Callable[[Version], T], verifies: bool = False) -> None:
        self._folder, self._load = folder.absolute(), load
        self._index, self._incoming = str(self._folder / INDEX), str(self._folder / INCOMING)
        self._verified: set[tuple[RowsFile, Any]] | None = set() if verifies else None
        stamp, version = self._stamp(), self._open()
        version.check_whole()
        self._kind = version.index.kind
        self._good_stamp, self._good = stamp, load(version)
        self._failed_stamp: tuple[int, ...] | None = None
        self._failed_at = 0.0

    def _stamp(self) -> tuple[int, ...] | None:
        """Every call of a model asks this, so the usual case makes no `Path` and raises no exception."""
        return stamp_of(index_of(self._folder) if os.access(self._incoming, os.F_OK) else self._index)

    def _open(self) -> Version:
        def open_files() -> Version:
            if self._verified is not None:
                index = ExportIndex.read(self._folder)
                files = {(entry, stamp_of(self._folder / entry.file)) for entry in (*index.files, *index.hash_indexes)}
                for entry, _ in files - self._verified:
                    checked_path(self._folder, entry)
                self._verified = files
            return Version(self._folder)

        return open_one_version(lambda: index_of(self._folder), open_files)

    def current(self) -> T:
        stamp = self._stamp()
        if stamp is None or stamp == self._good_stamp:  # None: the folder is being replaced, or has gone
            return self._good
        has_failed = stamp == self._failed_stamp
        if not has_failed or time.monotonic() - self._failed_at > _SECONDS_BETWEEN_RETRIES:
            try:
                self._good, self._good_stamp = self._load_newest(), stamp
            except (OSError, ValueError) as error:
                self._failed_stamp, self._failed_at = stamp, time.monotonic()
                if not has_failed:
                    _log.warning("Keeping the last good version of %s: %s", self._folder, error)
        return self._good

    def _load_newest(self) -> T:
        version = self._open()
        version.check_whole()
        if version.index.kind != self._kind:
            raise ValueError(f"it was a {self._kind} export, and is now a {version.index.kind} export.")
        return self._load(version)


class FollowedRows:
    """An export's newest rows. They keep the width that they had when it was opened."""

    def __init__(self, folder: Path) -> None:
        self.dim = dim = Version.open(folder).dim

        def check_width(version: Version) -> Version:
            if version.dim != dim:
                raise ValueError(f"its rows were {dim} wide, and are now {version.dim} wide.")
            return version

        self._follower = Follower(folder, check_width)

    @property
    def rows(self) -> int:
        return self._follower.current().rows

    def get(self, keys: np.ndarray) -> Located:
        return self._follower.current().get(keys)
