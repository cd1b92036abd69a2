"""Scoring raw values, with a run or with a serving export."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from ..core import generator
from ..core.grad_mode import no_grad
from ..embedding.frozen import FrozenEmbedding
from ..kernels.forks import delaying_forks
from ..ops.creation import from_numpy
from ..serialization.checkpoints import read_arrays
from ..store.errors import DamagedFileError
from ..store.formats import published
from ..store.manifest import Description
from ..store.progress import Progress
from .click_model import ClickModel
from .data.chunks import Chunk, DataError
from .data.examples import convert, find_columns
from .models import Network
from .run import Run, is_run
from .scoring import BATCH_ROWS, checked_logits
from .settings import Machine


def model_of(folder: Path) -> tuple[dict[str, Any], bytes]:
    """Return what a serving export holds of a run, beside its rows."""
    if not is_run(folder):
        raise ValueError(f"--format serving needs a run, but {folder} is only a table. Use --format lmdb for that.")
    run = Run.read_finished(folder)
    weights = {name: np.asarray(value.numpy(), order="C") for name, value in run.dense_state()["weights"].items()}
    return dataclasses.replace(run, data=[], results={}).described(), safetensors.numpy.save(weights)


def _description(version: published.Version) -> Description:
    described = Description.read(version.folder / published.INDEX, version.note["table"])
    if described.dim != version.dim:
        raise DamagedFileError(f"{version.folder} is damaged: its rows are not as wide as its table's.")
    return described


class Model:
    """A trained click model, on the CPU. Threads may share it."""

    @delaying_forks()
    def __init__(self, folder: Path, network: Network | None) -> None:
        self._network, self._loading = network, threading.Lock()
        self._export = published.Follower(folder) if published.is_export(folder) else None
        self._version: published.Version | None = None
        if self._export is None:
            self._run = Run.read_finished(folder)
            with _leaving_the_generator_alone():
                self._model = self._run.open_model(Machine(), Progress(), network)
        self._current()

    @delaying_forks()
    def _current(self) -> tuple[Run, ClickModel]:
        with self._loading:
            if self._export is not None and (version := self._export.current()) is not self._version:
                if version.note["kind"] != "serving":
                    raise ValueError(f"{version.folder} holds rows only. Export the run with --format serving.")
                run = Run.from_description(version.folder, version.note["model"])
                table = FrozenEmbedding(str(version.folder), _description(version), version)
                with _leaving_the_generator_alone():
                    model = run.make_model(table, self._network).eval()
                model.load_dense_state(
                    {name: from_numpy(x) for name, x in read_arrays(version.dense, version.folder).items()}
                )
                self._run, self._model, self._version = run, model, version
            return self._run, self._model

    @property
    def labels(self) -> list[str]:
        """The names of what it predicts."""
        return list(self._current()[0].schema.labels)

    @delaying_forks()
    @no_grad()
    def predict(self, columns: Any) -> np.ndarray:
        """Return each row's click probability: `(rows,)`, or with several labels `(rows, labels)`.

        `columns` maps names to equally long sequences of raw values, as a dict, a DataFrame or an Arrow table does. All
        of one call is scored by one version of an export.
        """
        run, model = self._current()
        names = columns.column_names if hasattr(columns, "column_names") else list(columns)
        source: Any = SimpleNamespace(path="The input", names=list(map(str, names)))
        spelling = find_columns(source, run.schema, training=False, labelled=False)
        table, parts = _table(columns, list(dict.fromkeys(spelling.values()))), []
        for start in range(0, len(table), BATCH_ROWS):
            chunk = Chunk(table.slice(start, BATCH_ROWS), lambda row, start=start: f"The input, row {start + row + 1}")  # type: ignore[misc]
            parts.append(checked_logits(model(model.inputs(convert(chunk, run.schema, spelling))).numpy()))
        chances = (
            from_numpy(np.concatenate([np.empty((0, len(run.schema.labels)), np.float32), *parts])).sigmoid().numpy()
        )
        return chances[:, 0] if chances.shape[1] == 1 else chances


def _table(columns: Any, names: list[str]) -> pa.Table:
    arrays = {}
    for name in names:
        values = columns[name]
        try:
            if isinstance(values, str | bytes):
                raise TypeError("it is one value")
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            arrays[name] = values if is_arrow else pa.array(values, from_pandas=True)
        except (TypeError, OverflowError, pa.ArrowException) as error:
            raise DataError(f"The column {name!r} must be a sequence of values of one type: {error}") from error
    if len(sizes := {len(array): name for name, array in arrays.items()}) > 1:
        raise DataError(
            f"The columns differ in length: {', '.join(f'{name} has {size}' for size, name in sizes.items())}."
        )
    return pa.table(arrays)


@contextlib.contextmanager
def _leaving_the_generator_alone() -> Iterator[None]:
    """Making a model draws first weights, which the saved ones replace."""
    state = generator.get_rng_state()
    try:
        yield
    finally:
        generator.set_rng_state(state)
