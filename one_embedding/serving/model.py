"""Scoring raw values, with a run or with a serving export."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .._io.progress import Progress
from ..core import generator
from ..export.following import Follower
from ..export.index import is_export
from ..export.served_model import ServedModel
from ..export.version import Version
from ..kernels.forks import delaying_forks
from ..train.models import Network
from ..train.options import Machine
from ..train.run import SNAPSHOT, FinishedRun, is_run
from ..train.scorer import Scorer
from ..transport.group import ALONE
from .requests import examples_of, keys_of


def model_of(folder: Path) -> ServedModel:
    """Return what a serving export holds of a run."""
    if not is_run(folder):
        raise ValueError(f"--format serving needs a run, but {folder} is only a table. Use --format lmdb for that.")
    finished = FinishedRun.open(folder)
    weights = {name: np.asarray(value.numpy(), order="C") for name, value in finished.dense["weights"].items()}
    run = dataclasses.replace(finished.run, data=[], valid_data=[], results={}, sized_by_data=None)
    dense = safetensors.numpy.save(weights)
    return ServedModel(run.described(), run.version, dense, SNAPSHOT, finished.snapshot, finished.totals)


def _load_export(network: Network | None, version: Version) -> Scorer:
    with _leaving_the_generator_alone():
        return Scorer.of_export(version, network, ALONE)


class Model:
    """A trained click model, on the CPU. Threads may share it."""

    @delaying_forks()
    def __init__(self, folder: Path, network: Network | None) -> None:
        self._loading = threading.Lock()
        self._source: Follower[Scorer] | Scorer
        if is_export(folder):
            self._source = Follower(folder, functools.partial(_load_export, network))
        else:
            with _leaving_the_generator_alone():
                self._source = Scorer.of_run(FinishedRun.open(folder), Machine(), network, ALONE, Progress())

    @delaying_forks()
    def _current(self) -> Scorer:
        if isinstance(self._source, Scorer):
            return self._source
        with self._loading:
            return self._source.current()

    @property
    def labels(self) -> list[str]:
        """The names of what it predicts."""
        return list(self._current().run.schema.labels)

    @delaying_forks()
    def predict(self, columns: Any) -> np.ndarray:
        """Return each row's click probability, or its number under a regression loss.

        The shape is `(rows,)`, or with several labels `(rows, labels)`.

        `columns` holds raw values: a pandas or polars frame, an Arrow table, a list of records, or a dict of columns,
        in which a single value stands for every row. All of one call is scored by one version of an export.
        """
        scorer = self._current()
        schema = scorer.run.schema
        outputs = [batch.outputs for batch in scorer.score(examples_of(columns, schema))]
        predictions = scorer.run.task.predictions(
            np.concatenate([np.empty((0, len(schema.labels)), np.float32), *outputs])
        )
        return predictions[:, 0] if len(schema.labels) == 1 else predictions

    @delaying_forks()
    def keys(self, column: str, values: Any) -> np.ndarray:
        """Return the int64 keys that this model gives these values of an id column, or these entries of a bag."""
        return keys_of(column, values, self._current().run.schema)


@contextlib.contextmanager
def _leaving_the_generator_alone() -> Iterator[None]:
    """Making a model draws first weights, which the saved ones replace."""
    state = generator.get_rng_state()
    try:
        yield
    finally:
        generator.set_rng_state(state)
