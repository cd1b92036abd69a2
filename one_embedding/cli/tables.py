"""`export`, and the `table` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..export.runs import table_in
from .output import AsJson, ProgressBar, show

app = typer.Typer(help="Look at, check and convert saved tables.", no_args_is_help=True)
TablePath = Annotated[Path, Argument(metavar="PATH", help="A table's persistent_path, or a run.", exists=True)]
Latest = Annotated[str | None, Option("--snapshot", metavar="NAME", help="Default: the one saved last.")]
Every = Annotated[str | None, Option("--snapshot", metavar="NAME", help="Default: all of them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Dim = Annotated[int | None, Option(min=1, help="The width of the weights, where the source does not record it.")]
Shards = Annotated[int, Option(min=1, help="The number of shards to write.")]


def _names(path: Path, snapshot: str | None) -> list[str]:
    from ..store import discovery

    return discovery.require_snapshots(path) if snapshot is None else [snapshot]


def export(
    source: TablePath,
    out: Annotated[Path, Option(metavar="PATH", help="A file; for lmdb, serving and oneflow, a folder.")],
    kind: Annotated[
        str | None,
        Option("--format", help="parquet, safetensors, lmdb, serving or oneflow. Default: by --since or --out."),
    ] = None,
    snapshot: Latest = None,
    overwrite: Overwrite = False,
    dim: Dim = None,
    weights_only: Annotated[bool, Option("--weights-only", help="For oneflow: drop the optimizer's state.")] = False,
    shards: Shards = 1,
    block_size: Annotated[int, Option(help="For oneflow: 512 or 4096.")] = 4096,
    since: Annotated[
        str | None, Option(metavar="BASE", help="Write a delta against a snapshot's name, an export or a run.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="For serving: store each weight in one byte.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a table's keys and weights in another format, a model for serving, or a delta."""
    from ..embedding.stores import check_block_size
    from ..export import exporting, versions
    from ..serving.model import model_of
    from ..train.run import is_run

    if kind is None and since is not None:
        is_export = versions.is_export(Path(since))
        kind = versions.read_note(Path(since))["kind"] if is_export else "serving" if is_run(source) else "lmdb"
    kind = kind or out.suffix.removeprefix(".")
    check_block_size(block_size)
    if shards != 1 and kind != "oneflow":
        raise ValueError("--shards is for --format oneflow. The other formats are one file.")
    with ProgressBar() as progress:
        result = exporting.export(
            table_in(source), snapshot, out, kind, progress,
            dim=dim, overwrite=overwrite, weights_only=weights_only, shards=shards, block_size=block_size,
            since=since, int8=int8, model=model_of(source) if kind == "serving" else None,
        )  # fmt: skip
    show(result, as_json)


@app.command()
def info(path: TablePath, snapshot: Every = None, as_json: AsJson = False) -> None:
    """Describe a table's snapshots, an export or a delta."""
    from ..export import maintenance, versions

    if versions.is_export(path):
        version = versions.Version.open(path)
        note = {**version.note, "files": version.entries}
        show(
            {"format": note.pop("kind"), **{k: v for k, v in note.items() if k not in ("model", "table", "dense")}},
            as_json,
        )
        return
    table = table_in(path)
    show({"snapshots": [maintenance.describe(table, name) for name in _names(table, snapshot)]}, as_json)


@app.command()
def verify(path: TablePath, snapshot: Every = None, as_json: AsJson = False) -> None:
    """Read every byte of a table, a run, an export or a delta, and fail on any damage."""
    from ..export import deltas, maintenance, versions
    from ..train.run import FinishedRun, is_run

    if versions.is_export(path):
        deltas.verify(path)
        show({"ok": True}, as_json)
        return
    if is_run(path):
        FinishedRun.open(path)
    with ProgressBar() as progress:
        checked = maintenance.verify(table_in(path), _names(table_in(path), snapshot), progress)
    show({"ok": True, "snapshots": checked}, as_json)


@app.command()
def diff(
    path: TablePath,
    other: Annotated[Path | None, Argument(metavar="[OTHER]", help="Default: PATH itself.", exists=True)] = None,
    old: Annotated[str | None, Option(metavar="NAME", help="The snapshot of PATH. Default: the last.")] = None,
    new: Annotated[str | None, Option(metavar="NAME", help="The snapshot of OTHER. Default: the last.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the rows that were added, removed or changed between two snapshots."""
    from ..export import maintenance
    from ..store import discovery

    if other is None and old is None:
        raise ValueError("Give a second path, or name the earlier snapshot with --old.")
    before, after = discovery.open_source(table_in(path), old), discovery.open_source(table_in(other or path), new)
    with ProgressBar() as progress:
        result = maintenance.diff(before, after, progress)
    show(result, as_json)


@app.command()
def apply(
    path: Annotated[Path, Argument(metavar="EXPORT", help="An lmdb or serving export.", exists=True)],
    delta: Annotated[Path, Argument(metavar="DELTA", help="From `export --since`.", exists=True)],
    as_json: AsJson = False,
) -> None:
    """Bring an export up to a delta's version, atomically, while other processes read it."""
    from ..export import deltas

    show(deltas.apply(path, delta), as_json)


@app.command()
def compact(path: TablePath, snapshot: Latest = None, as_json: AsJson = False) -> None:
    """Rewrite a snapshot without its outdated rows."""
    from ..export import maintenance
    from ..store import discovery

    table = table_in(path)
    with ProgressBar() as progress:
        result = maintenance.rewrite(table, snapshot or discovery.latest_name(table), table, None, progress)
    show(result, as_json)


@app.command()
def reshard(
    path: TablePath,
    shards: Shards,
    out: Annotated[Path | None, Option(metavar="PATH", help="A new path. Default: change PATH itself.")] = None,
    snapshot: Every = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite snapshots for another number of ranks."""
    import contextlib

    from .._io.staging import check_vacant, staged
    from ..export import maintenance

    table = table_in(path)
    destination = contextlib.nullcontext(table) if out is None else staged(out, lambda: check_vacant(out))
    with ProgressBar() as progress, destination as target:
        written = [maintenance.rewrite(table, name, target, shards, progress) for name in _names(table, snapshot)]
    show({"out": str(out or table), "snapshots": written}, as_json)


@app.command("import")
def import_table(
    source: Annotated[Path, Argument(help="A Parquet or safetensors file, or a table's path in either format.")],
    out: Annotated[Path, Option(metavar="PATH", help="The persistent_path to add the snapshot to.")],
    snapshot: Annotated[
        str | None, Option(metavar="NAME", help="Default: `imported` for a file, else the source's last one.")
    ] = None,
    overwrite: Overwrite = False,
    dim: Dim = None,
    shards: Shards = 1,
    key_name: Annotated[str | None, Option(help="The column or tensor of keys. Default: key.")] = None,
    embedding_name: Annotated[str | None, Option(help="The column or tensor of weights. Default: embedding.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a snapshot from keys and weights."""
    from ..export import exporting

    with ProgressBar() as progress:
        result = exporting.import_table(
            table_in(source), table_in(out), snapshot, progress,
            dim=dim, overwrite=overwrite, shards=shards, key=key_name, embedding=embedding_name,
        )  # fmt: skip
    show(result, as_json)
