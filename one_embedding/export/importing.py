"""Making a snapshot from a file of keys and weights, or from a snapshot in either format."""

import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._io.progress import Progress
from .._io.staging import check_vacant, staged
from ..store.rows import UNNAMED, Rows
from ..store.snapshots import discovery, smart_decay
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import RowSource
from ..store.snapshots.writing import SnapshotWriter, fill, folders_to_write
from .counting import counted
from .formats import FORMATS
from .formats.handler import FileRows
from .keys_and_weights import weights_width
from .runs import table_in


def _open_file(path: Path, key: str | None, embedding: str | None) -> FileRows:
    importable = {name: format for name, format in FORMATS.items() if format.import_name}
    with path.open("rb") as file:
        start = file.read(64)
    for name, format in importable.items():
        is_match = path.suffix.lower() == f".{name}" or (format.magic is not None and start.startswith(format.magic))
        if is_match and (open_rows := format.handler().open_rows):
            return open_rows(path, key, embedding)
    known = " nor ".join(str(format.import_name) for format in importable.values())
    raise ValueError(f"{path} is neither {known}. Convert it to one of those.")


def _description_of(file: FileRows) -> Description:
    """A file that `export` wrote says how its keys were made."""
    space = json.loads(file.origin).get("key_space") if file.origin else None
    return Description(file.dim, key_space=space if space in ("shared", "per_table") else None)


def _with_known_dim(source: RowSource, dim: int | None) -> tuple[Description, Iterator[Rows]]:
    """Where a snapshot records only the width of a whole row, use `dim` to tell weights from optimizer state."""
    saved = source.description
    if dim is None or saved.dim_is_known:
        weights_width(source, dim)  # refuses a `dim` that contradicts the snapshot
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
    path, out = table_in(path), table_in(out)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_dir():
        name = name or discovery.latest_name(path)
        source = discovery.open_any_format(path, name)
        (description, batches), count = _with_known_dim(source, dim), source.rows
    else:
        file, name = _open_file(path, key, embedding), name or "imported"
        if dim not in (None, file.dim):
            raise ValueError(f"--dim is {dim}, but {path} has rows of width {file.dim}.")
        description, batches, count = _description_of(file), file.scan(), file.rows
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
