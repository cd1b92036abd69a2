"""Finding snapshots in either format. Where a name is in both, ours counts."""

from ..errors import SnapshotNotFoundError
from . import catalog, oneflow
from .paths import TablePath, check_snapshot_name, show
from .snapshot import Snapshot


def snapshot_names(path: TablePath) -> list[str]:
    return sorted({*catalog.names_on_disk(path), *oneflow.names_on_disk(path)})


def not_found(path: TablePath, name: str) -> SnapshotNotFoundError:
    others = ", ".join(map(repr, snapshot_names(path))) or "none"
    return SnapshotNotFoundError(f"There is no snapshot {name!r} in {show(path)}. Its snapshots: {others}.")


def require_snapshots(path: TablePath) -> list[str]:
    if names := snapshot_names(path):
        return names
    raise SnapshotNotFoundError(f"{show(path)} holds no snapshot. Give a table's persistent_path, or a run.")


def latest_name(path: TablePath) -> str:
    def created(name: str) -> float:
        if catalog.has_snapshot(path, name):
            return catalog.find_manifests(path, name)[0][1].description.created
        return oneflow.OneFlowSnapshot(path, name).description.created

    return max(require_snapshots(path), key=created)


def open_any_format(path: TablePath, name: str | None) -> Snapshot | oneflow.OneFlowSnapshot:
    """Open a snapshot without any lock: by default, the one saved last."""
    name = latest_name(path) if name is None else name
    check_snapshot_name(name)
    try:
        return catalog.open_snapshot(path, name)
    except SnapshotNotFoundError:
        if name not in oneflow.names_on_disk(path):
            raise not_found(path, name) from None
    return oneflow.OneFlowSnapshot(path, name)
