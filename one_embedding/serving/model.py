"""Scoring raw values, and recommending, with a run or with a serving export."""

import threading
import time
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..export.following import Follower
from ..export.index import is_export
from ..export.served_model import ServedModel
from ..kernels.forks import delaying_forks
from ..train.models import Network
from ..train.run import ONLY_PREDICTS, ONLY_RECOMMENDS, FinishedRun, is_run
from ..train.stored_model import StoredModel, served_model
from .loaded import LoadedModel
from .recommending import LoadedRecommender, Recommendations, Wish
from .requests import keys_of

Loaded = LoadedModel | LoadedRecommender


def model_of(folder: Path) -> ServedModel:
    """Return what a serving export holds of a run."""
    if not is_run(folder):
        raise ValueError(f"This format needs a run, but {folder} is only a table. Use --format lmdb for that.")
    return served_model(FinishedRun.open(folder))


def _refresh_while_in_use(model: "weakref.ref[Model]", seconds: float) -> None:
    while (alive := model()) is not None:
        alive._refresh()
        del alive
        time.sleep(seconds)


class Model:
    """A trained model, on the CPU. Threads may share it."""

    @delaying_forks()
    def __init__(
        self, folder: Path, network: Network | None, refresh_every: float | None = None, exact: bool = False
    ) -> None:
        if refresh_every is not None and not refresh_every > 0:
            raise ValueError(f"refresh_every must be a number of seconds above 0, but got {refresh_every}.")
        self._loading, self._refresh_every = threading.Lock(), refresh_every
        self._refresher: threading.Thread | None = None
        self._folder, kinds = folder, set[bool]()

        def load(stored: StoredModel) -> Loaded:
            if kinds - {stored.run.is_retrieval}:
                raise ValueError("its model is now of another task.")
            kinds.add(stored.run.is_retrieval)
            return LoadedRecommender(stored, exact) if stored.run.is_retrieval else LoadedModel(stored, network)

        self._follower: Follower[Loaded] | None = None
        if is_export(folder):
            self._follower = Follower(
                folder, lambda version: load(StoredModel.of_export(version)), refresh_every is not None
            )
            self._loaded = self._follower.current()
            self._current()
        else:
            self._loaded = load(StoredModel.open(folder, Progress()))

    @delaying_forks()
    def _refresh(self) -> None:
        assert self._follower is not None
        with self._loading:
            self._loaded = self._follower.current()

    def _current(self) -> Loaded:
        if self._follower is None:
            return self._loaded
        if self._refresh_every is None:
            self._refresh()
        elif self._refresher is None or not self._refresher.is_alive():  # a forked child has lost its thread
            arguments = weakref.ref(self), self._refresh_every
            self._refresher = threading.Thread(target=_refresh_while_in_use, args=arguments, daemon=True)
            self._refresher.start()
        return self._loaded

    def _predicting(self) -> LoadedModel:
        if not isinstance(loaded := self._current(), LoadedModel):
            raise ValueError(f"{self._folder} {ONLY_RECOMMENDS}")
        return loaded

    def _recommending(self) -> LoadedRecommender:
        if not isinstance(loaded := self._current(), LoadedRecommender):
            raise ValueError(f"{self._folder} {ONLY_PREDICTS}")
        return loaded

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
        return self._predicting().answer(columns).predictions

    @delaying_forks()
    def recommend(
        self, user: Any = None, history: Iterable[Any] = (), k: int = 10, exclude: Iterable[Any] = (), *,
        include_seen: bool = False,
    ) -> Recommendations:  # fmt: skip
        """Return a list of the `k` best `(item, score)`, with none that the user has had or that is excluded.

        `history`, oldest first, follows the items that the model keeps for `user`. If it knows nothing of either, the
        items are the most popular ones, and the list's `source` is "popular" in place of "model".
        """
        return self._recommending().recommend(Wish(user, history, k, exclude, include_seen))

    @delaying_forks()
    def similar(self, item: Any, k: int = 10) -> Recommendations:
        """Return a list of the `k` other `(item, score)` whose vectors have the highest cosine with this item's."""
        return self._recommending().similar(item, k)

    @delaying_forks()
    def keys(self, column: str, values: Any) -> np.ndarray:
        """Return the int64 keys that this model gives these values of an id column, or these entries of a bag."""
        return keys_of(column, values, self._current().schema)

    @delaying_forks()
    def onnx_inputs(self, columns: Any) -> dict[str, np.ndarray]:
        """Return the inputs of the graph that `export --format onnx` writes, for what `predict` takes."""
        graph = self._predicting().graph
        from .onnx_export import inputs_of

        return inputs_of(graph, columns)
