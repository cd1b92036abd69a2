"""Exporting a snapshot: choosing the format, and the checks that all formats share."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._io.progress import Progress
from .._io.remote import RemotePath, check_local, is_remote
from .._io.staging import is_vacant
from ..embedding.stores import check_block_size
from ..store.snapshots import discovery
from ..store.snapshots.recasting import recast
from ..store.snapshots.snapshot import RowSource
from . import uploading
from .formats import FORMATS
from .formats.handler import ExportJob
from .index import ExportIndex, is_export
from .keys_and_weights import weights_width
from .request import ExportRequest
from .runs import RUN_INDEX, table_in
from .served_model import ServedModel


def export(
    request: ExportRequest, progress: Progress, model_of: Callable[[Path], ServedModel] | None = None
) -> dict[str, Any]:
    """Write a snapshot in another format. If the format needs a run's model, `model_of` is called to open it."""
    name = _choose_format(request)
    format, table = FORMATS[name], table_in(request.source)
    _check_options(request, format.options)
    if is_remote(request.out):
        return _export_remotely(dataclasses.replace(request, format=name), progress, model_of)
    model = base_model = None
    if format.needs_model:
        if model_of is None:
            raise TypeError(f"The format {name} holds a model. Pass `model_of`.")
        model = model_of(request.source)
        if model.totals is not None and request.since is not None and Path(request.since, RUN_INDEX).is_file():
            base_model = model_of(Path(request.since))
    _check_inputs_survive(request, table)

    snapshot = request.snapshot or discovery.latest_name(table)
    stored: RowSource = discovery.open_any_format(table, snapshot)
    if model is not None and snapshot == model.snapshot_name:
        stored = model.snapshot  # these rows belong to the model, even if the run has just been replaced
    source = recast(stored)
    dim = weights_width(source, request.dim)
    if not source.description.dim_is_known and request.dim is None and not format.keeps_state:
        progress.note(f"Writing all {dim} values of each row. If some are optimizer state, pass --dim.")

    check_destination = functools.partial(_check_destination, request, name)
    job = ExportJob(request, name, table, snapshot, source, stored, dim, model, base_model, progress, check_destination)
    result = {"out": str(request.out), "format": name, "snapshot": snapshot, "rows": source.rows, "dim": dim}
    return result | format.handler().write(job)


def _export_remotely(
    request: ExportRequest, progress: Progress, model_of: Callable[[Path], ServedModel] | None
) -> dict[str, Any]:
    target, name = RemotePath(request.out), str(request.format)
    uploading.check_target(target, name, FORMATS[name].is_folder, request.overwrite)
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, target.name)
        result = export(dataclasses.replace(request, out=local), progress, model_of)
        uploading.upload(local, target, name)
    return {**result, "out": str(target)}


def _choose_format(request: ExportRequest) -> str:
    name = request.format
    check_local("--since", Path(request.since or "."))
    if name is None and request.since is not None:
        if is_export(Path(request.since)):
            name = ExportIndex.read(Path(request.since)).kind
        else:
            name = "serving" if (request.source / RUN_INDEX).is_file() else "lmdb"
    name = name or request.out.suffix.removeprefix(".")
    if name not in FORMATS:
        raise ValueError(f"--format must be one of {', '.join(FORMATS)}, but got {name!r}.")
    return name


def _formats_taking(option: str) -> str:
    return " or ".join(name for name, format in FORMATS.items() if option in format.options)


def _check_options(request: ExportRequest, taken: tuple[str, ...]) -> None:
    check_block_size(request.block_size)
    if request.shards != 1 and "shards" not in taken:
        raise ValueError(f"--shards is for --format {_formats_taking('shards')}. The other formats are one file.")
    if (request.since is not None and "since" not in taken) or (request.int8 and "int8" not in taken):
        raise ValueError(
            f"--since is for --format {_formats_taking('since')}, and --int8 for {_formats_taking('int8')}."
        )


def _check_inputs_survive(request: ExportRequest, table: Path) -> None:
    out = request.out
    if table.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"--out {out} would replace the source. Choose another path.")
    base = None if request.since is None else Path(request.since)
    if base is not None and base.exists() and base.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"--out {out} would replace the delta's base. Choose another path.")


def _check_destination(request: ExportRequest, name: str) -> None:
    out, format = request.out, FORMATS[name]
    if not out.exists() or (format.is_folder and is_vacant(out)):
        return
    if not format.handler().is_replaceable(out):
        raise FileExistsError(f"{out} exists, and is not a {name} export. Choose another --out.")
    if request.since is not None and is_export(out) and not ExportIndex.read(out).is_delta:
        raise FileExistsError(
            f"{out} is a whole export, and a delta cannot replace one. Write the delta to another --out, and then "
            "bring the export up to date with `table apply`."
        )
    if not request.overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or replace it with --overwrite.")
