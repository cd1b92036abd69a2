"""`export`, and the `table` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..export.formats import FORMATS
from .help import Command, Group
from .output import AsJson, ProgressBar, show

app = typer.Typer(help="Look at, check and convert saved tables.", no_args_is_help=True, cls=Group)
TablePath = Annotated[Path, Argument(metavar="PATH", help="A table's persistent_path, or a run.", exists=True)]
Latest = Annotated[str | None, Option("--snapshot", metavar="NAME", help="Default: the one saved last.")]
Every = Annotated[str | None, Option("--snapshot", metavar="NAME", help="Default: all of them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Dim = Annotated[int | None, Option(min=1, help="The width of the weights, where the source does not record it.")]
Shards = Annotated[int, Option(min=1, help="The number of shards to write.")]
_FOLDER_FORMATS = ", ".join(name for name, format in FORMATS.items() if format.is_folder)


def export(
    source: TablePath,
    out: Annotated[Path, Option(metavar="PATH", help=f"A file; for {_FOLDER_FORMATS}, a folder.")],
    format: Annotated[
        str | None,
        Option("--format", help=f"One of {', '.join(FORMATS)}. Default: by --since or --out."),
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
    column: Annotated[
        str | None, Option(metavar="NAME", help="Write one column's values with their embeddings, as Parquet.")
    ] = None,
    values_from: Annotated[
        list[Path] | None, Option(metavar="DATA", help="For --column: files that hold the values. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a table's keys and weights in another format, a model for serving, or a delta."""
    from ..export import exporting
    from ..export.request import ExportRequest
    from ..serving.model import model_of
    from ..train.vectors import export_column

    request = ExportRequest(
        source, out, format, snapshot, overwrite, dim,
        since=since, int8=int8, shards=shards, weights_only=weights_only, block_size=block_size,
    )  # fmt: skip
    if values_from and column is None:
        raise ValueError("--values-from is for --column.")
    if column is not None and request != ExportRequest(source, out, format and "parquet", overwrite=overwrite):
        raise ValueError("--column writes Parquet, and takes no options but --values-from and --overwrite.")
    with ProgressBar() as progress:
        if column is None:
            result = exporting.export(request, progress, model_of)
        else:
            result = export_column(source, column, values_from or [], out, overwrite, progress)
    show(result, as_json)


@app.command(cls=Command)
def info(path: TablePath, snapshot: Every = None, as_json: AsJson = False) -> None:
    """Describe a table's snapshots, an export or a delta."""
    from ..export import maintenance

    show(maintenance.info(path, snapshot), as_json)


@app.command(cls=Command)
def verify(path: TablePath, snapshot: Every = None, as_json: AsJson = False) -> None:
    """Read every byte of a table, a run, an export or a delta, and fail on any damage."""
    from ..export import maintenance
    from ..export.index import is_export
    from ..train.run import FinishedRun, is_run

    if is_run(path) and not is_export(path):
        FinishedRun.open(path)  # checks the run's own files, which the export package cannot read
    with ProgressBar() as progress:
        result = maintenance.verify_path(path, snapshot, progress)
    show(result, as_json)


@app.command(cls=Command)
def diff(
    path: TablePath,
    other: Annotated[Path | None, Argument(metavar="[OTHER]", help="Default: PATH itself.", exists=True)] = None,
    old: Annotated[str | None, Option(metavar="NAME", help="The snapshot of PATH. Default: the last.")] = None,
    new: Annotated[str | None, Option(metavar="NAME", help="The snapshot of OTHER. Default: the last.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the rows that were added, removed or changed between two snapshots."""
    from ..export import maintenance

    if other is None and old is None:
        raise ValueError("Give a second path, or name the earlier snapshot with --old.")
    with ProgressBar() as progress:
        result = maintenance.diff(path, old, other or path, new, progress)
    show(result, as_json)


@app.command(cls=Command)
def apply(
    path: Annotated[Path, Argument(metavar="EXPORT", help="An lmdb or serving export.", exists=True)],
    delta: Annotated[Path, Argument(metavar="DELTA", help="From `export --since`.", exists=True)],
    as_json: AsJson = False,
) -> None:
    """Bring an export up to a delta's version, atomically, while other processes read it."""
    from ..export import deltas

    show(deltas.apply(path, delta), as_json)


@app.command(cls=Command)
def compact(path: TablePath, snapshot: Latest = None, as_json: AsJson = False) -> None:
    """Rewrite a snapshot without its outdated rows."""
    from ..export import maintenance

    with ProgressBar() as progress:
        result = maintenance.compact(path, snapshot, progress)
    show(result, as_json)


@app.command(cls=Command)
def reshard(
    path: TablePath,
    shards: Shards,
    out: Annotated[Path | None, Option(metavar="PATH", help="A new path. Default: change PATH itself.")] = None,
    snapshot: Every = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite snapshots for another number of ranks."""
    from ..export import maintenance

    with ProgressBar() as progress:
        result = maintenance.reshard(path, snapshot, out, shards, progress)
    show(result, as_json)


@app.command("import", cls=Command)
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
    from ..export import importing

    with ProgressBar() as progress:
        result = importing.import_table(
            source, out, snapshot, progress,
            dim=dim, overwrite=overwrite, shards=shards, key=key_name, embedding=embedding_name,
        )  # fmt: skip
    show(result, as_json)
