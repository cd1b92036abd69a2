"""A snapshot in OneFlow's own format, with the optimizer's state unless the request is for weights only."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...store.rows import ROW_SUM, Rows
from ...store.snapshots import discovery, oneflow, smart_decay
from ...store.snapshots.oneflow_writer import OneFlowWriter
from ...store.snapshots.writing import fill, folders_to_write
from .handler import ExportJob, Handler


def _width_and_rows(job: ExportJob) -> tuple[int, Iterator[Rows]]:
    saved = job.source.description
    if job.request.weights_only or ROW_SUM in saved.state:  # OneFlow has no optimizer that keeps one sum for a row
        return job.dim, job.weights()
    if saved.state == smart_decay.FIELDS:
        return smart_decay.packed_width(saved.dim), map(smart_decay.packed, job.rows())
    return saved.layout.width, job.rows()


def _write(job: ExportJob) -> dict[str, Any]:
    width, batches = _width_and_rows(job)
    with job.draft() as draft:
        geometry = oneflow.Geometry.standard(job.source.description.stored_key_type, width, job.request.block_size)
        folders = folders_to_write(draft, job.request.shards)
        fill(OneFlowWriter(folders, job.snapshot_name, geometry, distinct=True), batches)
    return {"dim": width}


def _holds_only_one_snapshot(path: Path) -> bool:
    """The folder is replaced as a whole, so anything else in it would be lost."""
    names = oneflow.names_on_disk(path)
    contents = (file.relative_to(path) for file in path.rglob("*"))
    is_all_own = all(oneflow.OWN_PATH.fullmatch(str(file)) for file in contents)
    return len(names) == 1 == len(discovery.snapshot_names(path)) and is_all_own


HANDLER = Handler(_write, is_replaceable=_holds_only_one_snapshot)
