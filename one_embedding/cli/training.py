"""The commands that train and score."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .output import AsJson, ProgressBar, comma_list, show

Data = Annotated[list[Path], Argument(metavar="DATA...", help="Criteo TSV (gzip too) or Parquet files.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="The --out folder of `train`.")]
_COLUMNS, _MODEL, _MACHINE = "Columns (comma lists)", "Model", "Machine"
CacheMb = Annotated[float, Option(help="MiB for the cache of table rows.", rich_help_panel=_MACHINE)]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.", rich_help_panel=_MACHINE)]
Store = Annotated[str, Option(help="device_mem, cached_host_mem or cached_ssd.", rich_help_panel=_MACHINE)]


def demo(
    out: Annotated[Path | None, Option(help="Keep the logs and the model in this new folder.")] = None,
    rows: Annotated[int, Option(min=1, help="Rows to train on.")] = 200_000,
    store: Store = "device_mem",
    cache_mb: CacheMb = 256,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Generate a click log, train on it, evaluate, save, reload, predict and export."""
    from ..store.staging import is_vacant
    from ..train import demo
    from ..train.settings import Machine

    if out is not None and not is_vacant(out):
        raise FileExistsError(f"{out} is not empty. Choose a new folder for --out.")
    with tempfile.TemporaryDirectory() as scratch, ProgressBar() as progress:
        result = demo.demo(out or Path(scratch), rows, Machine(store, cache_mb, device=device), progress)
    show(result, as_json)


def synth(
    out: Annotated[Path, Argument(metavar="OUT", help="A file ending in .parquet, .tsv or .tsv.gz.")],
    rows: Annotated[int, Option(min=1, help="Rows to write.")] = 100_000,
    seed: Annotated[int, Option(min=0, help="Logs of all seeds follow the same planted model.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic, Criteo-shaped click log."""
    from ..train.demo import synthesize

    with ProgressBar() as progress:
        result = synthesize(out, rows, seed, progress)
    show(result, as_json)


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder for the trained model.")],
    eval_data: Annotated[
        list[Path] | None, Option("--eval", metavar="DATA", help="Score this file afterwards. May be repeated.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the run at --out, once training has succeeded.")
    ] = False,
    label: Annotated[
        str | None, Option(help="The 0/1 column. Default: label, click or clicked.", rich_help_panel=_COLUMNS)
    ] = None,
    dense: Annotated[str | None, Option(help="Columns to read as numbers.", rich_help_panel=_COLUMNS)] = None,
    sparse: Annotated[str | None, Option(help="Columns to read as ids.", rich_help_panel=_COLUMNS)] = None,
    ignore: Annotated[str | None, Option(help="Columns to leave out.", rich_help_panel=_COLUMNS)] = None,
    model: Annotated[str, Option(help="The architecture.", rich_help_panel=_MODEL)] = "dlrm",
    dim: Annotated[int, Option(help="The width of an embedding.", rich_help_panel=_MODEL)] = 16,
    optimizer: Annotated[
        str, Option(help="adam, adamw, smart_decay_adam, adagrad, sgd or ftrl.", rich_help_panel=_MODEL)
    ] = "adam",
    lr: Annotated[
        float | None, Option(help="The learning rate. Default: by optimizer.", rich_help_panel=_MODEL)
    ] = None,
    epochs: Annotated[int, Option(help="Passes over the data. Click models soon overfit.", rich_help_panel=_MODEL)] = 1,
    batch_size: Annotated[
        int | None, Option(help="Default: 128 to 4096, by the data's size.", rich_help_panel=_MODEL)
    ] = None,
    seed: Annotated[int, Option(help="Decides first weights and the shuffle.", rich_help_panel=_MODEL)] = 0,
    store: Store = "device_mem",
    cache_mb: CacheMb = 256,
    device: Device = "cpu",
    engine: Annotated[str, Option(help="For cached_ssd: log or rocksdb.", rich_help_panel=_MACHINE)] = "log",
    as_json: AsJson = False,
) -> None:
    """Train a model on click logs, and save it."""
    from ..train import loop
    from ..train.data.schema import Roles
    from ..train.settings import Machine, Settings

    settings = Settings(model, dim, optimizer, lr, epochs, batch_size, seed)
    roles = Roles(label, comma_list(dense), comma_list(sparse), comma_list(ignore))
    with ProgressBar() as progress:
        result = loop.train(
            data, out, settings, roles, Machine(store, cache_mb, engine, device), progress, eval_data or (), overwrite
        )
    show(result, as_json)


def evaluate(
    run: RunFolder, data: Data, cache_mb: CacheMb = 256, device: Device = "cpu", as_json: AsJson = False
) -> None:
    """Report a trained model's AUC and log loss."""
    from ..train import scoring
    from ..train.settings import Machine

    with ProgressBar() as progress:
        result = scoring.evaluate(run, data, Machine(cache_mb=cache_mb, device=device), progress)
    show(result, as_json)


def predict(
    run: RunFolder,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="A file ending in .csv, .csv.gz or .parquet.")],
    keep: Annotated[str | None, Option(help="Input columns to copy to the output, as a comma list.")] = None,
    cache_mb: CacheMb = 256,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Write each row's click probability."""
    from ..train import scoring
    from ..train.settings import Machine

    with ProgressBar() as progress:
        result = scoring.predict(run, data, out, comma_list(keep), Machine(cache_mb=cache_mb, device=device), progress)
    show(result, as_json)
