"""The trainer's commands as functions."""

import importlib.util
import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._io.files import PathLike
from .._io.progress import Progress
from .._options import Option, options_of
from ..data import sources
from ..data.frames import Frame, columns_of, is_frame
from ..data.reading import Reading
from ..data.roles import Roles
from ..transport.world import WORLD
from . import job, scoring
from .models import Network
from .options import SECTIONS, Control, Machine, Settings, options_by_topic
from .plans import Job
from .retrieval import commands

Data = PathLike | Sequence[PathLike] | Any  # or a pandas or polars frame, an Arrow table, a dict of columns or records
_OPTIONS = [declared for section in SECTIONS.values() for declared in options_of(section)]


def _data(data: Data) -> sources.Data:
    if is_frame(data):
        return Frame(columns_of(data))
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]


def column_names(columns: str | Sequence[str] | None) -> list[str]:
    if isinstance(columns, str):
        return [name.strip() for name in columns.split(",") if name.strip()]
    return list(columns or ())


def _converted(declared: Option, value: Any) -> Any:
    if declared.kind == Sequence[int]:  # what is no number stays as it is, for the option's check to name
        entries = column_names(str(value) if isinstance(value, int) else value)
        return [int(entry) if str(entry).isdecimal() else entry for entry in entries]
    if declared.is_comma_list:
        return column_names(value)
    if declared.kind == Sequence[Path]:
        return _data(value)
    return Path(value) if declared.kind is Path else value


def make_job(data: Data, out: PathLike, options: dict[str, Any], network: Network | None = None) -> Job:
    """Sort the options of `train`, in which None means the default."""
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - {declared.name for declared in _OPTIONS}):
        raise TypeError(f"Training has no option {unknown[0]!r}.")
    own_loss = given.pop("loss") if callable(given.get("loss")) else None

    def given_of(section: type) -> dict[str, Any]:
        return {own.name: _converted(own, given[own.name]) for own in options_of(section) if own.name in given}

    control = given_of(Control)
    eval_data, valid_data = control.pop("eval", ()), control.pop("valid_data", ())
    items, users = control.pop("items", ()), control.pop("users", ())
    return Job(
        _data(data), Path(out), WORLD, given_of(Settings), given_of(Reading), Roles(**given_of(Roles)),
        Machine(**given_of(Machine)), eval_data, Control(**control), network, valid_data, own_loss, items, users,
    )  # fmt: skip


def make_scoring(run: PathLike, data: Data, options: dict[str, Any], network: Network | None = None) -> scoring.Scoring:
    """Sort the options of `eval` and `predict`."""
    given = {name: value for name, value in options.items() if value is not None}
    reading = {own.name: given.pop(own.name) for own in options_of(Reading) if own.name in given}
    return scoring.Scoring(Path(run), _data(data), Machine(**given), WORLD, reading, network)


def make_asking(
    events: Data | None, k: int | None, include_seen: bool, exact: bool, reading: dict[str, Any]
) -> commands.Asking:
    """Sort the options of `recommend`, and those of `eval` for a model that recommends."""
    given = {name: value for name, value in reading.items() if value is not None}
    return commands.Asking(() if events is None else _data(events), k, include_seen, exact, given)


def fit(data: Data, out: PathLike, *, network: Network | None = None, **options: Any) -> dict[str, Any]:
    """Do what `one-embedding train` does, and return its results. The options are its flags, with underscores.

    `data`, `valid_data`, `eval`, `items` and `users` are paths, or a pandas or polars frame or an Arrow table.
    `network` is a module class of your own, which is made from a `Shape` and turns `Features` into logits. `loss` may
    be a function of the logits and the labels.
    """
    return job.train(make_job(data, out, options, network), Progress())


def _show_options_of_fit() -> None:
    """List the options in `fit`'s signature and help. They still arrive in its `**options`."""
    signature = inspect.signature(fit)
    *own, rest = signature.parameters.values()
    keywords = [inspect.Parameter(one.name, inspect.Parameter.KEYWORD_ONLY, default=None) for one in _OPTIONS]
    fit.__signature__ = signature.replace(parameters=[*own, *keywords, rest])  # type: ignore[attr-defined]
    lines = [inspect.getdoc(fit) or ""]
    for title, options in options_by_topic().items():
        lines += ["", f"{title}:"]
        lines += [f"    {one.name}: {one.description}" for _, one in options]
    fit.__doc__ = "\n".join(lines)


_show_options_of_fit()


def tune(
    data: Data, out: PathLike, *, trials: int | None = None, minutes: float | None = None,
    network: Network | None = None, **options: Any,
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding tune` does. It takes the options of `fit`, and searches those that are not given."""
    return tune_job(make_job(data, out, options, network), trials, minutes, Progress())


def tune_job(job: Job, trials: int | None, minutes: float | None, progress: Progress) -> dict[str, Any]:
    if importlib.util.find_spec("optuna") is None:
        raise ImportError("Tuning needs Optuna: pip install 'one-embedding[tune]'.")
    from . import tuning

    return tuning.tune(job, tuning.Budget(trials, minutes), progress)


def evaluate(
    run: PathLike, data: Data, *, network: Network | None = None, cache_mb: float = 256, device: str = "cpu",
    separator: str | None = None, encoding: str | None = None, decimal_comma: bool | None = None,
    list_separator: str | None = None, importance: bool = False, by: str | None = None, events: Data | None = None,
    k: int | None = None, include_seen: bool = False, exact: bool = False,
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding eval` does, on paths or a frame. A run of your own module needs that class again."""
    options = {"cache_mb": cache_mb, "device": device, "separator": separator, "encoding": encoding}
    options |= {"decimal_comma": decimal_comma, "list_separator": list_separator}
    asking = make_asking(events, k, include_seen, exact, {})
    return scoring.evaluate(make_scoring(run, data, options, network), Progress(), by, importance, asking)


def predict(
    run: PathLike, data: Data, out: PathLike, *, keep: str | Sequence[str] = (), network: Network | None = None,
    cache_mb: float = 256, device: str = "cpu", separator: str | None = None, encoding: str | None = None,
    decimal_comma: bool | None = None, list_separator: str | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding predict` does, on paths or a frame."""
    options = {"cache_mb": cache_mb, "device": device, "separator": separator, "encoding": encoding}
    options |= {"decimal_comma": decimal_comma, "list_separator": list_separator}
    return scoring.predict(make_scoring(run, data, options, network), Path(out), column_names(keep), Progress())


def recommend(
    run: PathLike, events: Data, out: PathLike, *, k: int = 10, include_seen: bool = False, exact: bool = False,
    separator: str | None = None, encoding: str | None = None, decimal_comma: bool | None = None,
    list_separator: str | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding recommend` does, on paths or a frame."""
    reading = {"separator": separator, "encoding": encoding, "decimal_comma": decimal_comma}
    asking = make_asking(events, k, include_seen, exact, {**reading, "list_separator": list_separator})
    return WORLD.on_one_rank("recommending", lambda: commands.recommend(Path(run), asking, Path(out), Progress()))
