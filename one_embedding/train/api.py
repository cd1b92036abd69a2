"""The trainer's commands as functions."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._io.files import PathLike
from .._io.progress import Progress
from .._options import Option, options_of
from ..data.roles import Roles
from ..transport.world import WORLD
from . import job, scoring
from .models import Network
from .options import SECTIONS, Control, Machine, Settings
from .planning import Job

Data = PathLike | Sequence[PathLike]
_OPTIONS = [declared for section in SECTIONS.values() for declared in options_of(section)]


def _paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]


def column_names(columns: str | Sequence[str] | None) -> list[str]:
    if isinstance(columns, str):
        return [name.strip() for name in columns.split(",") if name.strip()]
    return list(columns or ())


def _converted(declared: Option, value: Any) -> Any:
    if declared.is_comma_list:
        return column_names(value)
    if declared.kind == Sequence[Path]:
        return _paths(value)
    return Path(value) if declared.kind is Path else value


def make_job(data: Data, out: PathLike, options: dict[str, Any], network: Network | None = None) -> Job:
    """Sort the options of `train`, in which None means the default."""
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - {declared.name for declared in _OPTIONS}):
        raise TypeError(f"Training has no option {unknown[0]!r}.")

    def given_of(section: type) -> dict[str, Any]:
        return {own.name: _converted(own, given[own.name]) for own in options_of(section) if own.name in given}

    sections = given_of(Settings), Roles(**given_of(Roles)), Machine(**given_of(Machine)), Control(**given_of(Control))
    return Job(_paths(data), Path(out), WORLD, *sections, network)


def fit(data: Data, out: PathLike, *, network: Network | None = None, **options: Any) -> dict[str, Any]:
    """Do what `one-embedding train` does, and return its results. The options are its flags, with underscores.

    `network` is a module class of your own, which is made from a `Shape` and turns `Features` into logits.
    """
    return job.train(make_job(data, out, options, network), Progress())


def _show_options_of_fit() -> None:
    """List the options in `fit`'s signature and help. They still arrive in its `**options`."""
    signature = inspect.signature(fit)
    *own, rest = signature.parameters.values()
    keywords = [inspect.Parameter(one.name, inspect.Parameter.KEYWORD_ONLY, default=None) for one in _OPTIONS]
    fit.__signature__ = signature.replace(parameters=[*own, *keywords, rest])  # type: ignore[attr-defined]
    fit.__doc__ = "\n".join([inspect.getdoc(fit) or "", "", *(f"{one.name}: {one.description}" for one in _OPTIONS)])


_show_options_of_fit()


def evaluate(
    run: PathLike, data: Data, *, network: Network | None = None, cache_mb: float = 256, device: str = "cpu"
) -> dict[str, Any]:
    """Do what `one-embedding eval` does. A run of your own module needs that class again."""
    machine = Machine(cache_mb=cache_mb, device=device)
    return scoring.evaluate(Path(run), _paths(data), machine, WORLD, Progress(), network)


def predict(
    run: PathLike, data: Data, out: PathLike, *, keep: str | Sequence[str] = (), network: Network | None = None,
    cache_mb: float = 256, device: str = "cpu",
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding predict` does."""
    machine = Machine(cache_mb=cache_mb, device=device)
    return scoring.predict(Path(run), _paths(data), Path(out), column_names(keep), machine, WORLD, Progress(), network)
