"""Describing, checking, comparing and rewriting what is saved, without loading it into a table."""

import contextlib
import datetime
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from .._io.errors import DamagedFileError
from .._io.progress import Progress
from .._io.staging import check_vacant, staged
from ..store.snapshots import catalog, discovery
from ..store.snapshots.partition import shard_of
from ..store.snapshots.recasting import recast
from ..store.snapshots.snapshot import RowSource, Snapshot
from ..store.snapshots.writing import SnapshotWriter, fill, folders_to_write
from ..store.sorting import aligned, sorted_rows
from .counting import counted
from .index import is_export
from .runs import rates_in, table_in
from .version import Version, verify_export


def _one_or_all(table: Path, snapshot: str | None) -> list[str]:
    return discovery.require_snapshots(table) if snapshot is None else [snapshot]


def info(path: Path, snapshot: str | None) -> dict[str, Any]:
    """Describe an export, a delta, or the snapshots of a table or a run."""
    if is_export(path):
        return Version.open(path).index.summary()
    table = table_in(path)
    return {"snapshots": [describe(table, name) for name in _one_or_all(table, snapshot)]}


def describe(path: Path, name: str) -> dict[str, Any]:
    source = discovery.open_any_format(path, name)
    saved = source.description
    created = datetime.datetime.fromtimestamp(saved.created, datetime.UTC).isoformat(timespec="seconds")
    facts = {"name": name, "format": "native" if isinstance(source, Snapshot) else "oneflow", "created": created}
    sizes = {"rows": source.rows, "dim": saved.dim if saved.dim_is_known else None, "storage_dim": saved.layout.width}
    result = {**facts, **sizes, "key_type": saved.key_type, "shards": len(source.shards)}
    if isinstance(source, Snapshot):
        result |= {
            field: getattr(saved, field)
            for field in ("row_dtype", "state", "step", "key_space", "snapshot_id", "parent_id")
        }
        result |= {"segments": len(source.segments), "bytes": _bytes(source)}
    return result


def _bytes(snapshot: Snapshot) -> int:
    return sum(segment.size for segment in snapshot.segments)


def _verify(source: RowSource, title: str, progress: Progress) -> None:
    if not isinstance(source, Snapshot):
        # OneFlow's files have no checksums. A damaged index shows only as a row that is absent or listed twice.
        previous = np.empty(0, np.int64)
        keys_only = (rows.cut_to(1) for rows in counted(source.scan(), source.rows, title, progress))
        for rows in sorted_rows(keys_only, 1):
            keys, previous = np.concatenate([previous, rows.keys]), rows.keys[-1:]
            repeated = keys[1:][keys[1:] == keys[:-1]]
            if len(repeated):
                raise DamagedFileError(f"{source.label} is damaged: it lists the key {repeated[0]} twice.")
        return
    progress.start(title, source.rows)
    for number, shard in enumerate(source.shards):
        for rows in Snapshot(source.label, source.description, [shard]).scan():
            if (shard_of(rows.keys, source.description.stored_key_type, len(source.shards)) != number).any():
                raise DamagedFileError(f"{source.label} is damaged: shard {number} holds another shard's key.")
            progress.advance(len(rows.keys))


def verify(path: Path, names: list[str], progress: Progress) -> list[dict[str, Any]]:
    """Read every byte of these snapshots. The error lists all that are damaged."""
    whole, faults = [], []
    for name in names:
        try:
            source = discovery.open_any_format(path, name)
            _verify(source, f"verifying {name}", progress)
            whole.append({"name": name, "rows": source.rows})
        except OSError as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise DamagedFileError(f"{len(faults)} of {len(names)} snapshots failed.\n" + "\n".join(faults))
    return whole


def verify_path(path: Path, snapshot: str | None, progress: Progress) -> dict[str, Any]:
    """Read every byte of an export, a delta, or the snapshots of a table or a run."""
    if is_export(path):
        verify_export(path)
        return {"ok": True}
    table = table_in(path)
    snapshots = verify(table, _one_or_all(table, snapshot), progress)
    if rates := rates_in(path):
        verify(rates, _one_or_all(rates, None), progress)
    return {"ok": True, "snapshots": snapshots}


