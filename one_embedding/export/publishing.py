"""Keeping a serving export current for a trainer.

Each publication adds one small file of rows. The export may be ahead of the trainer's last checkpoint, so a journal
lists every key that has been published since, before it is. After a kill, publishing those keys again from the
checkpoint makes the two agree. A version names its checkpoint as its `parent_id`.
"""

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._io.files import children, replace_file
from .._io.locks import LOCK_NAME, locked
from .._io.progress import Progress
from .._io.staging import is_vacant
from ..store.rows import Rows
from . import merging
from .commit import commit_version, settle
from .deltas import can_add_a_file
from .formats.lmdb import rows_to_store
from .index import INCOMING, ExportIndex, is_export
from .lineage import changes_since, lineage_of
from .served_model import ServedModel, serving_index
from .version import Version

_OWN_FOLDER = ".publishing"  # has the publisher's lock, and its journal
_SECONDS_FOR_A_MERGE = 10


def check_target(folder: Path) -> None:
    if is_export(folder):
        if (index := ExportIndex.read(folder)).kind == "serving" and not index.is_delta:
            return
    elif is_vacant(folder, _OWN_FOLDER) or (folder / INCOMING).is_dir():  # a first version was under way
        return
    raise FileExistsError(f"{folder} exists, and is not a whole serving export. Choose another folder for --publish.")


@contextlib.contextmanager
def publishing(folder: Path) -> Iterator["Publisher"]:
    check_target(folder)
    with locked(folder / _OWN_FOLDER, f"Another command is publishing to {folder}."):
        publisher = Publisher(folder)
        try:
            yield publisher
        finally:
            publisher.close()


class Publisher:
    def __init__(self, folder: Path) -> None:
        self._folder, self._checkpoint_id = folder, ""
        self._merger: subprocess.Popen[bytes] | None = None
        with locked(folder):
            settle(folder)
            self._last = ExportIndex.read(folder) if is_export(folder) else None

    @property
    def encoding(self) -> str:
        """An export that is there keeps its own."""
        return "float32" if self._last is None else self._last.encoding

    def _journal(self, checkpoint_id: str) -> Path:
        return self._folder / _OWN_FOLDER / f"{checkpoint_id}.keys"

    def _fits(self, index: ExportIndex) -> bool:
        last = self._last
        is_alike = last is not None and (last.dim, last.totals_dim) == (index.dim, index.totals_dim)
        return is_alike and last is not None and can_add_a_file(last, index)

    def _is_at(self, index: ExportIndex) -> bool:
        return self._last is not None and self._last.snapshot_id == index.snapshot_id

    def has_later_model(self, model: ServedModel) -> bool:
        return self._last is not None and self._last.table.get("created", 0) > model.snapshot.description.created

    def keys_unlike(self, checkpoint_id: str, index: ExportIndex) -> np.ndarray | None:
        """Go on from a checkpoint. Return the keys in which the export may differ from it, or None if any may."""
        last, journal = self._last, self._journal(checkpoint_id)
        if last is None or not self._fits(index):
            return None
        if last.snapshot_id == checkpoint_id:
            keys = np.empty(0, np.int64)
        elif last.table.get("parent_id") == checkpoint_id and journal.is_file():
            keys = np.unique(np.fromfile(journal, np.int64))  # which drops a key that was cut short
        else:
            return None
        self.note_checkpoint(checkpoint_id, keys)
        return keys

    def note_checkpoint(self, checkpoint_id: str, keys_unlike: np.ndarray | None = None) -> None:
        """Start the journal again."""
        self._checkpoint_id, journal = checkpoint_id, self._journal(checkpoint_id)
        replace_file(journal, b"" if keys_unlike is None else keys_unlike.tobytes())
        for older in children(journal.parent):
            if older.name not in (journal.name, LOCK_NAME):
                older.unlink()

    def publish_changes(self, index: ExportIndex, rows: Rows, dense: bytes) -> bool:
        """`rows` are as an export stores them. Return False, and do nothing, if another command has changed it."""
        with self._journal(self._checkpoint_id).open("ab", buffering=0) as journal:
            journal.write(rows.keys.tobytes())
            os.fsync(journal.fileno())
        index = dataclasses.replace(index, table={**index.table, "parent_id": self._checkpoint_id})
        with locked(self._folder):
            settle(self._folder)
            current = ExportIndex.read(self._folder) if is_export(self._folder) else None
            if current is None or self._last is None or current.snapshot_id != self._last.snapshot_id:
                return False
            commit_version(self._folder, index, [rows], len(rows.keys), dense, current)
        self._last = dataclasses.replace(index, files=current.files, hash_indexes=current.hash_indexes)
        if len(current.files) >= merging.MOST_FILES and (self._merger is None or self._merger.poll() is not None):
            command = [sys.executable, "-m", merging.__name__, str(self._folder)]
            self._merger = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
            )
        return True

    def publish_model(self, model: ServedModel, progress: Progress) -> None:
        """Publish a saved model. That costs only what has changed if the export is of an ancestor."""
        folder, table, totals = self._folder, model.snapshot, model.totals
        totals_dim = 0 if totals is None else totals.description.dim
        index = serving_index(
            model.description, model.description_version, table.description, table.rows, totals_dim, self.encoding
        )
        index = dataclasses.replace(index, lineage=lineage_of(table, totals))
        with locked(folder):
            settle(folder)
            self._last = ExportIndex.read(folder) if is_export(folder) else None
            changes = None
            if self._fits(index) and self._last is not None and len(self._last.files) < merging.MOST_FILES:
                changes = changes_since(Version(folder), None, table, model, index)
            if changes is None:
                rows = rows_to_store(table, totals, index, folder / INCOMING, progress)
                commit_version(folder, index, rows, table.rows, model.dense, None, model.attachments)
            elif len(changes.keys) or not self._is_at(index):  # a command that is repeated has nothing to add
                commit_version(folder, index, [changes], len(changes.keys), model.dense, self._last, model.attachments)
            self._last = ExportIndex.read(folder)
        self.note_checkpoint(index.snapshot_id)

    def close(self) -> None:
        """A long merge is left to end by itself."""
        if self._merger is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._merger.wait(_SECONDS_FOR_A_MERGE)
