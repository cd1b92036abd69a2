"""From snapshots to other formats, and back."""

import dataclasses
import functools
import importlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._io.progress import Progress
from .._io.staging import check_vacant, is_vacant, staged
from ..store import discovery
from ..store.formats import oneflow, smart_decay
from ..store.formats.oneflow_writer import OneFlowWriter
from ..store.manifest import Description
from ..store.recasting import recast
from ..store.rows import ROW_SUM, UNNAMED, Rows
from ..store.snapshot import RowSource
from ..store.writing import SnapshotWriter, fill, folders_to_write
from . import deltas, versions
from .counting import counted

FORMATS = ("parquet", "safetensors", "lmdb", "oneflow", "serving")
_PUBLISHED = ("lmdb", "serving")


class ServedModel(NamedTuple):
    """What a serving export takes from a run. It was opened all at once, since the run may be replaced."""

    description: dict[str, Any]
    description_version: int
    dense: bytes
    snapshot_name: str
    snapshot: RowSource


def _format(name: str) -> Any:
    """Import a format's module, and its library, on first use."""
    return importlib.import_module(f"{__package__}.formats.{name}")


def _weights_width(source: RowSource, dim: int | None) -> int:
    saved = source.description
    if dim is not None and (dim != saved.dim if saved.dim_is_known else not 0 < dim <= saved.dim):
        raise ValueError(f"--dim is {dim}, but {source.label} has rows of width {saved.dim}.")
    return dim or saved.dim


def _is_same_kind(out: Path, kind: str) -> bool:
    if kind in _PUBLISHED:
        return versions.is_export(out)
    return _holds_only_oneflow(out) if kind == "oneflow" else out.is_file()


def _check_destination(out: Path, kind: str, is_delta: bool, overwrite: bool) -> None:
    if not out.exists() or (kind in (*_PUBLISHED, "oneflow") and is_vacant(out)):
        return
    if not _is_same_kind(out, kind):
        raise FileExistsError(f"{out} exists, and is not a {kind} export. Choose another --out.")
    if is_delta and versions.read_note(out)["base_id"] is None:
        raise FileExistsError(
            f"{out} is a whole export, and a delta cannot replace one. Write the delta to another --out, and then "
            "bring the export up to date with `table apply`."
        )
    if not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or replace it with --overwrite.")


def _holds_only_oneflow(path: Path) -> bool:
    """The format is replaced as a whole, so a folder that holds anything else is not one to replace."""
    names = oneflow.names_on_disk(path)
    contents = (file.relative_to(path) for file in path.rglob("*"))
    is_all_own = all(oneflow.OWN_PATH.fullmatch(str(file)) for file in contents)
    return len(names) == 1 == len(discovery.snapshot_names(path)) and is_all_own


def export(
    path: Path,
    name: str | None,
    out: Path,
    kind: str,
    progress: Progress,
    *,
    dim: int | None = None,
    overwrite: bool = False,
    weights_only: bool = False,
    shards: int = 1,
    block_size: int = 4096,
    since: str | None = None,
    int8: bool = False,
    model: ServedModel | None = None,
) -> dict[str, Any]:
    """Write a snapshot's keys and weights. OneFlow's format takes the optimizer's state too, unless `weights_only`.

    A serving export also holds the `model`.
    """
    if kind not in FORMATS:
        raise ValueError(f"--format must be one of {', '.join(FORMATS)}, but got {kind!r}.")
    if (since is not None and kind not in _PUBLISHED) or (int8 and kind != "serving"):
        raise ValueError("--since is for --format lmdb or serving, and --int8 for serving.")
    if path.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"--out {out} would replace the source. Choose another path.")
    if since is not None and Path(since).resolve().is_relative_to(out.resolve()) and Path(since).exists():
        raise ValueError(f"--out {out} would replace the delta's base. Choose another path.")
    check_destination = functools.partial(_check_destination, out, kind, since is not None, overwrite)
    name = name or discovery.latest_name(path)
    source = recast(discovery.open_source(path, name))
    if model is not None and name == model.snapshot_name:
        source = recast(model.snapshot)
    saved, width = source.description, _weights_width(source, dim)
    if not saved.dim_is_known and dim is None and kind != "oneflow":
        progress.note(f"Writing all {width} values of each row. If some are optimizer state, pass --dim.")
    result = {"out": str(out), "format": kind, "snapshot": name, "rows": source.rows}
    if kind in _PUBLISHED:
        base = None if since is None else deltas.open_base(path, since)
        int8 |= isinstance(base, versions.Version) and base.note["encoding"] == "int8"
        settings: dict[str, Any] = {"kind": kind, "encoding": "int8" if int8 else "float32", "dim": width}
        if model is not None:
            settings |= {"model": model.description, "table": dataclasses.asdict(saved)}
            if model.description_version > 1:
                settings["model_version"] = model.description_version
        with deltas.folder_to_write(out, check_destination) as folder:
            counts = deltas.write(folder, source, settings, model.dense if model else None, base, progress)
        return {**result, "dim": width, **counts}
    convert: Callable[[Rows], Rows] = lambda rows: rows.cut_to(width)  # noqa: E731
    if kind == "oneflow" and not weights_only and ROW_SUM not in saved.state:  # OneFlow has no such optimizer
        width = saved.layout.width
        if saved.state == smart_decay.FIELDS:
            width, convert = smart_decay.packed_width(saved.dim), smart_decay.packed
    batches = map(convert, counted(source.scan(), source.rows, "exporting", progress))
    with staged(out, check_destination) as draft:
        if kind == "oneflow":
            geometry = oneflow.Geometry.standard(saved.stored_key_type, width, block_size)
            fill(OneFlowWriter(folders_to_write(draft, shards), name, geometry, distinct=True), batches)
        else:
            _format(kind).write(draft, dataclasses.replace(saved, dim=width), source.rows, batches)
    return {**result, "dim": width}


