"""A table of which each rank holds one shard."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ...kernels.arrays import Array, fetch, library_of
from ...transport.world import WORLD
from ..protocols import Store
from ..snapshots import catalog, discovery
from ..snapshots.partition import OneShard, shard_owners
from ..snapshots.snapshot import RowSource, Snapshot
from .batch import Gradient, KeyBatch
from .local import Lookup
from .persistent import PersistentTable
from .routing import Route
from .stepping import RowRule, Step


class ShardedTable(PersistentTable):
    """All ranks make the same calls in the same order, apart from `add_gradient`, `stats` and `close`.

    A rank's gradients wait with it until the step. Their owners then add them up in order of rank.
    """

    def __init__(self, *args: Any) -> None:
        self._unsent: list[Gradient] = []
        self._unsent_batches: list[KeyBatch] = []
        self._last_read: tuple[Route, Lookup] | None = None  # and what was found for the keys that arrived
        self._last_rule: RowRule | None = None  # since the last load
        super().__init__(*args)

    def _key_rule(self, key_type: str) -> str:
        return "int64" if self.spec.key_space == "per_table" or key_type == "int64" else self.spec.key_type

    def _route(self, purpose: str, batch: KeyBatch) -> Route:
        owners_of = functools.partial(shard_owners, key_type=self._key_rule(self._key_type), shards=WORLD.size)
        return Route(f"{purpose} of {self.spec.name!r}", batch, owners_of)

    def _read(self, batch: KeyBatch, for_update: bool) -> tuple[Array, Lookup]:
        with self._turn():
            route = self._route("a lookup", batch)
            rows, found = super()._read(route.arrived(self.spec.tables_differ), for_update)
            self._last_read = (route, found) if for_update else self._last_read
            return route.answer_rows(rows), dataclasses.replace(found, batch=batch)

    def _has_rows(self, batch: KeyBatch) -> Array:
        with self._turn():
            route = self._route("a search", batch)
            return batch.for_each_id(route.answer_flags(super()._has_rows(route.arrived(with_tables=False))))

    def _prefetch(self, batch: KeyBatch) -> None:
        with self._turn():
            super()._prefetch(self._route("a prefetch", batch).arrived(with_tables=False))

    def _own_keys(self, batch: KeyBatch) -> np.ndarray:
        return np.unique(fetch(self._route("an erasure", batch).keys))

    def add_gradient(self, lookup: Lookup, values: Array, borrowed: bool) -> None:
        with self._turn():
            self._check_device(values)
            self._unsent.append(Gradient(lookup.batch, values, lookup.by_key).summed())
            self._unsent_batches.append(lookup.batch)

    def _deliver_gradients(self) -> None:
        lookups = max(WORLD.exchange_counts(f"a step of {self.spec.name!r}", len(self._unsent_batches)))
        if not lookups:
            return
        xp = library_of(self.device)
        nothing = KeyBatch.of_ids(self.spec, xp.zeros(0, np.int64), None)
        if self._admission is not None and not self._caller_admits:
            for batch in [*self._unsent_batches, *[nothing] * lookups][:lookups]:
                self._admission.count(batch)
        own = Gradient.total(self._unsent or [Gradient(nothing, xp.zeros((0, self.spec.dim), np.float32))]).summed()
        route, found = self._route_of_gradient(own.batch)
        values = route.send(own.values)
        if self.gradient_scale != 1:
            values *= self.gradient_scale
        self._lookup = None if self._gradients else found
        self._gradients.append(
            Gradient(route.arrived(self.spec.tables_differ) if found is None else found.batch, values)
        )
        self._unsent, self._unsent_batches, self._last_read = [], [], None

    def _route_of_gradient(self, batch: KeyBatch) -> tuple[Route, Lookup | None]:
        """Usually every rank's gradient is that of the last lookup, whose route and slots then serve again."""
        last = self._last_read
        is_same = last is not None and last[0].batch.keys is batch.keys
        if all(WORLD.exchange_counts(f"routing a step of {self.spec.name!r}", is_same)) and last is not None:
            return last
        return self._route("a step", batch), None

    def summed_gradient(self) -> Array | None:
        with self._turn():
            self._deliver_gradients()
            return super().summed_gradient()

    def _prepare_step(self, store: Store, rule: RowRule) -> tuple[Step, np.ndarray] | None:
        self._deliver_gradients()
        if self._gradients and store.layout.state_suits(tuple(rule.state)):
            self._last_rule = rule
        return super()._prepare_step(store, rule)

    def snapshot(self) -> Snapshot:
        with self._turn() as store:
            # A step that failed may have added the optimizer's state on some ranks only, and shards must be alike.
            with WORLD.together("adding an optimizer's state"):
                if self._last_rule is not None:
                    self._fit_state(store, self._last_rule)
            return super().snapshot()

    def clear_gradient(self) -> None:
        with self.lock:
            self._unsent, self._unsent_batches = [], []
            super().clear_gradient()

    @property
    def _has_gradients(self) -> bool:
        return bool(self._unsent or self._gradients)

    @property
    def diverged(self) -> bool:
        return any(WORLD.exchange_counts(f"a check of {self.spec.name!r}", super().diverged))

    def num_rows(self) -> int:
        return sum(WORLD.exchange_counts(f"num_rows() of {self.spec.name!r}", super().num_rows()))

    def close(self) -> None:
        self._last_read = None
        super().close()

    def _open(self, name: str) -> RowSource:
        own = catalog.open_own_shard(self._path, name)
        if own is not None and self._is_cut_as_here(own):
            return own
        with WORLD.together(f"opening snapshot {name!r}"):
            whole = discovery.open_any_format(self._path, name)
        return whole

    def load(self, source: RowSource, reset_state: bool = False) -> None:
        identity = source.description.snapshot_id if isinstance(source, Snapshot) else source.rows
        WORLD.check_same("the snapshot to load", {"its identity": identity, "reset_state": reset_state})
        super().load(source, reset_state)
        self._last_rule = self._last_read = None

    def _is_cut_as_here(self, source: RowSource) -> bool:
        return source.description.stored_key_type == self._key_rule(source.description.key_type)

    def _own_part(self, source: RowSource) -> RowSource:
        if isinstance(source, Snapshot) and self._is_cut_as_here(source):
            if source.is_part:
                return source
            if len(source.shards) == WORLD.size:
                return dataclasses.replace(source, shards=[source.shards[WORLD.rank]], is_part=True)
        elif isinstance(source, Snapshot) and source.is_part:
            raise ValueError(f"{source.label} has int32 keys, which other ranks own here. Load it as a named snapshot.")
        return OneShard(source, self._key_rule(source.description.key_type), WORLD.rank, WORLD.size)
