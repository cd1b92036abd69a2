"""LMDB and serving exports, the deltas between their versions, and applying those."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import discovery
from .files import taking_turns
from .formats import lmdb, published
from .formats.exported import note_of
from .formats.published import Version
from .formats.sorting import aligned, sorted_rows
from .paths import table_in
from .progress import Progress, counted
from .recasting import recast
from .rows import Rows
from .snapshot import RowSource, Snapshot

_MOST_OVERLAY = 0.25  # of the first file's size. Past that, a delta has all rows written anew
_SHARED = ("kind", "encoding", "dim", "key_space")


def _stored_rows(source: RowSource, note: Mapping[str, Any], scratch: Path, progress: Progress) -> Iterator[Rows]:
    batches = (
        lmdb.marked(rows._replace(values=published.encoded(rows.values[:, : note["dim"]], note["encoding"])), False)
        for rows in counted(recast(source).scan(), source.rows, "exporting", progress)
    )
    return sorted_rows(batches, published.stored_width(note), scratch)


def _changes(old: Iterator[Rows], new: Iterator[Rows], counts: Counter[str]) -> Iterator[Rows]:
    for before, after in aligned([old, new]):
        nothing = (before or after).take(slice(0))  # type: ignore[union-attr]
        before, after = before or nothing, after or nothing
        _, here, there = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
        gone, changed = np.ones(len(before.keys), bool), np.ones(len(after.keys), bool)
        gone[here] = False
        changed[there] = (before.values[here].view(np.uint32) != after.values[there].view(np.uint32)).any(1)
        counts.update(written=int(changed.sum()), deleted=int(gone.sum()))
        rows = Rows.join([after.take(changed), lmdb.marked(before.take(gone), True)])
        yield rows.take(np.argsort(rows.keys.view(np.uint64)))


def open_base(table: Path, since: str) -> Version | RowSource:
    """`since` names one of the table's snapshots, or else is the path of an export, a run or a table."""
    if since in discovery.snapshot_names(table):
        return discovery.open_source(table, since)
    if published.is_export(Path(since)):
        return published.Follower(Path(since)).current()
    if not Path(since).is_dir():
        raise FileNotFoundError(
            f"--since {since} is no snapshot of {table}, and no lmdb or serving export, run or table."
        )
    return discovery.open_source(table_in(Path(since)), None)


def write(
    folder: Path, source: RowSource, settings: Mapping[str, Any], dense: bytes | None, base: Version | RowSource | None,
    progress: Progress,
) -> dict[str, int]:  # fmt: skip
    """Write an export, or with a `base` a delta. `settings` has its `kind`, `encoding` and `dim`, and any `model`."""
    note, counts = {**note_of(source.description, source.rows), **settings, "base_id": None}, Counter[str]()
    folder.mkdir()
    rows = _stored_rows(source, note, folder.parent, progress)
    if isinstance(base, Version):
        _check_alike(base.note, note, f"--since {base.folder}")
        base.verify()
        note["base_id"], rows = base.note["snapshot_id"], _changes(base.scan(), rows, counts)
    elif base is not None:
        if not isinstance(base, Snapshot):
            raise ValueError(f"{base.label} is in OneFlow's format, which has no identity. Give its export as --since.")
        saved = base.description
        _check_alike(
            {**note, "dim": saved.dim, "key_space": saved.key_space},
            {**note, "dim": source.description.dim},
            base.label,
        )
        note["base_id"] = saved.snapshot_id
        rows = _changes(_stored_rows(base, note, folder.parent, progress), rows, counts)
    most_rows = source.rows + (0 if base is None else base.rows)
    published.commit(folder, note, [published.write_file(folder, note, most_rows, rows, first=True)], dense)
    return {} if base is None else {"written": counts["written"], "deleted": counts["deleted"]}


def _check_alike(base: Mapping[str, Any], new: Mapping[str, Any], label: str) -> None:
    for name in _SHARED:
        if base[name] != new[name]:
            raise ValueError(f"{label} has the {name} {base[name]}, but the delta has {new[name]}.")


def apply(target: Path, delta_folder: Path) -> dict[str, Any]:
    """Make an export the version that a delta leads to, or raise and leave it as it was."""
    for folder in (target, delta_folder):
        if not published.is_export(folder):
            raise ValueError(f"{folder} is no lmdb or serving export, and no delta. `export` writes those.")
    delta = Version(delta_folder, verified=True)
    if delta.note["base_id"] is None:
        raise ValueError(f"{delta_folder} is a whole export. Make a delta with `export --since`.")
    with taking_turns(target):
        old = published.Follower(target).current()
        if old.note["snapshot_id"] == delta.note["snapshot_id"]:
            raise ValueError(f"{delta_folder} has been applied to {target} already.")
        if old.note["snapshot_id"] != delta.note["base_id"]:
            raise ValueError(
                f"{delta_folder} follows the snapshot {delta.note['base_id']}, but {target} holds "
                f"{old.note['snapshot_id']}. Apply deltas in order, or make one with --since {target}."
            )
        _check_alike(old.note, delta.note, str(target))
        changes = sum(entry["size"] for entry in (*old.entries[1:], *delta.entries))
        # Other programs read the first file of a plain LMDB export, so that must hold everything.
        kept = int(old.note["kind"] == "serving" and changes <= _MOST_OVERLAY * old.entries[0]["size"])
        old.verify(kept)
        rows = published.merged([file.scan() for file in (*old.files[kept:], *delta.files)], keep_deletions=bool(kept))
        try:
            most_rows = sum(file.entries for file in (*old.files, *delta.files))
            entry = published.write_file(target, delta.note, most_rows, rows, first=False)
            published.commit(target, {**delta.note, "base_id": None}, [*old.entries[:kept], entry], delta.dense)
        finally:
            with contextlib.suppress(OSError):  # the next delta clears what stays
                published.tidy(target)
    return {
        "out": str(target),
        "rows": delta.rows,
        "step": delta.note["step"],
        "snapshot_id": delta.note["snapshot_id"],
    }
