"""Publishing a model that is being trained."""

import numpy as np

from ..._io.progress import Progress
from ...core.grad_mode import no_grad
from ...export import lmdb_file
from ...export.encoding import encode
from ...export.index import ExportIndex
from ...export.publishing import Publisher
from ...export.served_model import serving_index
from ...ops.creation import from_numpy
from ...store.rows import Rows
from ...store.snapshots.manifest import Description
from ..learner import Learner
from ..run import FinishedRun, Run
from ..stored_model import dense_bytes, served_description, served_model

_KEYS_AT_ONCE = 1 << 18


class LivePublisher:
    def __init__(self, publisher: Publisher, run: Run, learner: Learner, progress: Progress) -> None:
        self._publisher, self._learner, self._progress = publisher, learner, progress
        self._model, self._model_version = served_description(run), run.version
        self._tables = [learner.rows, *([] if learner.totals is None else [learner.totals.rows])]
        self.is_in_step = False  # whether the export differs from the tables only in what steps have changed since
        self._changed_keys()

    def _changed_keys(self) -> np.ndarray:
        return np.concatenate([table.take_changed_keys() for table in self._tables])

    def _index(self, table: Description) -> ExportIndex:
        rows, totals_dim = self._learner.rows.module.num_rows(), sum(one.embedding_dim for one in self._tables[1:])
        return serving_index(self._model, self._model_version, table, rows, totals_dim, self._publisher.encoding)

    @no_grad()
    def _rows(self, keys: np.ndarray) -> Rows:
        """Return rows as an export stores them, with a deletion for each key that has none."""
        keys, parts = np.unique(keys.view(np.uint64)).view(np.int64), []
        for part in np.split(keys, range(_KEYS_AT_ONCE, len(keys), _KEYS_AT_ONCE)):
            on_device = from_numpy(part).to(self._learner.model.device)
            weights, *totals = (table.module(on_device).numpy() for table in self._tables)
            rows = Rows.unused(part, np.hstack([encode(weights, self._publisher.encoding), *totals]))
            parts.append(lmdb_file.marked(rows, deleted=~self._learner.rows.has_rows(on_device).numpy()))
        return Rows.join(parts)

    def _publish(self, keys: np.ndarray, table: Description) -> None:
        with self._learner.as_finished():
            dense = dense_bytes(self._learner.model.dense_state())
        self.is_in_step = self._publisher.publish_changes(self._index(table), self._rows(keys), dense)

    def go_on_from(self, checkpoint: Description) -> None:
        """Bring an export back to the checkpoint that has just been loaded, if that takes only some of its rows."""
        keys = self._publisher.keys_unlike(checkpoint.snapshot_id, self._index(checkpoint))
        self.is_in_step = keys is not None
        if keys is not None and len(keys):
            self._publish(keys, self._learner.rows.describe())

    def publish(self, table: Description | None = None) -> None:
        """Publish what has changed, as a version of its own or as that of a snapshot that has just been taken."""
        if self.is_in_step:
            self._publish(self._changed_keys(), table or self._learner.rows.describe())

    def follow_commit(self, finished: FinishedRun) -> None:
        if self.is_in_step:
            self._publisher.note_checkpoint(finished.snapshot.description.snapshot_id)
        else:
            self._changed_keys()
            self._publisher.publish_model(served_model(finished), self._progress)
            self.is_in_step = True
