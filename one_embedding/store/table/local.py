"""The rows that one process holds: a whole table, or one rank's shard of it.

Invariants: No call here is collective.
            Only `take_step`, `erase`, `drop` and `replace_store` change a row's weights.
            `_version` rises whenever rows may have moved, which voids every earlier `Located`.
            Whoever uses the store holds a turn, so calls from several threads never overlap.
"""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator

import numpy as np

from ..._io.files import new_id
from ..._signals import holding_signals
from ...kernels.arrays import Array, device_type, fetch, to_device, to_host
from ..protocols import Located, Store
from ..rows import RowLayout
from ..snapshots.manifest import Description
from ..snapshots.recasting import recast
from ..snapshots.snapshot import RowSource, Shard
from ..spec import TableSpec
from .batch import Gradient, KeyBatch
from .loading import state_conflict
from .pending import Lookup, PendingGradients
from .stepping import RowRule, Step

_ERASED_AT_ONCE = 1 << 20


class LocalTable:
    def __init__(self, spec: TableSpec, make_store: Callable[[RowLayout, str], Store]) -> None:
        self.spec, self._make_store = spec, make_store
        self.lock, self._process = threading.RLock(), os.getpid()
        self.device = "cpu"
        self._store: Store | None = make_store(RowLayout(spec.dim, (), spec.row_dtype), self.device)
        self._version = 0
        self.pending = PendingGradients()
        self.steps_taken = 0
        self._diverged: Array = np.zeros(1, np.bool_)
        self.key_type = spec.key_type  # wider than the spec's once wider keys have been loaded
        self._table_id = new_id()
        self._parent_id: str | None = None  # the snapshot that was last saved or loaded
        self.batch_bytes = 0  # what the last lookup took

    @property
    def store(self) -> Store:
        if self._store is None:
            raise self._closed_error()
        return self._store

    def _closed_error(self) -> RuntimeError:
        return RuntimeError(f"The table {self.spec.name!r} is closed. Create it again and load a snapshot.")

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads out for a block, and hold Ctrl-C until its end."""
        with self.interruptible_turn(), holding_signals():
            yield

    @contextlib.contextmanager
    def interruptible_turn(self) -> Iterator[None]:
        if not self.is_usable_here():
            raise RuntimeError(
                f"The table {self.spec.name!r} cannot be used in a forked process: it is on disk, or was busy at the "
                "fork. Read a snapshot there with open_table, or make a table of its own."
            )
        with self.lock:
            if self._store is None:
                raise self._closed_error()
            yield

    def is_usable_here(self) -> bool:
        """A forked process may take over a table whose rows are all in memory, unless a thread held it at the fork."""
        if self._process != os.getpid() and self.lock.acquire(blocking=False):
            if self._store is None or self._store.survives_fork:
                self._process = os.getpid()
            self.lock.release()
        return self._process == os.getpid()

    def read(self, batch: KeyBatch, for_update: bool) -> tuple[Array, Lookup]:
        located = self.store.locate(batch.keys, batch.count, for_update)
        out = batch.read(self.spec, located)
        copies = [located.values, located.usage] if located.is_copy else []
        self.batch_bytes = sum(array.nbytes for array in (out, batch.keys, batch.inverse, *copies))
        return out, Lookup(batch, located, self._version)

    def renewed(self, lookup: Lookup) -> Lookup:
        """Return a lookup whose arrays a replay has just filled again."""
        return dataclasses.replace(lookup, version=self._version)

    def has_rows(self, batch: KeyBatch) -> Array:
        return batch.for_each_id(self.store.locate(batch.keys, batch.count, pin=False).slots >= 0)

    def prefetch(self, batch: KeyBatch) -> None:
        self.store.prefetch(batch.keys, batch.count)

    def keys_to_erase(self, batch: KeyBatch) -> np.ndarray:
        return fetch(batch.keys[: int(fetch(batch.count)[0])])

    def check_device(self, gradient: Array) -> None:
        if device_type(gradient) != self.device:
            raise RuntimeError(f"The table {self.spec.name!r} has moved to {self.device} since this lookup.")

    def add_gradient(self, lookup: Lookup, values: Array, borrowed: bool) -> None:
        gradient = Gradient(lookup.batch, values, lookup.by_key)
        # Only a step's one gradient is worth reading in place. Further ones are summed now, to free their memory.
        self.pending.add(gradient.summed() if borrowed or self.pending else gradient, lookup)
        self.pending.uncounted.append(lookup.batch)

    def has_gradients(self) -> bool:
        return bool(self.pending)

    def clear_gradient(self) -> None:
        self.pending.clear()

    def locate_gradient(self, rule: RowRule) -> tuple[Gradient, Located]:
        """Get the store ready for a step, and return the total gradient with the place of its rows."""
        self.store.catch_up()
        self.make_room_for_state(rule)
        gradient, found = self.pending.total(), self.pending.located_at(self._version)
        if found is None:
            found = self.store.locate(gradient.batch.keys, gradient.batch.count, pin=False)
        return gradient, found

    def make_room_for_state(self, rule: RowRule) -> None:
        """Widen the rows for any of the rule's state fields that they lack."""
        held, fields = self.store.layout, tuple(rule.state)
        if held.state == fields:
            return
        if not held.state_suits(fields):
            raise state_conflict(f"The table {self.spec.name!r}", held.state, fields)
        self._version += 1
        added_state = rule.first_state(self.spec.dim)[sum(held.field_widths) :]
        self.store.widen(dataclasses.replace(held, state=fields), added_state)

    def take_step(self, step: Step, must_succeed: bool) -> None:
        self._version += 1
        step.take(self.store, self._diverged, must_succeed)
        self.steps_taken += 1

    def has_diverged(self) -> bool:
        return bool(to_host(self._diverged)[0])

    def erase(self, keys: np.ndarray) -> int:
        """Forget any rows of these keys, and return how many there were."""
        self._version += 1
        before = len(self.store)
        for start in range(0, len(keys), _ERASED_AT_ONCE):
            self.store.erase(keys[start : start + _ERASED_AT_ONCE])
        return before - len(self.store)

    def drop(self, keys: np.ndarray) -> None:
        """`erase` keys that all have rows. No disk can make this fail."""
        self._version += 1
        for start in range(0, len(keys), _ERASED_AT_ONCE):
            self.store.drop(keys[start : start + _ERASED_AT_ONCE])

    def move_to(self, device: str) -> None:
        diverged = to_device(fetch(self._diverged), device, None)
        self._store, self.device, self._diverged = self.store.moved(device), device, diverged
        self._version += 1

    def seal(self) -> Shard:
        """Write out what has changed, and return segments that hold every row."""
        return Shard(self.store.seal(self.steps_taken), len(self.store))

    def describe(self) -> Description:
        """Describe the table as it now is, under a new snapshot id."""
        spec = self.spec
        return Description(
            spec.dim,
            self.store.layout.state,
            table_id=self._table_id,
            parent_id=self._parent_id,
            step=self.steps_taken,
            key_type=self.key_type,
            key_space=spec.key_space,
            seed=spec.seed,
            column_dims=list(spec.column_dims),
            initializers=[list(table) for table in spec.initializers],
            padding_idx=spec.padding_idx,
            row_dtype=spec.row_dtype,
        )

    def descend_from(self, description: Description) -> None:
        """Record that the next snapshot follows this one."""
        self._table_id, self._parent_id = description.table_id, description.snapshot_id

    def new_store(self, source: RowSource, layout: RowLayout) -> Store:
        """Return another store, with the part of the source's rows that `layout` covers. The table stays as it is."""
        with contextlib.ExitStack() as undo:
            store = self._make_store(dataclasses.replace(layout, dtype=self.spec.row_dtype), self.device)
            undo.callback(store.close)
            store.restore(recast(source, self.spec.row_dtype, layout))
            undo.pop_all()
        return store

    def replace_store(self, store: Store, loaded: Description) -> None:
        """Go on from a result of `new_store`, and close the old store."""
        old, self._store = self.store, store
        self._version += 1
        self.steps_taken = loaded.step
        self.key_type = "int64" if loaded.key_type == "int64" else self.spec.key_type
        self._diverged.fill(False)
        self.descend_from(loaded)
        old.close()

    def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            store.close()
