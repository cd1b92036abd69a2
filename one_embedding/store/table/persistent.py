"""A table that owns a path, and keeps named snapshots there."""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path

from ...transport.world import WORLD
from ..protocols import Store
from ..rows import RowLayout
from ..snapshots import catalog, discovery
from ..snapshots.held import held_snapshot
from ..snapshots.paths import TablePath, check_snapshot_name, show
from ..snapshots.snapshot import RowSource
from ..snapshots.workspace import Workspace
from ..spec import TableSpec
from .admission import Admission
from .local import Table

_log = logging.getLogger("one_embedding")


class PersistentTable(Table):
    """It starts empty, whatever the path holds."""

    def __init__(
        self,
        spec: TableSpec,
        path: TablePath,
        shard: Path,
        make_store: Callable[[Path, RowLayout, str], Store],
        stated_width: int,
        admission: Admission | None,
    ) -> None:
        self._path = path
        with contextlib.ExitStack() as undo:
            with WORLD.together("opening a table"):
                self._workspace = Workspace(shard)
                undo.callback(self._workspace.close)
                super().__init__(spec, functools.partial(make_store, self._workspace.work), stated_width, admission)
            WORLD.first_rank_first("tidying a table", lambda: catalog.clear_unfinished(path))
            undo.pop_all()
        if WORLD.rank == 0 and (names := discovery.snapshot_names(path)):
            message = "The table %r starts empty. %s holds snapshots (%s): call load_snapshot(name) to go on from one."
            _log.warning(message, spec.name, show(path), ", ".join(names[-5:]))

    def save_snapshot(self, name: str) -> None:
        check_snapshot_name(name)
        with self._turn():
            snapshot = self.snapshot()
            catalog.commit(self._path, name, snapshot, [self._workspace.shard])
            self.descend_from(snapshot.description)

    def load_snapshot(self, name: str, reset_state: bool) -> None:
        with self._interruptible_turn():
            held = held_snapshot(name)
            if held is None:
                check_snapshot_name(name)
            self.load(held or self._open(name), reset_state)

    def _open(self, name: str) -> RowSource:
        return discovery.open_any_format(self._path, name)

    def list_snapshots(self) -> list[str]:
        return discovery.snapshot_names(self._path)

    def delete_snapshot(self, name: str) -> None:
        def check() -> None:
            if catalog.has_snapshot(self._path, name):
                return
            if name in self.list_snapshots():
                raise PermissionError(f"Snapshot {name!r} is in OneFlow's format, whose files are never altered.")
            raise discovery.not_found(self._path, name)

        check_snapshot_name(name)
        with self._turn():
            WORLD.on_one_rank(f"finding snapshot {name!r}", check)
            WORLD.first_rank_first(f"deleting snapshot {name!r}", lambda: catalog.delete(self._path, name))

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._workspace.close()
