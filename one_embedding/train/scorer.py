"""Running a model over rows, without training it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._io.progress import Progress
from ..core.grad_mode import no_grad
from ..data.batches import read_ahead, rebatched
from ..data.drift import Drift, Profile
from ..data.examples import Examples
from ..embedding.lookups import RowLookup
from ..ops.creation import from_numpy
from ..transport.group import Group
from .models import Network
from .ranking_model import Outputs, RankingModel, Totals
from .run import Run
from .stored_model import StoredModel
from .tasks.task import ByLabel, Metrics

BATCH_ROWS = 4096  # fixed, since a product's last bits depend on its shape


class Scored(NamedTuple):
    examples: Examples
    outputs: np.ndarray
    unknown: np.ndarray  # how many of each row's values have no row in the table, by id column and then by bag column


def add_rows(metrics: Metrics, examples: Examples, outputs: np.ndarray) -> None:
    weights = examples.weights[:, 0].astype(np.float64) if examples.weights.size else 1.0
    metrics.add(outputs, examples.labels, weights, examples.groups[:, 0] if examples.groups.size else None)


def _count_unknown(batch: Examples, outputs: Outputs) -> np.ndarray:
    lengths, id_count = batch.bags.lengths, batch.ids.shape[1]
    unknown = np.zeros((len(batch), id_count + lengths.shape[1]), np.int32)
    if outputs.ids_known is not None:
        unknown[:, :id_count] = ~outputs.ids_known.numpy()
    if outputs.bag_keys_known is not None:
        bags = np.repeat(np.arange(lengths.size), lengths.reshape(-1))[~outputs.bag_keys_known.numpy()]
        unknown[:, id_count:] = np.bincount(bags, minlength=lengths.size).reshape(lengths.shape)
    return unknown


def check_finite(outputs: np.ndarray) -> None:
    if not np.isfinite(outputs).all():
        raise FloatingPointError("The model's output is not finite: its weights are too large. Lower the --lr.")


class Scorer:
    def __init__(self, run: Run, model: RankingModel, rows: RowLookup, totals: Totals | None, group: Group) -> None:
        self.run, self._model, self._rows, self._totals, self.group = run, model, rows, totals, group

    @staticmethod
    def of(stored: StoredModel, network: Network | None, group: Group, device: str = "cpu") -> "Scorer":
        return Scorer(stored.run, stored.make_model(network, group, device), stored.rows, stored.totals, group)

    @no_grad()
    def score(self, stream: Iterable[Examples]) -> Iterator[Scored]:
        """Ranks take whole batches in turn, so that their number changes no bit, and all get the results."""
        if self._model.training:
            self._model.eval()
        batches, rank = rebatched(stream, min(BATCH_ROWS, self._model.rows_at_once)), self.group.rank
        while turn := list(itertools.islice(batches, self.group.size)):
            own = turn[rank] if rank < len(turn) else turn[0][:1]  # a spare rank must still serve its rows
            outputs = self._model(self._model.inputs(own), self._rows, self._totals)
            results = self.group.all_gather_object("scoring", (outputs.values.numpy(), _count_unknown(own, outputs)))
            for batch, (values, unknown) in zip(turn, results, strict=False):
                check_finite(values)
                yield Scored(batch, values, unknown)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.run.task.predicted(from_numpy(outputs)).numpy()

    def answers(self, stream: Iterable[Examples]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each batch's predictions, with its `Scored.unknown`."""
        return ((self.predictions(batch.outputs), batch.unknown) for batch in self.score(stream))

    def score_while_reading(self, stream: Iterator[Examples], progress: Progress) -> Iterator[Scored]:
        rows = 0
        for batch in self.score(read_ahead(stream, self.group)):
            rows += len(batch.examples)
            progress.advance(len(batch.examples), f"{rows:,} rows")
            yield batch

    def figures(
        self,
        stream: Iterator[Examples],
        progress: Progress | None = None,
        watchers: Sequence[Callable[[Scored], None]] = (),
    ) -> ByLabel:
        """Return each label's figures. Each batch is also shown to the `watchers`."""
        metrics = self.run.task.new_metrics()
        for batch in self.score_while_reading(stream, progress or Progress()):
            add_rows(metrics, batch.examples, batch.outputs)
            for watcher in watchers:
                watcher(batch)
        return metrics.result()

    def drift_of(self, examples: Examples, profile: Profile | None) -> Drift:
        drift = Drift(self.run.schema, profile)
        for batch in self.score([examples]):
            drift.add(batch.examples, batch.unknown)
        return drift
