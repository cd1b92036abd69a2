"""Writing an LMDB export, or a serving export, which is one with a model added. With `since`, a delta of either."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._io.progress import Progress
from ...store.rows import Rows
from ...store.snapshots.recasting import recast
from ...store.snapshots.snapshot import RowSource, Snapshot
from .. import deltas, lmdb_file
from ..commit import commit_version, folder_to_write
from ..counting import counted
from ..encoding import encode
from ..index import INCOMING, ExportIndex, is_export
from ..keys_and_weights import origin_of
from ..sorting import sorted_rows
from ..version import Version
from .handler import ExportJob, Handler


def _write(job: ExportJob) -> dict[str, Any]:
    base = None if job.request.since is None else deltas.open_base(job.table, job.request.since)
    index = _new_index(job, base)
    dense = None if job.model is None else job.model.dense
    with folder_to_write(job.request.out, job.check_destination) as folder:
        rows = _stored_rows(job.source, index, folder, job.progress)
        if base is None:
            commit_version(folder, index, rows, job.source.rows, dense)
            return {}
        base_id, base_rows = _read_base(base, job, index, folder)
        counts = Counter(written=0, deleted=0)
        delta_index, changes = dataclasses.replace(index, base_id=base_id), deltas.changes(base_rows, rows, counts)
        commit_version(folder, delta_index, changes, job.source.rows + base.rows, dense)
        return dict(counts)


def _new_index(job: ExportJob, base: Version | RowSource | None) -> ExportIndex:
    """Return the index of a whole export, as yet without its files."""
    saved = job.source.description
    is_int8 = job.request.int8 or (isinstance(base, Version) and base.index.encoding == "int8")
    origin = origin_of(saved, job.source.rows, job.dim)
    index = ExportIndex(**origin, kind=job.format, encoding="int8" if is_int8 else "float32")
    if job.model is None:
        return index
    return dataclasses.replace(
        index, model=job.model.description, model_version=job.model.description_version, table=dataclasses.asdict(saved)
    )


def _stored_rows(source: RowSource, index: ExportIndex, folder: Path, progress: Progress) -> Iterator[Rows]:
    """Yield a snapshot's weights as the export in `folder` stores them: encoded, and in order of key."""
    batches = (
        lmdb_file.marked(rows._replace(values=encode(rows.values[:, : index.dim], index.encoding)), deleted=False)
        for rows in counted(recast(source).scan(), source.rows, "exporting", progress)
    )
    return sorted_rows(batches, index.stored_width, scratch=folder / INCOMING)


def _read_base(
    base: Version | RowSource, job: ExportJob, index: ExportIndex, folder: Path
) -> tuple[str, Iterator[Rows]]:
    """Check that a delta can follow `base`. Return its snapshot's id, and its rows as an export stores them."""
    if isinstance(base, Version):
        deltas.check_alike(base.index, index, f"--since {base.folder}")
        base.verify(base.index.files)
        return base.index.snapshot_id, base.scan()
    if not isinstance(base, Snapshot):
        raise ValueError(f"{base.label} is in OneFlow's format, which has no identity. Give its export as --since.")
    # Both snapshots are cut and encoded in the same way here, so only their own widths and keys can differ.
    old, new = (
        dataclasses.replace(index, dim=saved.dim, key_space=saved.key_space)
        for saved in (base.description, job.source.description)
    )
    deltas.check_alike(old, new, base.label)
    return base.description.snapshot_id, _stored_rows(base, index, folder, job.progress)


HANDLER = Handler(_write, is_replaceable=is_export)
