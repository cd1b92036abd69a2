"""Deltas: finding what changed since a base, and applying that to an export.

A delta is laid out like an export. It holds the rows that are new or changed, a mark for each deleted key, and the
whole dense network and attachments. Its `base_id` names the only snapshot that it can be applied to.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._io.locks import locked
from ..store.rows import Rows
from ..store.snapshots import discovery
from ..store.snapshots.snapshot import RowSource
from ..store.sorting import aligned
from . import lmdb_file
from .commit import commit_version, settle
from .index import FIRST_FILE, ExportIndex, is_export
from .merging import files_to_keep
from .runs import table_in
from .version import Version, merged


def open_base(table: Path, since: str) -> Version | RowSource:
    """`since` names one of the table's snapshots, or else is the path of an export, a run or a table."""
    if since in discovery.snapshot_names(table):
        return discovery.open_any_format(table, since)
    if is_export(Path(since)):
        base = Version.open(Path(since))
        base.check_whole()
        return base
    if not Path(since).is_dir():
        raise FileNotFoundError(
            f"--since {since} is no snapshot of {table}, and no lmdb or serving export, run or table."
        )
    return discovery.open_any_format(table_in(Path(since)), None)


def check_alike(base: ExportIndex, delta: ExportIndex, base_label: str) -> None:
    """Refuse a base whose rows are laid out or keyed differently from the delta's."""
    for name in ("kind", "encoding", "dim", "totals_dim", "key_space"):
        in_base, in_delta = getattr(base, name), getattr(delta, name)
        if in_base != in_delta:
            raise ValueError(f"{base_label} has the {name} {in_base}, but the delta has {in_delta}.")


def changes(old: Iterator[Rows], new: Iterator[Rows], counts: Counter[str]) -> Iterator[Rows]:
    """Yield a delta's rows from two sorted streams, and count them in `counts` as "written" or "deleted"."""
    for parts in aligned([old, new]):
        no_rows = next(part for part in parts if part is not None).take(slice(0))
        before, after = (no_rows if part is None else part for part in parts)
        _, in_before, in_after = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
        gone, changed = np.ones(len(before.keys), bool), np.ones(len(after.keys), bool)
        gone[in_before] = False
        # Compare bits, since as floats a NaN would differ from itself, and -0 would equal 0.
        changed[in_after] = (before.values[in_before].view(np.uint32) != after.values[in_after].view(np.uint32)).any(1)
        counts.update(written=int(changed.sum()), deleted=int(gone.sum()))
        rows = Rows.join([after.take(changed), lmdb_file.marked(before.take(gone), deleted=True)])
        yield rows.take(np.argsort(rows.keys.view(np.uint64)))


def apply(target: Path, delta_folder: Path) -> dict[str, Any]:
    """Make an export the version that a delta leads to. After an error or a kill, the same call finishes the job."""
    for folder in (target, delta_folder):
        if not is_export(folder):
            raise ValueError(f"{folder} is no lmdb or serving export, and no delta. `export` writes those.")
    delta = Version.open(delta_folder, verified=True)
    if not delta.index.is_delta:
        raise ValueError(f"{delta_folder} is a whole export. Make a delta with `export --since`.")
    with locked(target):
        was_unfinished = settle(target)
        old = Version(target)
        old.check_whole()
        if old.index.snapshot_id != delta.index.snapshot_id:
            if old.index.snapshot_id != delta.index.base_id:
                raise ValueError(
                    f"{delta_folder} follows the snapshot {delta.index.base_id}, but {target} holds "
                    f"{old.index.snapshot_id}. Apply deltas in order, or make one with --since {target}."
                )
            _merge(old, delta)
        elif not old.serves_other_programs():
            _merge(old, delta)  # applying it again changes no row, and replaces the outdated `data.mdb`
        elif not was_unfinished:
            raise ValueError(f"{delta_folder} has been applied to {target} already.")
    return {"out": str(target), "rows": delta.rows, "step": delta.index.step, "snapshot_id": delta.index.snapshot_id}


def can_add_a_file(old: ExportIndex, new: ExportIndex) -> bool:
    if old.kind != "serving" or old.files[0].file != FIRST_FILE:
        return False  # other programs read only an LMDB export's `data.mdb`, so that must hold every row
    return bool(old.hash_indexes) or not new.wants_hash_indexes


def _merge(old: Version, delta: Version) -> None:
    """Join the delta with the export's last few files, or if those have grown large, with all of them."""
    check_alike(old.index, delta.index, str(old.folder))
    index, files = dataclasses.replace(delta.index, base_id=None), old.index.files
    kept = (
        files_to_keep([entry.size for entry in (*files, *index.files)], len(files))
        if can_add_a_file(old.index, index)
        else 0
    )
    old.verify(files[kept:])
    streams = [file.scan() for file in (*old.files[kept:], *delta.files)]
    rows = merged(streams, keep_deletions=kept > 0)  # a deletion must go on hiding the row in a file that is kept
    most_rows = sum(file.entries for file in (*old.files, *delta.files))
    base = dataclasses.replace(old.index, files=files[:kept], hash_indexes=old.index.hash_indexes[:kept])
    commit_version(old.folder, index, rows, most_rows, delta.dense, base, delta.attachments)
