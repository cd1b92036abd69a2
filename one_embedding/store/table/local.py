"""A trainable table: lookups, gradients and steps over any store."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._io.files import new_id
from ..._signals import holding_signals
from ...kernels import codes, kernels_for
from ...kernels.arrays import Array, device_type, fetch, raise_faults, to_device, to_host
from ...transport.world import WORLD
from ..protocols import Located, Store
from ..rows import RowLayout
from ..snapshots.manifest import Description
from ..snapshots.recasting import recast
from ..snapshots.snapshot import RowSource, Shard, Snapshot
from ..spec import TableSpec
from .admission import FILE_NAME as ADMISSION_FILE
from .admission import Admission
from .batch import NOTHING, Gradient, KeyBatch
from .eviction import Limits, victims
from .loading import layout_for_loading, state_conflict, with_unpacked_steps
from .stepping import RowRule, Step

_ERASED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Lookup:
    """What a lookup found, kept so that the step need not probe its keys again."""

    batch: KeyBatch
    located: Located
    version: int
    by_key: bool = False  # the result, and so its gradient, has a row for each key and not for each id


class Table:
    """Only `step`, `load` and erasing change rows. Calls from several threads take turns."""

    limits = Limits()
    gradient_scale = 1.0  # for the sum over several ranks

    def __init__(
        self,
        spec: TableSpec,
        make_store: Callable[[RowLayout, str], Store],
        stated_width: int = 0,
        admission: Admission | None = None,
    ) -> None:
        self._admission = admission
        self._uncounted: list[KeyBatch] = []  # the batches behind the gradient
        self._caller_admits = False
        self.spec = spec
        self._stated_width = stated_width
        self.lock, self._process = threading.RLock(), os.getpid()
        self._make_store = make_store
        self._store: Store | None = make_store(RowLayout(spec.dim, (), spec.row_dtype), "cpu")
        self.device = "cpu"
        self._optimizer_state: tuple[str, ...] | None = None
        self._gradients: list[Gradient] = []
        self._lookup: Lookup | None = None  # the one behind the gradient, while there is only one
        self._version = 0  # rises whenever a `Located` becomes void
        self._step = 0
        self._diverged: Array = np.zeros(1, np.bool_)
        self._table_id = new_id()
        self._parent_id: str | None = None
        self._key_type = spec.key_type  # wider than the spec's once wider keys have been loaded
        self._batch_bytes = 0

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Store]:
        with self._interruptible_turn() as store, holding_signals():
            yield store

    @contextlib.contextmanager
    def _interruptible_turn(self) -> Iterator[Store]:
        if not self._is_usable_here():
            raise RuntimeError(
                f"The table {self.spec.name!r} cannot be used in a forked process: it is on disk, or was busy at the "
                "fork. Read a snapshot there with open_table, or make a table of its own."
            )
        with self.lock:
            if self._store is None:
                raise RuntimeError(f"The table {self.spec.name!r} is closed. Create it again and load a snapshot.")
            yield self._store

    def _is_usable_here(self) -> bool:
        """A forked process has its own copy of rows in memory, but its parent's files, and no other thread."""
        if self._process != os.getpid() and self.lock.acquire(blocking=False):
            if self._store is None or self._store.survives_fork:
                self._process = os.getpid()
            self.lock.release()
        return self._process == os.getpid()

    def lookup(
        self, ids: Array, table_ids: Array | None, for_update: bool, valid: Array | None = None, by_key: bool = False
    ) -> tuple[Array, Lookup]:
        """Return each id's weights, or its initial values. `ids` is flat int64, and `table_ids` repeats along it."""
        batch = KeyBatch.of_ids(self.spec, ids, table_ids, for_update)
        batch = batch if valid is None else batch.unless_faulty(valid)
        if not by_key:
            return self._read(batch, for_update)
        rows, found = self._read(batch.once_each(), for_update)
        return rows, dataclasses.replace(found, batch=batch, by_key=True)

    def _read(self, batch: KeyBatch, for_update: bool) -> tuple[Array, Lookup]:
        with self._turn() as store:
            located = store.locate(batch.keys, batch.count, for_update)
            out = batch.read(self.spec, located)
            copies = [located.values, located.usage] if located.is_copy else []
            self._batch_bytes = sum(array.nbytes for array in (out, batch.keys, batch.inverse, *copies))
            return out, Lookup(batch, located, self._version)

    def has_rows(self, ids: Array) -> Array:
        return self._has_rows(KeyBatch.of_ids(self.spec, ids, None))

    def _has_rows(self, batch: KeyBatch) -> Array:
        with self._turn() as store:
            return batch.for_each_id(store.locate(batch.keys, batch.count, pin=False).slots >= 0)

    def count(self, ids: Array) -> None:
        """Count occurrences towards admission. From now on, steps leave admission to the caller."""
        if self._admission is not None:
            batch = KeyBatch.of_ids(self.spec, ids, None)
            with self._turn():
                self._caller_admits = True
                self._admission.count(batch)

    def admitted(self, ids: Array, count_first: bool) -> Array | None:
        """Say ahead of a lookup which ids may have rows, or None if all may. Steps then leave that to the caller."""
        if self._admission is None:
            return None
        batch = KeyBatch.of_ids(self.spec, ids, None)
        with self._turn():
            self._caller_admits = True
            if count_first:
                self._admission.count(batch)
            admitted = kernels_for(ids).used(self._admission.admitted(batch), batch.count)
            if self._admission.may_have_forgotten:
                admitted |= self._has_rows(batch.subset(~admitted))
            return batch.for_each_id(admitted)

    def make_room_to_count(self) -> None:
        """Age crowded admission counters now, ahead of counting that no step will follow."""
        with self._turn():
            if self._admission is not None:
                self._admission.make_room()

    def prefetch(self, ids: Array, table_ids: Array | None) -> None:
        self._prefetch(KeyBatch.of_ids(self.spec, ids, table_ids))

    def _prefetch(self, batch: KeyBatch) -> None:
        with self._turn() as store:
            store.prefetch(batch.keys, batch.count)

    def add_gradient(self, lookup: Lookup, values: Array, borrowed: bool) -> None:
        """Queue the gradient of a lookup's result. Unless it is `borrowed`, the step reads `values` in place."""
        gradient = Gradient(lookup.batch, values, lookup.by_key)
        with self._turn():
            self._check_device(values)
            self._lookup = None if self._gradients else lookup
            self._uncounted.append(lookup.batch)
            self._gradients.append(gradient.summed() if borrowed or self._gradients else gradient)

    def copy_gradients(self) -> None:
        """Sum the waiting gradients into memory of the table's own, so that their `values` may be overwritten."""
        with self.lock:
            self._gradients = [gradient.summed() for gradient in self._gradients]

    def _check_device(self, gradient: Array) -> None:
        if device_type(gradient) != self.device:
            raise RuntimeError(f"The table {self.spec.name!r} has moved to {self.device} since this lookup.")

    @property
    def _has_gradients(self) -> bool:
        return bool(self._gradients)

    def summed_gradient(self) -> Array | None:
        """Return the waiting gradient, one row for each key. Changing it in place changes the step."""
        with self.lock:
            if not self._gradients:
                return None
            self._gradients = [Gradient.total(self._gradients).summed().without_garbage()]
            return self._gradients[0].values

    def clear_gradient(self) -> None:
        with self.lock:
            self._gradients, self._lookup, self._uncounted = [], None, []

    def expect_state(self, fields: tuple[str, ...]) -> None:
        """Learn the optimizer's state fields ahead of its first step, so that a load can be checked against them."""
        self._optimizer_state = fields

    def _prepare_step(self, store: Store, rule: RowRule) -> tuple[Step, np.ndarray] | None:
        """Return the step, and the keys to evict after it. This changes no row, and raises on all ranks or none."""
        if not self._gradients:
            return None
        if self._step >= codes.MAX_USAGE:
            raise OverflowError(f"The table {self.spec.name!r} has reached its limit of {codes.MAX_USAGE:,} steps.")
        with WORLD.together(f"preparing a step of {self.spec.name!r}"):
            store.catch_up()
            self._fit_state(store, rule)
            gradient = Gradient.total(self._gradients)
            if self._lookup is not None and self._lookup.version == self._version:
                found = self._lookup.located
            else:
                found = store.locate(gradient.batch.keys, gradient.batch.count, pin=False)
        step = Step.prepared(self.spec, rule, self._step + 1, gradient, self._refused(gradient.batch, found), found)
        return step, self._victims_after(store, step)

    def _victims_after(self, store: Store, step: Step) -> np.ndarray:
        """Choose them ahead of the step, since the scan first writes the caches down, and so needs the disk."""
        rows = 0
        if self.limits.max_rows is not None:
            raise_faults()
            rows = sum(WORLD.exchange_counts(f"counting the rows of {self.spec.name!r}", len(store) + step.new_rows()))
        due = self.limits.due(step.number, rows)
        if due is None:
            return NOTHING
        return victims(store.usages, due, step.number, rows, step.usage_afterwards())

    def _take_step(self, store: Store, step: Step, evicted: np.ndarray, must_succeed: bool) -> None:
        self._version += 1
        step.take(store, self._diverged, must_succeed)
        self._step += 1
        self.clear_gradient()
        self._drop(store, evicted)
        if self._admission is not None:
            self._admission.age(self._step)

    def _drop(self, store: Store, keys: np.ndarray) -> None:
        for start in range(0, len(keys), _ERASED_AT_ONCE):
            store.drop(keys[start : start + _ERASED_AT_ONCE])

    def _refused(self, batch: KeyBatch, found: Located) -> Array | None:
        if self._admission is None or self._caller_admits:
            return None
        while self._uncounted:  # once only, should the step fail and be repeated
            self._admission.count(self._uncounted.pop())
        slots = kernels_for(found.slots).used(found.slots, batch.count)
        return (slots < 0) & ~self._admission.admitted(batch)[: len(slots)]

    def erase(self, ids: Array, table_ids: Array | None) -> int:
        """Forget rows, and return how many there were."""
        batch = KeyBatch.of_ids(self.spec, ids, table_ids)
        raise_faults()
        with self._turn():
            return self._erase(self._own_keys(batch))

    def _own_keys(self, batch: KeyBatch) -> np.ndarray:
        return fetch(batch.keys[: int(fetch(batch.count)[0])])

    def _erase(self, keys: np.ndarray) -> int:
        with self._turn() as store:
            self._version += 1
            before = len(store)
            with WORLD.together("erasing rows"):
                for start in range(0, len(keys), _ERASED_AT_ONCE):
                    store.erase(keys[start : start + _ERASED_AT_ONCE])
            return sum(WORLD.exchange_counts("erasing rows", before - len(store)))

    def evict(self, limits: Limits) -> int:
        """Forget the rows that are past the limits, and return how many."""
        with self._turn() as store:
            rows = self.num_rows()
            if limits.max_age is None and (limits.max_rows is None or rows <= limits.max_rows):
                return 0
            keys = victims(store.usages, limits, self._step, rows)
            self._version += 1
            self._drop(store, keys)
            return sum(WORLD.exchange_counts("evicting rows", len(keys)))

    def _fit_state(self, store: Store, rule: RowRule) -> None:
        held, fields = store.layout, tuple(rule.state)
        if held.state != fields:
            if not held.state_suits(fields):
                raise state_conflict(f"The table {self.spec.name!r}", held.state, fields)
            self._version += 1
            store.widen(
                dataclasses.replace(held, state=fields), rule.first_state(self.spec.dim)[sum(held.field_widths) :]
            )

    @property
    def steps_taken(self) -> int:
        return self._step

    @property
    def diverged(self) -> bool:
        """Say whether any step since the last load has written a value that is not finite."""
        return bool(to_host(self._diverged)[0])

    @property
    def width(self) -> int:
        """The floats in a row, with the state that the optimizer adds. Until that is known, what the options say."""
        with self._turn() as store:
            own = RowLayout(self.spec.dim, store.layout.state).width
            if self._optimizer_state is not None:
                return max(own, RowLayout(self.spec.dim, self._optimizer_state).width)
            return own if len(store) else max(own, self._stated_width)

    def move_to(self, device: str) -> None:
        with self._turn() as store:
            if device == self.device:
                return
            if self._has_gradients:
                raise RuntimeError(f"The table {self.spec.name!r} has gradients. Call step() or zero_grad() first.")
            diverged = to_device(fetch(self._diverged), device, None)
            counters = self._admission and to_device(fetch(self._admission.counters), device, None)
            self._store, self.device, self._diverged = store.moved(device), device, diverged
            if self._admission is not None:
                self._admission.counters = counters
            self._version += 1

    def num_rows(self) -> int:
        raise_faults()
        with self._turn() as store:
            return len(store)

    def stats(self) -> dict[str, Any]:
        raise_faults()
        with self._turn() as store:
            counters = 0 if self._admission is None else self._admission.counters.nbytes
            sizes = {"batch_bytes": self._batch_bytes, "admission_bytes": counters}
            return {"rows": len(store), "step": self._step, **sizes, "tiers": store.stats()}

    def snapshot(self) -> Snapshot:
        """Write out what has changed, and return the table as it now is. It has no name until it is committed."""
        spec = self.spec
        raise_faults()
        with self._turn() as store:
            with WORLD.together("sealing a table"):
                shard = Shard(store.seal(self._step), len(store))
            description = Description(
                spec.dim,
                store.layout.state,
                table_id=self._table_id,
                parent_id=self._parent_id,
                step=self._step,
                key_type=self._key_type,
                key_space=spec.key_space,
                seed=spec.seed,
                column_dims=list(spec.column_dims),
                initializers=[list(table) for table in spec.initializers],
                padding_idx=spec.padding_idx,
                row_dtype=spec.row_dtype,
            )
            description = WORLD.all_gather_object("naming a snapshot", description)[0]
            files = {} if self._admission is None else {ADMISSION_FILE: self._admission.saved()}
            return Snapshot(f"The state of table {spec.name!r}", description, [shard], files, WORLD.size > 1)

    def descend_from(self, description: Description) -> None:
        """Record that the next snapshot follows this one."""
        self._table_id, self._parent_id = description.table_id, description.snapshot_id

    def load(self, source: RowSource, reset_state: bool = False) -> None:
        """Replace every row. The old ones stay until the source has been read and checked to its end."""
        with self._interruptible_turn() as old, contextlib.ExitStack() as undo:
            with WORLD.together("loading a table"):
                source = with_unpacked_steps(self.spec, source, self._optimizer_state, self._stated_width)
                layout = layout_for_loading(self.spec, source, self._optimizer_state, reset_state, self._stated_width)
                counters = getattr(source, "files", {}).get(ADMISSION_FILE)
                admission = self._admission and self._admission.restored(counters, self.device)
                new = self._make_store(dataclasses.replace(layout, dtype=self.spec.row_dtype), self.device)
                undo.callback(new.close)
                new.restore(recast(self._own_part(source), self.spec.row_dtype, layout))
            with holding_signals():
                undo.pop_all()
                self._store, self._step, self._admission = new, source.description.step, admission
                self._key_type = "int64" if source.description.key_type == "int64" else self.spec.key_type
                self._version += 1
                self._diverged.fill(False)
                self.descend_from(source.description)
                self.clear_gradient()
                old.close()

    def _own_part(self, source: RowSource) -> RowSource:
        return source

    def close(self) -> None:
        if not self._is_usable_here():
            return  # its files are the parent's
        with self.lock, holding_signals():
            store, self._store = self._store, None
            self.clear_gradient()
            if store is not None:
                store.close()


def step_tables(rules: Mapping[Table, RowRule]) -> None:
    """Step and evict every table on every rank or, if a disk fails or a weight overflows, none.

    Whatever may raise is done first, for all tables. After that only storing the updated rows needs the disk. The
    first table of a lone rank may still raise there, since nothing has changed yet. Any other keeps what the disk
    refuses in memory, and its next step or save raises unless it can write that.
    """
    with contextlib.ExitStack() as turns:
        # One order of locks for all threads, so that no two wait for each other.
        stores = {table: turns.enter_context(table._turn()) for table in sorted(rules, key=id)}
        ready = []
        for table, rule in rules.items():
            if prepared := table._prepare_step(stores[table], rule):
                ready.append((table, *prepared))
        if WORLD.size == 1:  # tiered stores go first, so that a full disk shows at once where it can
            ready.sort(key=lambda entry: not entry[1].found.is_copy)
        for number, (table, step, evicted) in enumerate(ready):
            table._take_step(stores[table], step, evicted, must_succeed=number > 0 or WORLD.size > 1)
