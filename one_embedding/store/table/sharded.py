"""A table of which each rank holds one shard: it sends keys and gradients to the rank that owns them.

Invariants: A key's row is only ever in its owner's `LocalTable`. `shard_owners` says which rank that is.
            A rank's gradients wait with it until the step. Their owners then add them up in order of rank.
            The caller holds the local table's turn.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...kernels.arrays import Array, fetch, library_of
from ...transport.group import Group
from ..snapshots.partition import OneShard, shard_owners
from ..snapshots.snapshot import RowSource, Snapshot
from .admission import Admission
from .batch import Gradient, KeyBatch
from .local import LocalTable
from .pending import Lookup
from .routing import Route
from .stepping import RowRule


class _RoutedLookup(NamedTuple):
    route: Route
    found: Lookup  # of the keys that arrived here


class ShardedTable:
    def __init__(self, local: LocalTable, group: Group) -> None:
        self._local, self._group, self._spec = local, group, local.spec
        self._unsent: list[Gradient] = []
        self._last_lookup: _RoutedLookup | None = None  # that a gradient may follow
        self._last_rule: RowRule | None = None  # since the last load

    def _hashed_as(self, key_type: str) -> str:
        """Return the integer type in which keys of this type are hashed to find their owner."""
        return "int64" if self._spec.key_space == "per_table" or key_type == "int64" else self._spec.key_type

    def _route(self, purpose: str, batch: KeyBatch) -> Route:
        key_type = self._hashed_as(self._local.key_type)
        owners_of = functools.partial(shard_owners, key_type=key_type, shards=self._group.size)
        return Route(self._group, f"{purpose} of {self._spec.name!r}", batch, owners_of)

    def read(self, batch: KeyBatch, for_update: bool) -> tuple[Array, Lookup]:
        route = self._route("a lookup", batch)
        rows, found = self._local.read(route.arrived(self._spec.tables_differ), for_update)
        if for_update:
            self._last_lookup = _RoutedLookup(route, found)
        return route.answer_rows(rows), dataclasses.replace(found, batch=batch)

    def has_rows(self, batch: KeyBatch) -> Array:
        route = self._route("a search", batch)
        return batch.for_each_id(route.answer_flags(self._local.has_rows(route.arrived(with_tables=False))))

    def prefetch(self, batch: KeyBatch) -> None:
        self._local.prefetch(self._route("a prefetch", batch).arrived(with_tables=False))

    def keys_to_erase(self, batch: KeyBatch) -> np.ndarray:
        """Return those of all ranks' keys that this rank owns."""
        return np.unique(fetch(self._route("an erasure", batch).keys))

    def add_gradient(self, lookup: Lookup, values: Array, borrowed: bool) -> None:
        """Sum the gradient at once, `borrowed` or not, since only one row for each key is sent."""
        self._unsent.append(Gradient(lookup.batch, values, lookup.by_key).summed())

    def has_gradients(self) -> bool:
        return bool(self._unsent) or self._local.has_gradients()

    def clear_gradient(self) -> None:
        self._unsent = []
        self._local.clear_gradient()

    def deliver_gradients(self, scale: float, admission: Admission | None) -> None:
        """Move all ranks' gradients, times `scale`, into their owners' local tables. `admission` counts their ids."""
        spec = self._spec
        most_lookups = max(self._group.exchange_counts(f"a step of {spec.name!r}", len(self._unsent)))
        if not most_lookups:
            return
        xp = library_of(self._local.device)
        no_keys = KeyBatch.of_ids(spec, xp.zeros(0, np.int64), None)
        if admission is not None:
            for number in range(most_lookups):  # counting is collective, so every rank counts equally often
                admission.count(self._unsent[number].batch if number < len(self._unsent) else no_keys)
        own = Gradient.total(self._unsent or [Gradient(no_keys, xp.zeros((0, spec.dim), np.float32))]).summed()
        route, found = self._route_of_gradient(own.batch)
        values = route.send(own.values)
        if scale != 1:
            values *= scale
        arrived = route.arrived(spec.tables_differ) if found is None else found.batch
        self._local.pending.add(Gradient(arrived, values), found)
        self._unsent, self._last_lookup = [], None

    def _route_of_gradient(self, batch: KeyBatch) -> tuple[Route, Lookup | None]:
        """Usually every rank's gradient is that of the last lookup, whose route and slots then serve again."""
        last = self._last_lookup
        is_of_last = last is not None and last.route.batch.keys is batch.keys
        is_so_on_all = all(self._group.exchange_counts(f"routing a step of {self._spec.name!r}", is_of_last))
        if is_so_on_all and last is not None:
            return last
        return self._route("a step", batch), None

    def note_rule(self, rule: RowRule) -> None:
        """Remember the rule of a step that is about to be tried, for `make_shards_alike`."""
        if self._local.store.layout.state_suits(tuple(rule.state)):
            self._last_rule = rule

    def make_shards_alike(self) -> None:
        """A step that failed may have added its optimizer's state on some ranks only. Add it on the others."""
        with self._group.together("adding an optimizer's state"):
            if self._last_rule is not None:
                self._local.make_room_for_state(self._last_rule)

    def check_same_source(self, source: RowSource, reset_state: bool) -> None:
        identity = source.description.snapshot_id if isinstance(source, Snapshot) else source.rows
        self._group.check_same("the snapshot to load", {"its identity": identity, "reset_state": reset_state})

    def has_same_owners(self, source: RowSource) -> bool:
        """Say whether the source's keys were hashed to their shards as they would be here."""
        return source.description.stored_key_type == self._hashed_as(source.description.key_type)

    def own_part(self, source: RowSource) -> RowSource:
        """Return the rows of a source that this rank owns: one of its shards if that fits, or else a filter of all."""
        group = self._group
        if isinstance(source, Snapshot) and self.has_same_owners(source):
            if source.is_part:
                return source
            if len(source.shards) == group.size:
                return dataclasses.replace(source, shards=[source.shards[group.rank]], group=group)
        elif isinstance(source, Snapshot) and source.is_part:
            raise ValueError(f"{source.label} has int32 keys, which other ranks own here. Load it as a named snapshot.")
        return OneShard(source, self._hashed_as(source.description.key_type), group.rank, group.size)

    def forget_store(self) -> None:
        """Let go of what refers to the local table's store, before that is replaced or closed."""
        self._last_lookup = self._last_rule = None
