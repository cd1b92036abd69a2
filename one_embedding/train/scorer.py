"""Running a model over rows, without training it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._io.errors import DamagedFileError
from .._io.progress import Progress
from ..core.devices import device
from ..core.grad_mode import no_grad
from ..data.batches import in_background, rebatched
from ..data.drift import Drift, Profile
from ..data.examples import Examples
from ..embedding.frozen import FrozenEmbedding
from ..embedding.lookups import RowLookup
from ..export.index import INDEX
from ..export.version import Version
from ..ops.creation import from_numpy
from ..serialization.checkpoints import read_arrays
from ..store.snapshots.manifest import Description
from ..transport.group import Group
from .models import Network
from .options import Machine
from .ranking_model import Outputs, RankingModel, Totals
from .run import FinishedRun, Run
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


def _exported_rows(version: Version) -> FrozenEmbedding:
    described = Description.read(version.folder / INDEX, version.index.table)
    if described.dim != version.dim:
        raise DamagedFileError(f"{version.folder} is damaged: its rows are not as wide as its table's.")
    return FrozenEmbedding(str(version.folder), described, version)


def exported_run(version: Version) -> Run:
    version.check_whole()
    if version.dense is None:
        raise ValueError(f"{version.folder} holds rows only. Export the run with --format serving.")
    return Run.from_description(version.folder, version.index.model)


class Scorer:
    def __init__(self, run: Run, model: RankingModel, rows: RowLookup, totals: Totals | None, group: Group) -> None:
        self.run, self._model, self._rows, self._totals, self._group = run, model, rows, totals, group

    @classmethod
    def of_run(
        cls, finished: FinishedRun, machine: Machine, network: Network | None, group: Group, progress: Progress
    ) -> "Scorer":
        """The run's tables are read in place."""
        cache_bytes, kind = int(machine.cache_mb * 2**20), device(machine.device).type
        rows = FrozenEmbedding.of(finished.snapshot, cache_bytes, kind, progress)
        totals = None
        if finished.totals is not None:
            totals = FrozenEmbedding.of(finished.totals, cache_bytes // 4, kind, progress)
        model = finished.run.make_model(rows.embedding_dim, network, group).to(machine.device)
        model.load_dense_state(finished.dense["weights"])
        return cls(finished.run, model.eval(), rows, totals, group)

    @classmethod
    def of_export(cls, version: Version, network: Network | None, group: Group) -> "Scorer":
        """A serving export is scored on the CPU."""
        run, rows = exported_run(version), _exported_rows(version)
        model = run.make_model(rows.embedding_dim, network, group)
        weights = read_arrays(version.dense or b"", version.folder)
        model.load_dense_state({name: from_numpy(array) for name, array in weights.items()})
        if version.index.totals_dim != (1 + len(run.schema.labels) if run.settings.rates else 0):
            raise DamagedFileError(f"{run.folder} is damaged: its rows do not hold the totals that its model needs.")
        totals = (lambda keys: from_numpy(version.totals(keys.numpy()))) if run.settings.rates else None
        return cls(run, model.eval(), rows, totals, group)

    @no_grad()
    def score(self, stream: Iterable[Examples]) -> Iterator[Scored]:
        """Ranks take whole batches in turn, so that their number changes no bit, and all get the results."""
        if self._model.training:
            self._model.eval()
        batches, rank = rebatched(stream, min(BATCH_ROWS, self._model.rows_at_once)), self._group.rank
        while turn := list(itertools.islice(batches, self._group.size)):
            own = turn[rank] if rank < len(turn) else turn[0][:1]  # a spare rank must still serve its rows
            outputs = self._model(self._model.inputs(own), self._rows, self._totals)
            results = self._group.all_gather_object("scoring", (outputs.values.numpy(), _count_unknown(own, outputs)))
            for batch, (values, unknown) in zip(turn, results, strict=False):
                if not np.isfinite(values).all():
                    raise FloatingPointError(
                        "The model's output is not finite: its weights are too large. Lower the --lr."
                    )
                yield Scored(batch, values, unknown)

    def score_while_reading(self, stream: Iterator[Examples], progress: Progress) -> Iterator[Scored]:
        rows = 0
        for batch in self.score(in_background(stream)):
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
