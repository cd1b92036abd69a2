"""Scoring raw values, with a run or with a serving export."""

import dataclasses
import threading
import time
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .._io.progress import Progress
from ..export.following import Follower
from ..export.index import is_export
from ..export.served_model import ServedModel
from ..kernels.forks import delaying_forks
from ..train.models import Network
from ..train.options import Machine
from ..train.run import SNAPSHOT, FinishedRun, is_run
from ..train.stored_model import StoredModel
from .loaded import LoadedModel
from .requests import keys_of


def model_of(folder: Path) -> ServedModel:
    """Return what a serving export holds of a run."""
    if not is_run(folder):
        raise ValueError(f"This format needs a run, but {folder} is only a table. Use --format lmdb for that.")
    finished = FinishedRun.open(folder)
    weights = {name: np.asarray(value.numpy(), order="C") for name, value in finished.dense["weights"].items()}
    run = dataclasses.replace(finished.run, data=[], valid_data=[], results={}, sized_by_data=None)
    dense = safetensors.numpy.save(weights)
    return ServedModel(run.described(), run.version, dense, SNAPSHOT, finished.snapshot, finished.totals)


def _refresh_while_in_use(model: "weakref.ref[Model]", seconds: float) -> None:
    while (alive := model()) is not None:
        alive._refresh()
        del alive
        time.sleep(seconds)


class Model:
    """A trained click model, on the CPU. Threads may share it."""

    @delaying_forks()
    def __init__(self, folder: Path, network: Network | None, refresh_every: float | None = None) -> None:
        if refresh_every is not None and not refresh_every > 0:
            raise ValueError(f"refresh_every must be a number of seconds above 0, but got {refresh_every}.")
        self._loading, self._refresh_every = threading.Lock(), refresh_every
        self._refresher: threading.Thread | None = None
        self._follower: Follower[LoadedModel] | None = None
        if is_export(folder):
            self._follower = Follower(
                folder, lambda version: LoadedModel(StoredModel.of_export(version), network), refresh_every is not None
            )
            self._loaded = self._follower.current()
            self._current()
        else:
            self._loaded = LoadedModel(StoredModel.of_run(FinishedRun.open(folder), Machine(), Progress()), network)

    @delaying_forks()
    def _refresh(self) -> None:
        assert self._follower is not None
        with self._loading:
            self._loaded = self._follower.current()

    def _current(self) -> LoadedModel:
        if self._follower is None:
            return self._loaded
        if self._refresh_every is None:
            self._refresh()
        elif self._refresher is None or not self._refresher.is_alive():  # a forked child has lost its thread
            arguments = weakref.ref(self), self._refresh_every
            self._refresher = threading.Thread(target=_refresh_while_in_use, args=arguments, daemon=True)
            self._refresher.start()
        return self._loaded

    @property
    def labels(self) -> list[str]:
        """The names of what it predicts."""
        return list(self._current().schema.labels)

    @delaying_forks()
    def predict(self, columns: Any) -> np.ndarray:
        """Return each row's click probability, or its number under a regression loss.

        The shape is `(rows,)`, or with several labels `(rows, labels)`.

        `columns` holds raw values: a pandas or polars frame, an Arrow table, a list of records, or a dict of columns,
        in which a single value stands for every row. All of one call is scored by one version of an export.
        """
        return self._current().answer(columns).predictions

    @delaying_forks()
    def keys(self, column: str, values: Any) -> np.ndarray:
        """Return the int64 keys that this model gives these values of an id column, or these entries of a bag."""
        return keys_of(column, values, self._current().schema)

    @delaying_forks()
    def onnx_inputs(self, columns: Any) -> dict[str, np.ndarray]:
        """Return the inputs of the graph that `export --format onnx` writes, for what `predict` takes."""
        graph = self._current().graph
        from .onnx_export import inputs_of

        return inputs_of(graph, columns)
