"""The commands that train and score."""

import json
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from ..transport.world import WORLD
from .output import AsJson, ProgressBar, show

Data = Annotated[
    list[Path], Argument(metavar="DATA...", help="CSV, TSV, Parquet, libsvm or libffm files, folders or globs.")
]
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
    from .._io.staging import is_vacant
    from ..train import demo
    from ..train.settings import Machine

    if out is not None and not WORLD.all_gather_object("the demo", is_vacant(out))[0]:
        raise FileExistsError(f"{out} is not empty. Choose a new folder for --out.")
    with tempfile.TemporaryDirectory() as scratch, ProgressBar() as progress:
        result = demo.demo(
            WORLD.all_gather_object("the demo", out or Path(scratch))[0],
            rows,
            Machine(store, cache_mb, device=device),
            progress,
        )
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


def _columns(text: str) -> Any:
    return Option(help=text, rich_help_panel=_COLUMNS, show_default=False)


def _model(text: str) -> Any:
    return Option(help=text, rich_help_panel=_MODEL, show_default=False)


def _read_config(context: Context, path: Path | None) -> None:
    """Take the file's entries as defaults, so that flags still win."""
    if path is None:
        return
    try:
        entries = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML, or JSON under a name that ends in .json: {error}") from error
    known = {parameter.opts[0].lstrip("-").replace("-", "_"): parameter for parameter in context.command.params}
    context.default_map = {}
    for key, value in entries.items() if isinstance(entries, dict) else [(entries, None)]:
        if (parameter := known.get(str(key).replace("-", "_"))) is None or key == "config":
            raise ValueError(f"{path} has {key!r}, which is no option of `train`.")
        listed = [str(item) for item in value] if isinstance(value, list) else [str(value)]
        context.default_map[str(parameter.name)] = (
            listed if parameter.multiple or parameter.nargs < 0 else ",".join(listed)
        )


def train(
    context: Context,
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder for the trained model.")],
    eval: Annotated[list[Path] | None, Option(metavar="DATA", help="Score this afterwards. May be repeated.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run at --out, once this one succeeds.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint, if there is one.")] = False,
    checkpoint_every: Annotated[int | None, Option(metavar="STEPS", help="Default: every ten minutes.")] = None,
    init_from: Annotated[Path | None, Option(metavar="RUN", help="Start from an earlier run's model.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Options in TOML or JSON.", is_eager=True, callback=_read_config)
    ] = None,
    label: Annotated[str | None, _columns("NAME or NAME=POSITIVE. Default: label, click or clicked.")] = None,
    dense: Annotated[str | None, _columns("Columns to read as numbers.")] = None,
    sparse: Annotated[str | None, _columns("Columns to read as ids.")] = None,
    multi: Annotated[str | None, _columns("Columns of lists, as in a|b|c.")] = None,
    ignore: Annotated[str | None, _columns("Columns to leave out.")] = None,
    weight: Annotated[str | None, _columns("The column of sample weights.")] = None,
    group: Annotated[str | None, _columns("Also report the AUC within each value of this column.")] = None,
    share: Annotated[str | None, _columns("A=B: the values of A use the rows of B.")] = None,
    history: Annotated[str | None, _columns("HIST:ITEM: a list of earlier items, and the item's column.")] = None,
    names: Annotated[str | None, _columns("The columns of files that have no header.")] = None,
    no_header: Annotated[bool, Option("--no-header", help="The first line is data.", rich_help_panel=_COLUMNS)] = False,
    fields: Annotated[int | None, _columns("For libsvm and libffm. 1 reads a libsvm row as one bag.")] = None,
    dense_transform: Annotated[str | None, _columns("log (the default), standard or none.")] = None,
    model: Annotated[
        str | None, _model("dlrm (the default), lr, fm, wide_deep, deepfm, dcn, dcn_v2, xdeepfm, pnn, din or mmoe.")
    ] = None,
    dim: Annotated[int | None, _model("The width of an embedding. Default: 16.")] = None,
    optimizer: Annotated[
        str | None, _model("adam (the default), adamw, smart_decay_adam, adagrad, rowwise_adagrad, sgd or ftrl.")
    ] = None,
    lr: Annotated[float | None, _model("The learning rate. Default: by optimizer.")] = None,
    epochs: Annotated[int | None, _model("The most passes over the data. Default: 1 to 10, by its size.")] = None,
    batch_size: Annotated[int | None, _model("Default: 128 to 4096, by the data's size.")] = None,
    seed: Annotated[int | None, _model("Decides first weights and the shuffle. Default: 0.")] = None,
    valid: Annotated[float | None, _model("The last fraction of the rows, to validate on. Default: 0.1.")] = None,
    patience: Annotated[int | None, _model("Stop after this many epochs with no gain. Default: 2.")] = None,
    schedule: Annotated[str | None, _model("Of the rate: constant (the default), linear or cosine.")] = None,
    warmup: Annotated[int | None, _model("Steps over which the rate rises.")] = None,
    weight_decay: Annotated[float | None, _model("For dense weights, and for the rows in a batch.")] = None,
    dropout: Annotated[float | None, _model("The rate in hidden layers.")] = None,
    negative_rate: Annotated[float | None, _model("The share of negative rows to train on.")] = None,
    admit_after: Annotated[int | None, _model("A value gets its own row at this occurrence. Default: 2.")] = None,
    max_rows: Annotated[int | None, _model("Evict rows to keep the table within this many.")] = None,
    max_age: Annotated[int | None, _model("Evict rows that this many steps have not updated.")] = None,
    eviction_policy: Annotated[str | None, _model("For --max-rows: lru (the default) or lfu.")] = None,
    row_dtype: Annotated[str | None, _model("Of stored weights: float32 (the default), float16 or bfloat16.")] = None,
    store: Store = "device_mem",
    cache_mb: CacheMb = 256,
    engine: Annotated[str, Option(help="For cached_ssd: log or rocksdb.", rich_help_panel=_MACHINE)] = "log",
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a model on click logs, and save it."""
    from ..train import api, interrupts, job

    options = {
        name: value for name, value in context.params.items() if name not in ("data", "out", "config", "as_json")
    }
    try:
        with ProgressBar() as progress:
            result = job.train(api.make_job(data, out, options), progress)
    except interrupts.Interrupted as stop:
        if WORLD.rank == 0:
            print(stop, file=sys.stderr)
        raise Exit(stop.status) from None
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
    from ..train import api, scoring
    from ..train.settings import Machine

    machine = Machine(cache_mb=cache_mb, device=device)
    with ProgressBar() as progress:
        result = scoring.predict(run, data, out, api.column_names(keep), machine, progress)
    show(result, as_json)
