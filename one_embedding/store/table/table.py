"""A trainable table, as its users see it, on one rank or on several.

`Table` puts the parts together: this process's rows (`LocalTable`), the way to other ranks' rows (`ShardedTable`),
its path (`SnapshotFolder`), and the rules for which keys have rows (`Admission` and `Limits`).

Invariants: Only `step_tables`, `load`, `erase` and `evict` change rows.
            A step changes every table on every rank, or none. So does a load, for its one table.
            Calls from several threads take turns.
            All ranks make the same calls in the same order, apart from those that say "this rank".
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._signals import holding_signals
from ...kernels import codes, kernels_for
from ...kernels.arrays import Array, fetch, raise_faults, to_device
from ...transport.group import Group
from ..protocols import Located, Store
from ..rows import RowLayout
from ..snapshots.held import held_snapshot
from ..snapshots.manifest import Description
from ..snapshots.paths import TablePath, check_snapshot_name
from ..snapshots.snapshot import RowSource, Snapshot
from ..spec import TableSpec
from ..tiers.memory import MemoryStore
from .admission import FILE_NAME as ADMISSION_FILE
from .admission import Admission
from .batch import NOTHING, KeyBatch
from .eviction import Limits, victims
from .folder import SnapshotFolder
from .loading import layout_for_loading, with_unpacked_steps
from .local import LocalTable
from .pending import Lookup
from .sharded import ShardedTable
from .stepping import RowRule, Step


class _PreparedStep(NamedTuple):
    table: "Table"
    step: Step
    evicted: np.ndarray  # the keys whose rows go afterwards


class Table:
    """It starts empty, whatever its path holds. Ids are flat int64 arrays, along which `table_ids` repeats."""

    def __init__(
        self,
        spec: TableSpec,
        group: Group,
        *,
        path: TablePath,
        shard: Path,
        make_store: Callable[[Path, RowLayout, str], Store],
        stated_width: int,
        admission: Admission | None,
        limits: Limits,
    ) -> None:
        """`shard` is this rank's folder under `path`. `stated_width` is the store options' `storage_dim`."""
        self.spec, self.group = spec, group
        self.gradient_scale = 1.0  # for the sum over several ranks
        self._admission, self._limits, self._stated_width = admission, limits, stated_width
        self._optimizer_state: tuple[str, ...] | None = None
        self._changed: list[np.ndarray] | None = None  # keys, once someone has asked for them
        with contextlib.ExitStack() as undo:
            with group.together("opening a table"):
                self._folder = SnapshotFolder(path, shard, group)
                undo.callback(self._folder.close)
                self._local = LocalTable(spec, functools.partial(make_store, self._folder.work))
            self._folder.clear_unfinished()
            undo.pop_all()
        self._folder.warn_of_snapshots(spec.name)
        self._sharded = ShardedTable(self._local, group) if group.size > 1 else None
        self._all_rows: LocalTable | ShardedTable = self._sharded or self._local  # reaches a key wherever it is

    @property
    def _store(self) -> Store:
        return self._local.store

    # Reading

    def lookup(
        self,
        ids: Array | KeyBatch,
        table_ids: Array | None,
        for_update: bool,
        valid: Array | None = None,
        by_key: bool = False,
    ) -> tuple[Array, Lookup]:
        """Return each id's weights, or its initial values, and what `add_gradient` needs to know of the lookup.

        `valid` is a flag on the device: if it is false, all ids count as padding. With `by_key`, the result has a row
        for each distinct key instead.
        """
        batch = ids if isinstance(ids, KeyBatch) else KeyBatch.of_ids(self.spec, ids, table_ids, for_update)
        if valid is not None:
            batch = batch.unless_faulty(valid)
        with self._local.turn():
            if not by_key:
                return self._all_rows.read(batch, for_update)
            rows, found = self._all_rows.read(batch.once_each(), for_update)
        return rows, Lookup(batch, found.located, found.version, by_key=True)

    def has_rows(self, ids: Array) -> Array:
        batch = KeyBatch.of_ids(self.spec, ids, None)
        with self._local.turn():
            return self._all_rows.has_rows(batch)

    def own_keys(self) -> np.ndarray:
        """Return the keys of this rank's rows, in order, on the host."""
        with self._local.turn():
            return np.sort(np.concatenate([NOTHING, *(keys for keys, _ in self._store.usages())]))

    def prefetch(self, ids: Array, table_ids: Array | None) -> None:
        batch = KeyBatch.of_ids(self.spec, ids, table_ids)
        with self._local.turn():
            self._all_rows.prefetch(batch)

    def places(self) -> list[object]:
        """Return what a CUDA graph of the table's reads depends on, or nothing if they need the host."""
        store, admission = self._store, self._admission
        if self._sharded is not None or not isinstance(store, MemoryStore):
            return []
        return [*store.places(), *([] if admission is None else [admission.counters, admission.may_have_forgotten])]

    # Admission by the caller. Without these calls, each step counts its own ids and refuses the rare ones.

    def count(self, ids: Array) -> None:
        """Count occurrences towards admission. From now on, steps leave admission to the caller."""
        if self._admission is not None:
            batch = KeyBatch.of_ids(self.spec, ids, None)
            with self._local.turn():
                self._admission.is_left_to_caller = True
                self._admission.count(batch)

    def admitted(self, ids: Array, count_first: bool) -> Array | None:
        """Say ahead of a lookup which ids may have rows, or None if all may. Steps then leave that to the caller."""
        if self._admission is None:
            return None
        batch = KeyBatch.of_ids(self.spec, ids, None)
        return batch.for_each_id(self._admitted_keys(self._admission, batch, count_first))

    def admitted_or(self, ids: Array, fallbacks: Array, count_first: bool) -> tuple[KeyBatch, Array] | None:
        """Return a batch for `lookup` in which rare ids are their `fallbacks`, which repeat, and which ids are not.

        This spares the CPU a second deduplication, and is None elsewhere. It is for one table with no padding.
        """
        if self._admission is None or not isinstance(ids, np.ndarray):
            return None
        both = KeyBatch.of_ids(self.spec, np.concatenate([ids, fallbacks]), None)
        batch = dataclasses.replace(both, inverse=both.inverse[: len(ids)])
        return batch.substituted(self._admitted_keys(self._admission, batch, count_first), both.inverse[len(ids) :])

    def _admitted_keys(self, admission: Admission, batch: KeyBatch, count_first: bool) -> Array:
        with self._local.turn():
            admission.is_left_to_caller = True
            if count_first:
                admission.count(batch)
            admitted = kernels_for(batch.keys).used(admission.admitted(batch), batch.count)
            if admission.may_have_forgotten:
                admitted |= self._all_rows.has_rows(batch.subset(~admitted))
            return admitted

    def make_room_to_count(self) -> None:
        """Age crowded admission counters now, ahead of counting that no step will follow."""
        with self._local.turn():
            if self._admission is not None:
                self._admission.make_room()

    # Gradients

    def add_gradient(self, lookup: Lookup, values: Array, borrowed: bool) -> None:
        """Queue the gradient of this rank's lookup. Unless it is `borrowed`, the step may read `values` in place."""
        with self._local.turn():
            self._local.check_device(values)
            self._all_rows.add_gradient(lookup, values, borrowed)

    def add_replayed_gradient(self, lookup: Lookup, values: Array) -> None:
        """`add_gradient`, right after a CUDA graph has repeated the lookup."""
        self.add_gradient(self._local.renewed(lookup), values, borrowed=False)

    def copy_gradients(self) -> None:
        """Sum this rank's waiting gradients into the table's own memory, so that their `values` may be overwritten."""
        with self._local.lock:
            self._local.pending.copy_values()

    def summed_gradient(self) -> Array | None:
        """Return the waiting gradient of the keys that this rank owns. Changing it in place changes the step."""
        if self._sharded is None:
            with self._local.lock:
                return self._local.pending.summed()
        with self._local.turn():
            self._sharded.deliver_gradients(self.gradient_scale, self._admission_by_steps())
            return self._local.pending.summed()

    def clear_gradient(self) -> None:
        """Forget this rank's waiting gradients."""
        with self._local.lock:
            self._all_rows.clear_gradient()

    def expect_state(self, fields: tuple[str, ...]) -> None:
        """Learn the optimizer's state fields ahead of its first step, so that a load can be checked against them."""
        self._optimizer_state = fields

    # The two halves of a step, which `step_tables` puts in order

    def _prepare_step(self, rule: RowRule) -> _PreparedStep | None:
        """Do all that may fail, unless there is no gradient. This changes no row, and raises on all ranks or none."""
        local, name = self._local, self.spec.name
        if self._sharded is not None:
            self._sharded.deliver_gradients(self.gradient_scale, self._admission_by_steps())
        if not local.pending:
            return None
        if self._sharded is not None:
            self._sharded.note_rule(rule)
        if local.steps_taken >= codes.MAX_USAGE:
            raise OverflowError(f"The table {name!r} has reached its limit of {codes.MAX_USAGE:,} steps.")
        with self.group.together(f"preparing a step of {name!r}"):
            gradient, found = local.locate_gradient(rule)
        refused = self._refused(gradient.batch, found)
        step = Step.prepared(self.spec, rule, local.steps_taken + 1, gradient, refused, found)
        if step.staged is not None and any(
            self.group.exchange_counts(f"rounding the rows of {name!r}", step.staged.overflows)
        ):
            raise OverflowError(
                f"This step would give the table {name!r} a weight that {self.spec.row_dtype} cannot hold, so it was "
                "not taken. Call zero_grad(), and lower the rate or clip the gradients."
            )
        return _PreparedStep(self, step, self._victims_after(step))

    def _admission_by_steps(self) -> Admission | None:
        """Return the counters, unless there are none or the caller sees to them."""
        return None if self._admission is None or self._admission.is_left_to_caller else self._admission

    def _refused(self, batch: KeyBatch, found: Located) -> Array | None:
        """Say which keys are new and still too rare for a row, or return None if the step refuses none."""
        admission, uncounted = self._admission_by_steps(), self._local.pending.uncounted
        if admission is None:
            return None
        while uncounted:  # popped, so that a step that fails and is repeated counts each batch once
            admission.count(uncounted.pop())
        slots = kernels_for(found.slots).used(found.slots, batch.count)
        refused = slots < 0
        if isinstance(slots, np.ndarray):  # most keys have rows, and each check waits for memory
            new_keys = batch.keys[: len(slots)][refused]
            asked = dataclasses.replace(batch, keys=new_keys, count=np.array([len(new_keys)]))
            refused[refused] = ~admission.admitted(asked)[: len(new_keys)]
            return refused
        return refused & ~admission.admitted(batch)[: len(slots)]

    def _victims_after(self, step: Step) -> np.ndarray:
        """Choose the keys to evict ahead of the step, since the scan writes the caches down, and so needs the disk."""
        rows = 0
        if self._limits.max_rows is not None:
            raise_faults()
            rows = self._total(f"counting the rows of {self.spec.name!r}", len(self._store) + step.new_rows())
        due = self._limits.due(step.number, rows)
        if due is None:
            return NOTHING
        return victims(self.group, self._store.usages, due, step.number, rows, step.usage_afterwards())

    def _take_step(self, step: Step, evicted: np.ndarray, must_succeed: bool) -> None:
        if self._changed is not None:
            self._changed += [step.usage_afterwards()[0], evicted]
        self._local.take_step(step, must_succeed)
        self.clear_gradient()
        self._local.drop(evicted)
        if self._admission is not None:
            self._admission.age(step.number)

    def take_changed_keys(self) -> np.ndarray:
        """Return this rank's keys that steps have updated or evicted since the last call. The first call finds none."""
        with self._local.turn():
            changed, self._changed = self._changed or [], []
        return np.unique(np.concatenate([NOTHING, *changed]))

    # Forgetting rows

    def erase(self, ids: Array, table_ids: Array | None) -> int:
        """Forget rows, and return how many there were."""
        batch = KeyBatch.of_ids(self.spec, ids, table_ids)
        raise_faults()
        with self._local.turn():
            keys = self._all_rows.keys_to_erase(batch)
            with self.group.together("erasing rows"):
                erased = self._local.erase(keys)
            return self._total("erasing rows", erased)

    def evict(self, limits: Limits) -> int:
        """Forget the rows that are past the limits, and return how many."""
        with self._local.turn():
            rows = self.num_rows()
            if limits.max_age is None and (limits.max_rows is None or rows <= limits.max_rows):
                return 0
            keys = victims(self.group, self._store.usages, limits, self.steps_taken, rows)
            self._local.drop(keys)
            return self._total("evicting rows", len(keys))

    # Figures

    def _total(self, call: str, count: int) -> int:
        return sum(self.group.exchange_counts(call, count))

    @property
    def steps_taken(self) -> int:
        return self._local.steps_taken

    @property
    def width(self) -> int:
        """The floats in a row, with the state that the optimizer adds. Until that is known, what the options say."""
        with self._local.turn():
            own = RowLayout(self.spec.dim, self._store.layout.state).width
            if self._optimizer_state is not None:
                return max(own, RowLayout(self.spec.dim, self._optimizer_state).width)
            return own if len(self._store) else max(own, self._stated_width)

    def has_diverged(self) -> bool:
        """Say whether any step since the last load has written a value that is not finite."""
        return self._total(f"a check of {self.spec.name!r}", self._local.has_diverged()) > 0

    def num_rows(self) -> int:
        raise_faults()
        with self._local.turn():
            own = len(self._store)
        return self._total(f"num_rows() of {self.spec.name!r}", own)

    def stats(self) -> dict[str, Any]:
        """Describe this rank's rows and tiers."""
        raise_faults()
        with self._local.turn():
            return {
                "rows": len(self._store),
                "step": self.steps_taken,
                "batch_bytes": self._local.batch_bytes,
                "admission_bytes": 0 if self._admission is None else self._admission.counters.nbytes,
                "tiers": self._store.stats(),
            }

    # Snapshots

    def describe(self) -> Description:
        """Describe this rank's table as it now is, under an id that no snapshot has."""
        with self._local.turn():
            return self._local.describe()

    def snapshot(self) -> Snapshot:
        """Write out what has changed, and return the table as it now is. It has no name until it is committed."""
        with self._local.turn():
            if self._sharded is not None:
                self._sharded.make_shards_alike()
            raise_faults()
            with self.group.together("sealing a table"):
                shard = self._local.seal()
            # Each rank would make up its own id and time, so all take the first rank's.
            description = self.group.all_gather_object("naming a snapshot", self._local.describe())[0]
            files = {} if self._admission is None else {ADMISSION_FILE: self._admission.saved()}
            return Snapshot(f"The state of table {self.spec.name!r}", description, [shard], files, self.group)

    def load(self, source: RowSource, reset_state: bool = False) -> None:
        """Replace every row. The old ones stay until every rank has read and checked the source to its end."""
        local, sharded = self._local, self._sharded
        if sharded is not None:
            sharded.check_same_source(source, reset_state)
        with local.interruptible_turn(), contextlib.ExitStack() as undo:
            with self.group.together("loading a table"):
                source = with_unpacked_steps(self.spec, source, self._optimizer_state, self._stated_width)
                layout = layout_for_loading(self.spec, source, self._optimizer_state, reset_state, self._stated_width)
                counters = getattr(source, "files", {}).get(ADMISSION_FILE)
                admission = None if self._admission is None else self._admission.restored(counters, local.device)
                store = local.new_store(source if sharded is None else sharded.own_part(source), layout)
                undo.callback(store.close)
            with holding_signals():
                undo.pop_all()
                self._admission = admission
                self._forget_store()
                local.replace_store(store, source.description)

    def _forget_store(self) -> None:
        """Drop the gradients and lookups that refer to the present store."""
        self.clear_gradient()
        if self._sharded is not None:
            self._sharded.forget_store()

    def save_snapshot(self, name: str) -> None:
        check_snapshot_name(name)
        with self._local.turn():
            snapshot = self.snapshot()
            self._folder.commit(name, snapshot)
            self._local.descend_from(snapshot.description)

    def load_snapshot(self, name: str, reset_state: bool) -> None:
        with self._local.interruptible_turn():
            self.load(held_snapshot(name) or self._open(name), reset_state)

    def _open(self, name: str) -> RowSource:
        check_snapshot_name(name)
        if self._sharded is not None:
            own = self._folder.open_own_shard(name)
            if own is not None and self._sharded.has_same_owners(own):
                return own
        return self._folder.open(name)

    def list_snapshots(self) -> list[str]:
        """Return the names that this rank can see."""
        return self._folder.names()

    def delete_snapshot(self, name: str) -> None:
        check_snapshot_name(name)
        with self._local.turn():
            self._folder.delete(name)

    # Moving and closing

    def move_to(self, device: str) -> None:
        """Have the kernels of this device type serve this rank's rows."""
        with self._local.turn():
            if device == self._local.device:
                return
            if self._all_rows.has_gradients():
                raise RuntimeError(f"The table {self.spec.name!r} has gradients. Call step() or zero_grad() first.")
            # The counters are copied first and assigned last, so that running out of memory leaves all where it was.
            counters = None if self._admission is None else to_device(fetch(self._admission.counters), device, None)
            self._local.move_to(device)
            if self._admission is not None:
                self._admission.counters = counters

    def close(self) -> None:
        """Release this rank's memory, files and lock."""
        with contextlib.closing(self._folder):
            if self._local.is_usable_here():  # otherwise its files are the parent process's
                with self._local.lock, holding_signals():
                    self._forget_store()
                    self._local.close()


def step_tables(rules: Mapping[Table, RowRule]) -> None:
    """Step and evict every table on every rank or, if a disk fails or a weight overflows, none.

    Whatever may raise is done first, for all tables. After that only storing the updated rows needs the disk. The
    first table of a lone rank may still raise there, since nothing has changed yet. Any other keeps what the disk
    refuses in memory, and its next step or save raises unless it can write that.
    """
    with contextlib.ExitStack() as turns:
        for table in sorted(rules, key=id):  # one order of locks for all threads, so that no two wait for each other
            turns.enter_context(table._local.turn())
        ready = [prepared for table, rule in rules.items() if (prepared := table._prepare_step(rule)) is not None]
        is_alone = all(table.group.size == 1 for table in rules)
        if is_alone:  # tiered stores go first, so that a full disk shows at once where it can
            ready.sort(key=lambda prepared: not prepared.step.found.is_copy)
        for number, (table, step, evicted) in enumerate(ready):
            may_fail = is_alone and number == 0
            table._take_step(step, evicted, must_succeed=not may_fail)
