"""LMDB and serving exports, the deltas between their versions, and applying those."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._io.documents import open_one_version
from .._io.errors import DamagedFileError
from .._io.locks import locked
from .._io.progress import Progress
from .._io.staging import being_written, staged
from ..store import discovery
from ..store.recasting import recast
from ..store.rows import Rows
from ..store.snapshot import RowSource, Snapshot
from . import lmdb_file, versions
from .counting import counted
from .notes import note_of
from .runs import table_in
from .sorting import aligned, sorted_rows
from .versions import INCOMING, Version

_MOST_OVERLAY = 0.25  # of the first file's size. Past that, a delta has all rows written anew
_SHARED = ("kind", "encoding", "dim", "key_space")


def _stored_rows(source: RowSource, note: Mapping[str, Any], scratch: Path, progress: Progress) -> Iterator[Rows]:
    batches = (
        lmdb_file.marked(rows._replace(values=versions.encoded(rows.values[:, : note["dim"]], note["encoding"])), False)
        for rows in counted(recast(source).scan(), source.rows, "exporting", progress)
    )
    return sorted_rows(batches, versions.stored_width(note), scratch)


def _changes(old: Iterator[Rows], new: Iterator[Rows], counts: Counter[str]) -> Iterator[Rows]:
    for before, after in aligned([old, new]):
        nothing = (before or after).take(slice(0))  # type: ignore[union-attr]
        before, after = before or nothing, after or nothing
        _, here, there = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
        gone, changed = np.ones(len(before.keys), bool), np.ones(len(after.keys), bool)
        gone[here] = False
        changed[there] = (before.values[here].view(np.uint32) != after.values[there].view(np.uint32)).any(1)
        counts.update(written=int(changed.sum()), deleted=int(gone.sum()))
        rows = Rows.join([after.take(changed), lmdb_file.marked(before.take(gone), True)])
        yield rows.take(np.argsort(rows.keys.view(np.uint64)))


def open_base(table: Path, since: str) -> Version | RowSource:
    """`since` names one of the table's snapshots, or else is the path of an export, a run or a table."""
    if since in discovery.snapshot_names(table):
        return discovery.open_source(table, since)
    if versions.is_export(Path(since)):
        base = Version.open(Path(since))
        base.check_whole()
        return base
    if not Path(since).is_dir():
        raise FileNotFoundError(
            f"--since {since} is no snapshot of {table}, and no lmdb or serving export, run or table."
        )
    return discovery.open_source(table_in(Path(since)), None)


@contextlib.contextmanager
def folder_to_write(out: Path, check: Callable[[], None]) -> Iterator[Path]:
    """Yield the folder in which to `write` the export for `out`, once `check` has passed under its lock.

    A folder that exists is written in place, since it may be a mount point, or hold other files too.
    """
    if out.is_dir():
        with locked(out, being_written(out)):
            versions.settle(out)
            check()
            yield out
        return

    def check_absent() -> None:
        check()
        if out.exists():
            raise FileExistsError(f"{out} has just been made by another command. Choose another --out.")

    with staged(out, check_absent) as draft:
        draft.mkdir()
        yield draft


def write(
    folder: Path, source: RowSource, settings: Mapping[str, Any], dense: bytes | None, base: Version | RowSource | None,
    progress: Progress,
) -> dict[str, int]:  # fmt: skip
    """Write an export, or with a `base` a delta. `settings` has its `kind`, `encoding` and `dim`, and any `model`."""
    note, counts = {**note_of(source.description, source.rows), **settings, "base_id": None}, Counter[str]()
    rows = _stored_rows(source, note, folder / INCOMING, progress)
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
        rows = _changes(_stored_rows(base, note, folder / INCOMING, progress), rows, counts)
    most_rows = source.rows + (0 if base is None else base.rows)
    versions.replace_version(folder, note, [], most_rows, rows, dense)
    return {} if base is None else {"written": counts["written"], "deleted": counts["deleted"]}


def _check_alike(base: Mapping[str, Any], new: Mapping[str, Any], label: str) -> None:
    for name in _SHARED:
        if base[name] != new[name]:
            raise ValueError(f"{label} has the {name} {base[name]}, but the delta has {new[name]}.")


def apply(target: Path, delta_folder: Path) -> dict[str, Any]:
    """Make an export the version that a delta leads to. After an error or a kill, the same call finishes the job."""
    for folder in (target, delta_folder):
        if not versions.is_export(folder):
            raise ValueError(f"{folder} is no lmdb or serving export, and no delta. `export` writes those.")
    delta = Version.open(delta_folder, verified=True)
    if delta.note["base_id"] is None:
        raise ValueError(f"{delta_folder} is a whole export. Make a delta with `export --since`.")
    with locked(target):
        was_unfinished = versions.settle(target)
        old = Version(target)
        old.check_whole()
        if old.note["snapshot_id"] == delta.note["base_id"] != delta.note["snapshot_id"]:
            _merge(old, delta)
        elif old.note["snapshot_id"] != delta.note["snapshot_id"]:
            raise ValueError(
                f"{delta_folder} follows the snapshot {delta.note['base_id']}, but {target} holds "
                f"{old.note['snapshot_id']}. Apply deltas in order, or make one with --since {target}."
            )
        elif not old.serves_other_programs():
            _merge(old, delta)  # which changes no row, and writes `data.mdb` anew
        elif not was_unfinished:
            raise ValueError(f"{delta_folder} has been applied to {target} already.")
    return {
        "out": str(target),
        "rows": delta.rows,
        "step": delta.note["step"],
        "snapshot_id": delta.note["snapshot_id"],
    }


def _merge(old: Version, delta: Version) -> None:
    _check_alike(old.note, delta.note, str(old.folder))
    first, changes = old.entries[0], sum(entry["size"] for entry in (*old.entries[1:], *delta.entries))
    # Other programs read only the first file of a plain LMDB export, so that must hold everything.
    as_overlay = old.note["kind"] == "serving" and first["file"] == versions.FIRST_FILE
    kept = [first] if as_overlay and changes <= _MOST_OVERLAY * first["size"] else []
    old.verify(len(kept))
    streams = [file.scan() for file in (*old.files[len(kept) :], *delta.files)]
    rows = versions.merged(streams, keep_deletions=bool(kept))
    most_rows = sum(file.entries for file in (*old.files, *delta.files))
    versions.replace_version(old.folder, {**delta.note, "base_id": None}, kept, most_rows, rows, delta.dense)


def verify(folder: Path) -> Version:
    """Read through every file of an export or a delta that any reader opens."""

    def check() -> Version:
        version = Version(folder, verified=True)
        if not version.serves_other_programs():
            raise DamagedFileError(
                f"{folder / versions.FIRST_FILE} is missing, outdated or damaged, and other programs read it. "
                "Apply the last delta again, or export again."
            )
        return version

    return open_one_version(lambda: versions.index_of(folder), check)
