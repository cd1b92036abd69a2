"""Writing a snapshot from a stream of rows, with no table."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from ..errors import OptionError
from ..index import KeyIndex
from ..rows import Rows
from . import catalog
from .manifest import Description
from .partition import MAX_SHARDS, split_by_shard
from .paths import SHARD_NAME, TablePath, check_snapshot_name, shard_name
from .segment import SegmentSeries
from .snapshot import Shard, Snapshot
from .workspace import Workspace


def folders_to_write(path: TablePath, shards: int = 1) -> list[Path]:
    """Return the listed shard folders, or `shards` of them under a parent."""
    if not 1 <= (shards if isinstance(path, str | os.PathLike) else len(path)) <= MAX_SHARDS:
        raise OptionError(f"A table is written as 1 to {MAX_SHARDS} shards.")
    if isinstance(path, str | os.PathLike):
        return [Path(path).absolute() / shard_name(rank, shards) for rank in range(shards)]
    folders = [Path(folder).absolute() for folder in path]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise OptionError("A shard folder is listed twice. Give each shard its own.")
    return folders


def _whole_path(folders: list[Path]) -> TablePath:
    """Generations are numbered across all shard counts, so look at the parent where the folders have one."""
    named = all(SHARD_NAME.fullmatch(folder.name) and folder.parent == folders[0].parent for folder in folders)
    return folders[0].parent if named else folders


class Writer(Protocol):
    """Ends with one call of `publish` or `discard`."""

    def write(self, rows: Rows) -> None: ...

    def publish(self) -> None: ...

    def discard(self) -> None: ...


def fill(writer: Writer, batches: Iterable[Rows]) -> None:
    try:
        for rows in batches:
            writer.write(rows)
    except BaseException:
        writer.discard()
        raise
    writer.publish()


class SnapshotWriter:
    """Holds the shards' locks until it publishes or is discarded. Of a key's rows, the last one wins."""

    def __init__(self, folders: list[Path], name: str, description: Description, distinct: bool = False) -> None:
        """`distinct` promises that no key repeats, which saves an index of them."""
        check_snapshot_name(name)
        self._folders, self._name, self._description = folders, name, description
        with contextlib.ExitStack() as locks:
            spaces = []
            for folder in folders:
                spaces.append(Workspace(folder))
                locks.callback(spaces[-1].close)
            catalog.clear_unfinished(_whole_path(folders))
            self._locks = locks.pop_all()
        self._spaces = spaces  # a workspace ends when it is collected
        self._series = [SegmentSeries(space.work, description.layout, base=True) for space in spaces]
        self._seen = None if distinct else KeyIndex()
        self._rows = [0] * len(folders)
        self.repeated_key: int | None = None
        self.files: Mapping[str, bytes] = {}  # further ones to publish

    def write(self, rows: Rows) -> None:
        for shard, part in enumerate(split_by_shard(rows, self._description.stored_key_type, len(self._folders))):
            self._series[shard].append(part)
            self._rows[shard] += len(part.keys)
            if self._seen is not None:
                repeats = part.keys[self._seen.assign(part.keys, np.zeros(len(part.keys), np.int64)) >= 0]
                self._rows[shard] -= len(repeats)
                self.repeated_key = int(repeats[0]) if len(repeats) else self.repeated_key

    def publish(self) -> None:
        with self._locks:
            shards = [Shard(series.finish(), rows) for series, rows in zip(self._series, self._rows, strict=True)]
            snapshot = Snapshot(self._name, self._description, shards, self.files)
            for segment in snapshot.segments:
                segment.entry = dataclasses.replace(segment.entry, base=self.repeated_key is None)
            catalog.commit(_whole_path(self._folders), self._name, snapshot, self._folders)

    def discard(self) -> None:
        self._locks.close()
