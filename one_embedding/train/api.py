"""The trainer's commands as functions."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._io.files import PathLike
from .._io.progress import Progress
from ..data.schema import Roles
from . import job, scoring
from .models import Network
from .planning import Job
from .settings import Machine, Settings

Data = PathLike | Sequence[PathLike]


def _paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]


def column_names(columns: str | Sequence[str] | None) -> list[str]:
    if isinstance(columns, str):
        return [name.strip() for name in columns.split(",") if name.strip()]
    return list(columns or ())


def make_job(data: Data, out: PathLike, options: dict[str, Any]) -> Job:
    """Sort the options of `train`, in which None means the default."""
    given = {name: value for name, value in options.items() if value is not None}

    def take(kind: Any) -> dict[str, Any]:
        own = {field: given.pop(field.name) for field in dataclasses.fields(kind) if field.name in given}
        return {field.name: column_names(value) if field.default == () else value for field, value in own.items()}

    parts = take(Settings), Roles(**take(Roles)), Machine(**take(Machine)), _paths(given.pop("eval", ()))
    if "init_from" in given:
        given["init_from"] = Path(given["init_from"])
    for name in given.keys() - {"overwrite", "resume", "init_from", "checkpoint_every", "network"}:
        raise TypeError(f"Training has no option {name!r}.")
    return Job(_paths(data), Path(out), *parts, **given)


def fit(data: Data, out: PathLike, *, network: Network | None = None, **options: Any) -> dict[str, Any]:
    """Do what `one-embedding train` does, and return its results. The options are its flags, with underscores.

    `network` is a module class of your own, which is made from a `Shape` and turns `Features` into logits.
    """
    return job.train(make_job(data, out, {**options, "network": network}), Progress())


def evaluate(
    run: PathLike, data: Data, *, network: Network | None = None, cache_mb: float = 256, device: str = "cpu"
) -> dict[str, Any]:
    """Do what `one-embedding eval` does. A run of your own module needs that class again."""
    return scoring.evaluate(Path(run), _paths(data), Machine(cache_mb=cache_mb, device=device), Progress(), network)


def predict(
    run: PathLike, data: Data, out: PathLike, *, keep: str | Sequence[str] = (), network: Network | None = None,
    cache_mb: float = 256, device: str = "cpu",
) -> dict[str, Any]:  # fmt: skip
    """Do what `one-embedding predict` does."""
    machine = Machine(cache_mb=cache_mb, device=device)
    return scoring.predict(Path(run), _paths(data), Path(out), column_names(keep), machine, Progress(), network)
