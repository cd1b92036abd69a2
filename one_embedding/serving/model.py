"""Scoring raw values, with a run or with a serving export."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from .._io.errors import DamagedFileError
from .._io.progress import Progress
from ..core import generator
from ..core.grad_mode import no_grad
from ..data.chunks import Chunk, DataError
from ..data.examples import convert, find_columns
from ..embedding.frozen import FrozenEmbedding
from ..export.following import Follower
from ..export.index import INDEX, is_export
from ..export.served_model import ServedModel
from ..export.version import Version
from ..kernels.forks import delaying_forks
from ..ops.creation import from_numpy
from ..serialization.checkpoints import read_arrays
from ..store.manifest import Description
from ..train.click_model import ClickModel
from ..train.models import Network
from ..train.run import SNAPSHOT, FinishedRun, Run, is_run
from ..train.scoring import BATCH_ROWS, batches_to_score, checked_logits
from ..train.settings import Machine


def model_of(folder: Path) -> ServedModel:
    """Return what a serving export holds of a run."""
    if not is_run(folder):
        raise ValueError(f"--format serving needs a run, but {folder} is only a table. Use --format lmdb for that.")
    finished = FinishedRun.open(folder)
    weights = {name: np.asarray(value.numpy(), order="C") for name, value in finished.dense["weights"].items()}
    run = dataclasses.replace(finished.run, data=[], results={}, sized_by_data=None)
    return ServedModel(run.described(), run.version, safetensors.numpy.save(weights), SNAPSHOT, finished.snapshot)


def _description(version: Version) -> Description:
    described = Description.read(version.folder / INDEX, version.index.table)
    if described.dim != version.dim:
        raise DamagedFileError(f"{version.folder} is damaged: its rows are not as wide as its table's.")
    return described


def _load_export(network: Network | None, version: Version) -> tuple[Run, ClickModel]:
    if version.dense is None:
        raise ValueError(f"{version.folder} holds rows only. Export the run with --format serving.")
    run = Run.from_description(version.folder, version.index.model)
    table = FrozenEmbedding(str(version.folder), _description(version), version)
    with _leaving_the_generator_alone():
        model = run.make_model(table, network).eval()
    model.load_dense_state({name: from_numpy(x) for name, x in read_arrays(version.dense, version.folder).items()})
    return run, model


class Model:
    """A trained click model, on the CPU. Threads may share it."""

    @delaying_forks()
    def __init__(self, folder: Path, network: Network | None) -> None:
        self._loading = threading.Lock()
        self._export: Follower[tuple[Run, ClickModel]] | None = None
        if is_export(folder):
            self._export = Follower(folder, functools.partial(_load_export, network))
        else:
            finished = FinishedRun.open(folder)
            with _leaving_the_generator_alone():
                self._of_run = finished.run, finished.model(Machine(), Progress(), network)

    @delaying_forks()
    def _current(self) -> tuple[Run, ClickModel]:
        if self._export is None:
            return self._of_run
        with self._loading:
            return self._export.current()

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
        table = _table(columns, list(dict.fromkeys(spelling.values())))
        examples = (convert(chunk, run.schema, spelling) for chunk in _chunks(table))
        parts = [
            checked_logits(model(model.inputs(batch)).logits.numpy()) for batch in batches_to_score(model, examples)
        ]
        chances = (
            from_numpy(np.concatenate([np.empty((0, len(run.schema.labels)), np.float32), *parts])).sigmoid().numpy()
        )
        return chances[:, 0] if chances.shape[1] == 1 else chances


def _chunks(table: pa.Table) -> Iterator[Chunk]:
    def place(start: int, row: int) -> str:
        return f"The input, row {start + row + 1}"

    for start in range(0, len(table), BATCH_ROWS):
        yield Chunk(table.slice(start, BATCH_ROWS), functools.partial(place, start))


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
