"""Writing an LMDB export, or a serving export, which is one with a model added. With `since`, a delta of either."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._io.progress import Progress
from ...store.rows import Rows
from ...store.snapshots.recasting import recast
from ...store.snapshots.snapshot import RowSource, Snapshot
from ...store.sorting import aligned, sorted_rows
from .. import deltas, lmdb_file
from ..commit import commit_version, folder_to_write
from ..counting import counted
from ..encoding import encode, stored_width
from ..index import INCOMING, ExportIndex, is_export
from ..keys_and_weights import origin_of
from ..lineage import changes_since, lineage_of
from ..served_model import serving_index
from ..version import Version
from .handler import ExportJob, Handler


def _write(job: ExportJob) -> dict[str, Any]:
    base = None if job.request.since is None else deltas.open_base(job.table, job.request.since)
    if job.base_model is not None:
        base = job.base_model.snapshot  # the one that its totals belong to
    index = _new_index(job, base)
    dense, attachments = (None, None) if job.model is None else (job.model.dense, job.model.attachments)
    with folder_to_write(job.request.out, job.check_destination) as folder:
        rows = rows_to_store(job.source, job.model and job.model.totals, index, folder / INCOMING, job.progress)
        if base is None:
            commit_version(folder, index, rows, job.source.rows, dense, attachments=attachments)
            return {}
        delta_index, counts = (
            dataclasses.replace(index, base_id=_checked_base(base, job, index)),
            Counter(written=0, deleted=0),
        )
        base_totals = job.base_model and job.base_model.totals
        known = (
            changes_since(base, base_totals, job.stored, job.model, index)
            if isinstance(base, Version | Snapshot)
            else None
        )
        if known is not None:
            deleted = int(lmdb_file.is_deleted(known).sum())
            counts.update(written=len(known.keys) - deleted, deleted=deleted)
            changes = iter([known])
        elif isinstance(base, Version):
            base.verify(base.index.files)
            changes = deltas.changes(base.scan(), rows, counts)
        else:
            changes = deltas.changes(
                rows_to_store(base, base_totals, index, folder / INCOMING, job.progress), rows, counts
            )
        commit_version(folder, delta_index, changes, job.source.rows + base.rows, dense, attachments=attachments)
        return dict(counts)


def _new_index(job: ExportJob, base: Version | RowSource | None) -> ExportIndex:
    """Return the index of a whole export, as yet without its files."""
    saved = job.source.description
    is_int8 = job.request.int8 or (isinstance(base, Version) and base.index.encoding == "int8")
    encoding = "int8" if is_int8 else "float32"
    if job.model is None:
        return ExportIndex(**origin_of(saved, job.source.rows, job.dim), kind=job.format, encoding=encoding)
    model = job.model
    index = serving_index(
        model.description, model.description_version, saved, job.source.rows, _width(model.totals), encoding
    )
    return dataclasses.replace(index, lineage=lineage_of(job.stored, model.totals))


def _width(totals: RowSource | None) -> int:
    return 0 if totals is None else totals.description.dim


def _with_totals(weights: Iterator[Rows], totals: Iterator[Rows], width: int) -> Iterator[Rows]:
    """Append each key's totals, or zeros, to its weights. Both streams are in order of key."""
    for rows, own in aligned([weights, totals]):
        if rows is not None and len(rows.keys):
            added = np.zeros((len(rows.keys), width), np.float32)
            if own is not None:
                _, in_rows, in_own = np.intersect1d(rows.keys, own.keys, assume_unique=True, return_indices=True)
                added[in_rows] = own.values[in_own]
            yield rows._replace(values=np.hstack([rows.values, added]))


def rows_to_store(
    source: RowSource, totals: RowSource | None, index: ExportIndex, scratch: Path, progress: Progress
) -> Iterator[Rows]:
    """Yield a snapshot's weights as an export stores them: encoded, and in order of key."""
    batches = (
        lmdb_file.marked(rows._replace(values=encode(rows.values[:, : index.dim], index.encoding)), deleted=False)
        for rows in counted(recast(source).scan(), source.rows, "exporting", progress)
    )
    weights = sorted_rows(batches, stored_width(index.dim, index.encoding), scratch)
    if totals is None:
        return weights
    return _with_totals(weights, sorted_rows(totals.scan(), index.totals_dim, scratch), index.totals_dim)


def _index_with_totals(job: ExportJob) -> ExportIndex:
    origin = origin_of(job.source.description, job.source.rows, job.dim)
    return ExportIndex(**origin, kind="lmdb", encoding="float32", totals_dim=_width(job.model and job.model.totals))


def stored_rows(job: ExportJob, scratch: Path) -> Iterator[Rows]:
    """Yield each row's weights and then its totals, in order of key."""
    return rows_to_store(job.source, job.model and job.model.totals, _index_with_totals(job), scratch, job.progress)


def write_rows_with_totals(job: ExportJob, folder: Path) -> None:
    """Write `stored_rows` as a plain LMDB export, in a folder that nobody else can see yet."""
    index = _index_with_totals(job)
    folder.mkdir()
    whole = dataclasses.replace(index, dim=index.stored_width, totals_dim=0)
    commit_version(folder, whole, stored_rows(job, folder / INCOMING), job.source.rows, None)


def _checked_base(base: Version | RowSource, job: ExportJob, index: ExportIndex) -> str:
    """Check that a delta can follow `base`, and return its snapshot's id."""
    if isinstance(base, Version):
        deltas.check_alike(base.index, index, f"--since {base.folder}")
        return base.index.snapshot_id
    if not isinstance(base, Snapshot):
        raise ValueError(f"{base.label} is in OneFlow's format, which has no identity. Give its export as --since.")
    totals = job.base_model and job.base_model.totals
    if index.totals_dim and job.base_model is None:
        raise ValueError(f"The model has rates, which {base.label} does not hold. Give a run or an export as --since.")
    # Both snapshots are cut and encoded in the same way here, so only their own widths and keys can differ.
    old, new = (
        dataclasses.replace(index, dim=saved.dim, key_space=saved.key_space)
        for saved in (base.description, job.source.description)
    )
    deltas.check_alike(dataclasses.replace(old, totals_dim=_width(totals)), new, base.label)
    return base.description.snapshot_id


HANDLER = Handler(_write, is_replaceable=is_export)
