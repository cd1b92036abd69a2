"""The commands that train and score."""

import contextlib
import json
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from ..train.options import Machine
from ..transport.world import WORLD
from .options import with_options
from .output import AsJson, ProgressBar, show, show_table
from .recommending import READING_OPTIONS, Events, Exact, IncludeSeen, K, OutFile, RunFolder, check_one_output

Data = Annotated[
    list[Path],
    Argument(
        metavar="DATA",
        help="CSV, TSV, JSON lines, Parquet, libsvm or libffm files, folders or globs, local or at s3://.",
    ),
]
NewRun = Annotated[Path, Option(metavar="RUN", help="The folder for the trained model.")]
_SCORING_OPTIONS = ("cache_mb", "device", *READING_OPTIONS)


def _show_scores(result: dict[str, Any], as_json: bool) -> None:
    """A person has seen the warnings as they came, and needs no share for each column."""
    from ..train.figures import slice_table

    hidden = () if as_json else ("columns", "warnings", "eval_warnings", "files", "by")
    show({name: value for name, value in result.items() if name not in hidden}, as_json)
    for name, title in (("files", "file"), ("by", "value")):
        if name in result and not as_json:
            show_table(*slice_table(title, result[name]))


@with_options("store", "cache_mb", "device")
def demo(
    out: Annotated[Path | None, Option(help="Keep the logs and the model in this new folder.")] = None,
    rows: Annotated[int, Option(min=1, help="Rows to train on.")] = 200_000,
    as_json: AsJson = False,
    **machine: Any,
) -> None:
    """Generate a click log, train on it, evaluate, save, reload, predict and export. Then recommend."""
    from .._io.staging import is_vacant
    from ..train import demo

    if out is not None and not WORLD.all_gather_object("the demo", is_vacant(out))[0]:
        raise FileExistsError(f"{out} is not empty. Choose a new folder for --out.")
    with tempfile.TemporaryDirectory() as scratch, ProgressBar() as progress:
        folder = WORLD.all_gather_object("the demo", out or Path(scratch))[0]
        result = demo.demo(folder, rows, Machine(**machine), WORLD, progress)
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


def _read_config(context: Context, path: Path | None) -> None:
    """Take the file's entries as defaults, so that flags still win."""
    if path is None:
        return
    try:
        entries = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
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


Config = Annotated[
    Path | None, Option(metavar="FILE", help="Options in TOML or JSON.", is_eager=True, callback=_read_config)
]


@contextlib.contextmanager
def _exit_if_interrupted() -> Iterator[None]:
    from ..train.interrupts import Interrupted

    try:
        yield
    except Interrupted as stop:
        if WORLD.rank == 0:
            print(stop, file=sys.stderr)
        raise Exit(stop.status) from None


@with_options()
def train(data: Data, out: NewRun, config: Config = None, as_json: AsJson = False, **options: Any) -> None:
    """Train a model on click logs or on events, and save it. DATA may be -, for standard input."""
    from ..train import api, job

    with _exit_if_interrupted(), ProgressBar() as progress:
        result = job.train(api.make_job(data, out, options), progress)
    _show_scores(result, as_json)


@with_options()
def tune(
    data: Data,
    out: NewRun,
    trials: Annotated[int | None, Option(help="Stop after this many trials. Default: 20, unless timed.")] = None,
    minutes: Annotated[float | None, Option(help="Take about this long, the final run included.")] = None,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Search the options of `train` that are not given, and save the best model."""
    from ..train import api
    from ..train.figures import trial_table

    with _exit_if_interrupted(), ProgressBar() as progress:
        result = api.tune_job(api.make_job(data, out, options), trials, minutes, progress)
    if not as_json:
        show_table(*trial_table(result.pop("trials")))
        del result["best_settings"]  # the table shows them
    _show_scores(result, as_json)


@with_options(*_SCORING_OPTIONS)
def evaluate(
    run: RunFolder,
    data: Data,
    importance: Annotated[bool, Option("--importance", help="Add what is lost when each column is shuffled.")] = False,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Add the figures for each of its values.")] = None,
    events: Events = None,
    k: K = None,
    include_seen: IncludeSeen = False,
    exact: Exact = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Report a trained model's AUC and log loss, or its errors, or the recall and NDCG of its recommendations."""
    from ..train import api, scoring

    with ProgressBar() as progress:
        asking = api.make_asking(events, k, include_seen, exact, {})
        result = scoring.evaluate(api.make_scoring(run, data, options), progress, by, importance, asking)
    _show_scores(result, as_json)


@with_options(*_SCORING_OPTIONS)
def predict(
    run: RunFolder,
    data: Data,
    out: OutFile,
    keep: Annotated[str | None, Option(help="Input columns to copy to the output, as a comma list.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write each row's prediction. DATA may be -, for standard input."""
    from ..train import api, scoring

    check_one_output(out, as_json)
    with ProgressBar() as progress:
        result = scoring.predict(api.make_scoring(run, data, options), out, api.column_names(keep), progress)
    if str(out) != "-":
        _show_scores(result, as_json)