def diff(
    old_path: Path, old_name: str | None, new_path: Path, new_name: str | None, progress: Progress
) -> dict[str, Any]:
    """Count the keys that were added, removed or changed. A change is any bit of the weights."""
    old, new = (
        discovery.open_any_format(table_in(old_path), old_name),
        discovery.open_any_format(table_in(new_path), new_name),
    )
    dim = old.description.dim
    if new.description.dim != dim:
        raise ValueError(f"{old.label} has dim {dim}, and {new.label} has {new.description.dim}: no row can be equal.")
    streams = [
        sorted_rows(
            (rows.cut_to(dim) for rows in counted(recast(source).scan(), source.rows, "sorting", progress)), dim
        )
        for source in (old, new)
    ]
    counts: Counter[str] = Counter()
    largest = 0.0
    for before, after in aligned(streams):
        if before is not None and after is not None:
            _, here, there = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
            was, now = before.values[here], after.values[there]
            counts.update(shared=len(here), changed=int((was.view(np.uint32) != now.view(np.uint32)).any(1).sum()))
            with np.errstate(invalid="ignore"):
                gaps = np.abs(now.astype(np.float64) - was)
            largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
    added, removed, changed = new.rows - counts["shared"], old.rows - counts["shared"], counts["changed"]
    return {
        "identical": not (added or removed or changed),
        "added": added,
        "removed": removed,
        "changed": changed,
        "unchanged": counts["shared"] - changed,
        "largest_change": largest,
    }


def rewrite(path: Path, name: str, out: Path, shards: int | None, progress: Progress) -> dict[str, Any]:
    """Write a snapshot again, each row once, in `shards` shards or as many as it has. It keeps its identity."""
    source = discovery.open_any_format(path, name)
    if out == path and not isinstance(source, Snapshot):
        raise ValueError(f"{source.label} is in OneFlow's format, which is never altered. Use `table import` first.")
    folders = folders_to_write(out, len(source.shards) if shards is None else shards)
    if out == path and shards is None:
        folders = [folder.parents[2].absolute() for folder, _ in catalog.find_manifests(path, name)]
    elif out == path and (path / "snapshots").is_dir():
        raise ValueError(f"{path} is one shard's folder. Give the path above it, or another with --out.")
    writer = SnapshotWriter(folders, name, source.description, distinct=isinstance(source, Snapshot))
    writer.files = source.files if isinstance(source, Snapshot) else {}
    if out == path and discovery.open_any_format(path, name).description != source.description:
        writer.discard()
        raise FileExistsError(f"{source.label} was replaced just now. Run the command again.")
    fill(writer, counted(source.scan(), source.rows, f"rewriting {name}", progress))
    before = {"bytes_before": _bytes(source)} if isinstance(source, Snapshot) else {}
    after = catalog.open_snapshot(folders, name)
    return {"name": name, "rows": source.rows, "shards": len(folders), **before, "bytes": _bytes(after)}


def compact(path: Path, snapshot: str | None, progress: Progress) -> dict[str, Any]:
    """Rewrite a snapshot in place without its outdated rows: by default, the one saved last."""
    table = table_in(path)
    result = rewrite(table, snapshot or discovery.latest_name(table), table, None, progress)
    if rates := rates_in(path):
        compact(rates, None, progress)
    return result


def reshard(path: Path, snapshot: str | None, out: Path | None, shards: int, progress: Progress) -> dict[str, Any]:
    """Rewrite one snapshot, or all, in `shards` shards: in place, or at the new path `out`."""
    table = table_in(path)
    destination = contextlib.nullcontext(table) if out is None else staged(out, lambda: check_vacant(out))
    with destination as target:
        written = [rewrite(table, name, target, shards, progress) for name in _one_or_all(table, snapshot)]
    if out is None and (rates := rates_in(path)):
        reshard(rates, None, None, shards, progress)
    return {"out": str(out or table), "snapshots": written}
