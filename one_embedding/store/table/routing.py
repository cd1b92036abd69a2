"""Sending a batch's distinct keys to other ranks, and matching the answers."""

from collections.abc import Callable

import numpy as np

from ...kernels import kernels_for
from ...kernels.arrays import Array, fetch, namespace
from ...transport.group import Group
from .batch import KeyBatch


class Route:
    """Keys are sorted by owner on their device. The host waits only to learn how many go to each rank."""

    def __init__(self, group: Group, call: str, batch: KeyBatch, owners_of: Callable[[Array, Array], Array]) -> None:
        """`owners_of(keys, count)` gives each key's rank as uint16. Padding gets the group's size, to sort last."""
        self._group, self.batch = group, batch
        xp = namespace(batch.keys)
        owners = owners_of(kernels_for(batch.keys).used(batch.keys, batch.count), batch.count)
        order = xp.argsort(owners, kind="stable")
        starts = fetch(xp.searchsorted(owners[order], xp.arange(group.size + 1, dtype=np.uint16)))
        self._order, self._sent = order[: starts[-1]], np.diff(starts).tolist()
        self._received = group.exchange_counts(call, self._sent)
        self.keys = self.send(batch.keys)  # those that arrive: rank after rank, so with repeats

    def send(self, of_keys: Array) -> Array:
        """Send a row for each of the batch's keys, and return one for each that arrived."""
        return self._group.all_to_all(of_keys.take(self._order, 0), self._sent, self._received)

    def arrived(self, with_tables: bool) -> KeyBatch:
        """Return the keys that arrived as a batch."""
        xp = namespace(self.keys)
        tables = self.send(self.batch.tables).astype(np.int64) if with_tables else xp.zeros(len(self.keys), np.int64)
        return KeyBatch.of_keys(self.keys, tables, with_tables)

    def _answers(self, of_arrived: Array) -> tuple[Array, Array]:
        """Return the answers, and the place among them of each of the batch's keys."""
        xp = namespace(self.keys)
        places = xp.zeros(len(self.batch.keys), np.int64)
        places[self._order] = xp.arange(len(self._order))
        return self._group.all_to_all(of_arrived, self._received, self._sent), places

    def answer_rows(self, of_arrived: Array) -> Array:
        """Send back a row for each key that arrived, and return one for each of the batch's ids."""
        (rows, places), kernels = self._answers(of_arrived), kernels_for(of_arrived)
        out = kernels.empty((len(self.batch.inverse), rows.shape[1]), rows.dtype)
        kernels.gather(rows, places, rows[:0], self.batch.inverse, out)
        return out

    def answer_flags(self, of_arrived: Array) -> Array:
        """Send back a flag for each key that arrived, and return one for each of the batch's keys."""
        (flags, places), xp = self._answers(of_arrived), namespace(of_arrived)
        return xp.concatenate([flags, xp.zeros(1, np.bool_)])[places]
