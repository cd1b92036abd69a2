"""An embedding module over a snapshot that stays where it is."""

from typing import Protocol

from .._io.errors import DamagedFileError
from .._io.progress import Progress
from .._tensor import Tensor
from ..core.base import wrap
from ..kernels.arrays import Array, to_host
from ..nn.module import Module
from ..ops.common import packed
from ..ops.where import where
from ..store.initializers import checked_initializer
from ..store.protocols import Located
from ..store.rows import RowLayout
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import Snapshot
from ..store.spec import MAX_TABLES, TableSpec
from ..store.table.batch import KeyBatch
from ..store.tiers.cache import Cache
from ..store.tiers.frozen import FrozenRows


class SavedRows(Protocol):
    def get(self, keys: Array, /) -> Located:
        """Find distinct keys' weights, as float32 on the device where the module is used."""


class FrozenEmbedding(Module):
    """Reads as the module that saved the snapshot would, unknown ids included, and has nothing to train."""

    def __init__(self, label: str, saved: Description, rows: SavedRows) -> None:
        super().__init__()
        if saved.column_dims is None or saved.initializers is None or saved.seed is None:
            raise ValueError(f"{label} was not saved by a module, so unknown ids have no initial values.")
        if not (
            sum(saved.column_dims) == saved.dim
            and min(saved.column_dims) > 0
            and {len(table) for table in saved.initializers} == {len(saved.column_dims)}
            and len(saved.initializers) <= MAX_TABLES
            and -(2**63) <= saved.seed < 2**64
            and -(2**63) <= (saved.padding_idx or 0) < 2**63
        ):
            raise DamagedFileError(f"{label} is damaged: its settings are not those of any module.")
        initializers = tuple(tuple(map(checked_initializer, table)) for table in saved.initializers)
        keys = saved.key_type, saved.key_space or "shared", saved.padding_idx, saved.seed
        self._spec = TableSpec(label, tuple(saved.column_dims), initializers, *keys)
        self.embedding_dim, self._source = self._spec.dim, rows

    @classmethod
    def of(cls, snapshot: Snapshot, cache_bytes: int, device: str, progress: Progress) -> "FrozenEmbedding":
        layout, rows = RowLayout(snapshot.description.dim), FrozenRows(snapshot, progress)
        return cls(snapshot.label, snapshot.description, Cache("device", cache_bytes, layout, rows, device))

    def read(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows, and which ids have their own."""
        batch = KeyBatch.of_ids(self._spec, packed(ids.long()).reshape(-1), None)
        located = self._source.get(batch.keys[: to_host(batch.count)[0]])
        rows = batch.read(self._spec, located).reshape(*ids.shape, self.embedding_dim)
        return wrap(rows), wrap(batch.for_each_id(located.slots >= 0)).reshape(ids.shape)

    def rows_or(self, ids: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """As `RowLookup` says. Each key is fetched once, since here that means reading a file."""
        rows, known = self.read(ids)
        return where(known.unsqueeze(-1), rows, self(others)), known

    def forward(self, ids: Tensor) -> Tensor:
        return self.read(ids)[0]