def _open_file(path: Path, key: str | None, embedding: str | None) -> Any:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    if is_parquet:
        return _format("parquet").ParquetRows(path, key, embedding)
    if path.suffix.lower() != ".safetensors":
        raise ValueError(f"{path} is neither Parquet nor a .safetensors file. Convert it to one of those.")
    return _format("safetensors").SafetensorsRows(path, key, embedding)


def _described(note: str | bytes | None, dim: int) -> Description:
    """Our own exports say how their keys were made."""
    space = json.loads(note).get("key_space") if note else None
    return Description(dim, key_space=space if space in ("shared", "per_table") else None)


def _with_known_dim(source: RowSource, dim: int | None) -> tuple[Description, Iterator[Rows]]:
    saved = source.description
    if dim is None or saved.dim_is_known:
        _weights_width(source, dim)
        return saved, source.scan()
    if saved.dim == smart_decay.packed_width(dim):
        unpacked = smart_decay.Unpacked(source, dim)
        return unpacked.description, unpacked.scan()
    if dim < 1 or saved.dim % dim:
        raise ValueError(f"{source.label} has rows of width {saved.dim}, which is no multiple of --dim {dim}.")
    state = (UNNAMED,) * (saved.dim // dim - 1)
    return dataclasses.replace(saved, dim=dim, state=state, dim_is_known=True), source.scan()


def import_table(
    path: Path,
    out: Path,
    name: str | None,
    progress: Progress,
    *,
    dim: int | None = None,
    overwrite: bool = False,
    shards: int = 1,
    key: str | None = None,
    embedding: str | None = None,
) -> dict[str, Any]:
    """Add a snapshot to the table at `out`, from a file of keys and weights or from a snapshot in either format."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_dir():
        name = name or discovery.latest_name(path)
        source = discovery.open_source(path, name)
        (description, batches), count = _with_known_dim(source, dim), source.rows
    else:
        file, name = _open_file(path, key, embedding), name or "imported"
        if dim not in (None, file.dim):
            raise ValueError(f"--dim is {dim}, but {path} has rows of width {file.dim}.")
        description, batches, count = _described(file.note, file.dim), file.scan(), file.rows
    if name in discovery.snapshot_names(out) and not overwrite:
        raise FileExistsError(f"{out} has a snapshot {name!r}. Choose another --snapshot, or pass --overwrite.")

    def write_to(target: Path) -> None:
        writer = SnapshotWriter(folders_to_write(target, shards), name, description)

        def without_repeats() -> Iterator[Rows]:
            for rows in counted(batches, count, "importing", progress):
                yield rows
                if writer.repeated_key is not None:
                    raise ValueError(
                        f"{path} holds the key {writer.repeated_key} more than once. Keep one of its rows."
                    )

        fill(writer, without_repeats())

    if out.exists():
        write_to(out)
    else:
        with staged(out, functools.partial(check_vacant, out)) as draft:
            write_to(draft)
    return {"out": str(out), "snapshot": name, "rows": count, "dim": description.dim, "shards": shards}
