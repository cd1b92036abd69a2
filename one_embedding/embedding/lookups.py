"""What the trainer and serving may ask of a table, beyond its module's public methods."""

from typing import Protocol

from .._tensor import Tensor
from ..core.base import wrap
from ..kernels.arrays import Array
from ..ops.where import where
from ..store.snapshots.held import HeldSnapshot
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import Snapshot
from .modules import Embedding


class RowLookup(Protocol):
    """Where a model gets its rows."""

    @property
    def embedding_dim(self) -> int: ...

    def rows_or(self, keys: Tensor, fallbacks: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return each key's row, or its fallback's if it has none, and which keys have one. None says that all do."""


class LiveRows:
    """A table that is being trained. Under several ranks, every call is collective.

    Once its owner has asked which keys are `admitted`, a step gives a row to every key that was looked up.
    """

    def __init__(self, module: Embedding) -> None:
        self.module, self._table = module, module._table
        self.embedding_dim = module.embedding_dim

    def _flat(self, keys: Tensor) -> Array:
        return self.module._flat_ids(keys, None)[0]

    def rows_or(self, keys: Tensor, fallbacks: Tensor) -> tuple[Tensor, Tensor]:
        known = self.has_rows(keys)
        return self.module(where(known, keys, fallbacks)), known

    def has_rows(self, keys: Tensor) -> Tensor:
        return wrap(self._table.has_rows(self._flat(keys))).reshape(keys.shape)

    def own_keys(self) -> Tensor:
        """Return the keys of the rows that this rank holds."""
        return wrap(self._table.own_keys()).to(self.module.shadow.device)

    def count(self, keys: Tensor) -> None:
        """Count occurrences towards admission. A rank with nothing to count passes no keys."""
        self._table.count(self._flat(keys))

    def admitted(self, keys: Tensor, count_first: bool = False) -> Tensor | None:
        """Say which keys may have rows, or None if all may. `count_first` spares `count` a pass of its own."""
        admitted = self._table.admitted(self._flat(keys), count_first)
        return None if admitted is None else wrap(admitted).reshape(keys.shape)

    def admitted_rows_or(self, keys: Tensor, fallbacks: Tensor, count_first: bool) -> tuple[Tensor, Tensor | None]:
        """`rows_or` for training, in which an admitted key has its own row, even if that is yet to be made."""
        if found := self._table.admitted_or(self._flat(keys), self._flat(fallbacks), count_first):
            return self.module._look_up(keys, None, batch=found[0])[0], wrap(found[1].reshape(keys.shape))
        admitted = self.admitted(keys, count_first)
        return self.module(keys if admitted is None else where(admitted, keys, fallbacks)), admitted

    def make_room_to_count(self) -> None:
        """Age crowded counters now, ahead of counting that no step will follow."""
        self._table.make_room_to_count()

    def places(self) -> list[object]:
        return self._table.places()

    def has_diverged(self) -> bool:
        return self._table.has_diverged()

    def take_changed_keys(self) -> Array:
        return self._table.take_changed_keys()

    def describe(self) -> Description:
        return self._table.describe()

    def snapshot(self) -> Snapshot:
        return self._table.snapshot()

    def load(self, snapshot: Snapshot) -> None:
        self.module.load_snapshot(HeldSnapshot(snapshot))
