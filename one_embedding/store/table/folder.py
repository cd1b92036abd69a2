"""The path where a table keeps its working files and its named snapshots."""

import logging
from pathlib import Path

from ...transport.group import Group
from ..snapshots import catalog, discovery
from ..snapshots.paths import TablePath, show
from ..snapshots.snapshot import RowSource, Snapshot
from ..snapshots.workspace import Workspace

_log = logging.getLogger("one_embedding")


class SnapshotFolder:
    """Holds the lock of this rank's shard until `close`. All ranks call `clear_unfinished`, `open*` and `delete`."""

    def __init__(self, path: TablePath, shard: Path, group: Group) -> None:
        self._path, self._group = path, group
        self._workspace = Workspace(shard)

    @property
    def work(self) -> Path:
        """The folder for a store's own files, which is removed on `close`."""
        return self._workspace.work

    def clear_unfinished(self) -> None:
        self._group.first_rank_first("tidying a table", lambda: catalog.clear_unfinished(self._path))

    def warn_of_snapshots(self, table_name: str) -> None:
        """A new table is empty whatever the path holds, which surprises those who expect it to go on."""
        if self._group.rank == 0 and (names := self.names()):
            message = "The table %r starts empty. %s holds snapshots (%s): call load_snapshot(name) to go on from one."
            _log.warning(message, table_name, show(self._path), ", ".join(names[-5:]))

    def names(self) -> list[str]:
        return discovery.snapshot_names(self._path)

    def commit(self, name: str, snapshot: Snapshot) -> None:
        catalog.commit(self._path, name, snapshot, [self._workspace.shard])

    def open(self, name: str) -> RowSource:
        """Open all shards of a snapshot, in our format or OneFlow's."""
        with self._group.together(f"opening snapshot {name!r}"):
            return discovery.open_any_format(self._path, name)

    def open_own_shard(self, name: str) -> Snapshot | None:
        return catalog.open_own_shard(self._path, name, self._group)

    def delete(self, name: str) -> None:
        self._group.on_one_rank(f"finding snapshot {name!r}", lambda: self._check_deletable(name))
        self._group.first_rank_first(f"deleting snapshot {name!r}", lambda: catalog.delete(self._path, name))

    def _check_deletable(self, name: str) -> None:
        if catalog.has_snapshot(self._path, name):
            return
        if name in self.names():
            raise PermissionError(f"Snapshot {name!r} is in OneFlow's format, whose files are never altered.")
        raise discovery.not_found(self._path, name)

    def close(self) -> None:
        self._workspace.close()
