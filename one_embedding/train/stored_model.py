"""A finished model's weights and rows, from a run or from a serving export."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .._io.attachments import Attachments
from .._io.errors import DamagedFileError
from .._io.progress import Progress
from .._tensor import Tensor
from ..core.devices import device
from ..embedding.frozen import FrozenEmbedding
from ..export.index import INDEX, is_export
from ..export.served_model import ServedModel
from ..export.version import Version
from ..ops.creation import from_numpy
from ..serialization.checkpoints import read_arrays
from ..store.snapshots.manifest import Description
from ..transport.group import Group
from .models import Network
from .options import Machine
from .ranking_model import RankingModel, Totals
from .run import SNAPSHOT, FinishedRun, Run


def exported_run(version: Version) -> Run:
    version.check_whole()
    if version.dense is None:
        raise ValueError(f"{version.folder} holds rows only. Export the run with --format serving.")
    return Run.from_description(version.folder, version.index.model)


def served_description(run: Run) -> dict[str, Any]:
    """A server needs to know nothing of the training data."""
    return dataclasses.replace(
        run, data=[], valid_data=[], description_data=[], results={}, sized_by_data=None
    ).described()


def dense_bytes(weights: dict[str, Tensor]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(value.numpy(), order="C") for name, value in weights.items()})


def served_model(finished: FinishedRun) -> ServedModel:
    """Return what a serving export holds of a run."""
    run, dense = finished.run, dense_bytes(finished.dense["weights"])
    return ServedModel(
        served_description(run),
        run.version,
        dense,
        SNAPSHOT,
        finished.snapshot,
        finished.totals,
        finished.attachments,
        evicts=bool(run.settings.max_rows or run.settings.max_age),
        parent_id=run.started_from,
    )


def dense_weights(content: bytes, run: Run) -> dict[str, Tensor]:
    return {name: from_numpy(array) for name, array in read_arrays(content, run.folder).items()}


@dataclass(frozen=True)
class StoredModel:
    run: Run
    version: str  # the id of its table's snapshot, which a run and its exports share
    weights: dict[str, Tensor]
    row_count: int
    rows: FrozenEmbedding
    totals: Totals | None
    # For a matrix of keys: each one's weights and then its totals, and which keys have a row. The others get any values
    read: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    attachments: Attachments

    @classmethod
    def of_run(cls, finished: FinishedRun, machine: Machine, progress: Progress) -> "StoredModel":
        """The run's tables are read in place."""
        cache_bytes, kind = int(machine.cache_mb * 2**20), device(machine.device).type
        snapshot, totals = finished.snapshot, None
        rows = FrozenEmbedding.of(snapshot, cache_bytes, kind, progress)
        if finished.totals is not None:
            totals = FrozenEmbedding.of(finished.totals, cache_bytes // 4, kind, progress)

        def read(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            weights, known = rows.read(from_numpy(keys))
            parts = [weights] if totals is None else [weights, totals(from_numpy(keys))]
            return np.concatenate([part.numpy() for part in parts], 2), known.numpy()

        version = snapshot.description.snapshot_id
        return cls(
            finished.run, version, finished.dense["weights"], snapshot.rows, rows, totals, read, finished.attachments
        )

    @classmethod
    def of_export(cls, version: Version) -> "StoredModel":
        run, index = exported_run(version), version.index
        described = Description.read(version.folder / INDEX, index.table)
        if described.dim != version.dim:
            raise DamagedFileError(f"{version.folder} is damaged: its rows are not as wide as its table's.")
        if index.totals_dim != (1 + len(run.schema.labels) if run.settings.rates else 0):
            raise DamagedFileError(f"{run.folder} is damaged: its rows do not hold the totals that its model needs.")
        rows, weights = (
            FrozenEmbedding(str(version.folder), described, version),
            dense_weights(version.dense or b"", run),
        )
        totals = (lambda keys: from_numpy(version.totals(keys.numpy()))) if run.settings.rates else None
        return cls(run, index.snapshot_id, weights, version.rows, rows, totals, version.read, version.attachments)

    @classmethod
    def open(cls, folder: Path, progress: Progress) -> "StoredModel":
        """Open a run or a serving export, for the CPU."""
        if is_export(folder):
            return cls.of_export(Version.open(folder))
        return cls.of_run(FinishedRun.open(folder), Machine(), progress)

    def make_model(self, network: Network | None, group: Group, device: str = "cpu") -> RankingModel:
        model = self.run.make_model(self.rows.embedding_dim, network, group).to(device)
        model.load_dense_state(self.weights)
        return model.eval()

    def default_rows(self) -> np.ndarray:
        """Return what a key with no row reads, as `read` would give it, for each id field and then each bag."""
        schema = self.run.schema
        rows = self.rows(from_numpy(schema.shared_keys([*schema.ids, *schema.bags]))).numpy()
        if schema.omits_rare_history:
            rows[[len(schema.ids) + schema.bags.index(name) for name in schema.histories]] = 0
        return np.pad(rows, [(0, 0), (0, 0 if self.totals is None else 1 + len(schema.labels))])
