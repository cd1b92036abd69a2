"""Sending a batch's distinct keys to other ranks, and matching the answers."""

from collections.abc import Callable

import numpy as np

from ..kernels import kernels_for
from ..kernels.arrays import Array, fetch, namespace
from ..transport.collectives import all_to_all
from ..transport.mpi import announce
from ..transport.world import WORLD_SIZE
from .batch import KeyBatch


class Route:
    """The host decides the route, since it needs the counts anyway. Rows stay on their device."""

    def __init__(self, call: str, batch: KeyBatch, owners_of: Callable[[np.ndarray], np.ndarray]) -> None:
        self._batch, self._upload = batch, kernels_for(batch.keys).upload
        keys = fetch(batch.keys[: int(fetch(batch.count)[0])])
        owners = owners_of(keys)
        self._order = np.argsort(owners.astype(np.uint16), kind="stable")
        self._sent = np.bincount(owners, minlength=WORLD_SIZE).tolist()
        self._received = announce(call, self._sent)
        self.keys = self.send(keys)  # those that arrive, on the host: rank after rank, so with repeats

    def send(self, of_keys: Array) -> Array:
        """Send a row for each of the batch's keys, and return one for each that arrived."""
        order = self._order if isinstance(of_keys, np.ndarray) else self._upload(self._order)
        return all_to_all(of_keys.take(order, 0), self._sent, self._received)

    def arrived(self, with_tables: bool) -> KeyBatch:
        """Return the keys that arrived as a batch, on the device."""
        tables = self.send(fetch(self._batch.tables[: len(self._order)])) if with_tables else np.zeros(len(self.keys))
        return KeyBatch.of_keys(self._upload(self.keys), self._upload(tables.astype(np.int64)), with_tables)

    def _answers(self, of_arrived: Array) -> tuple[Array, Array]:
        """Return the answers, and the place among them of each of the batch's keys."""
        places = np.zeros(len(self._batch.keys), np.int64)
        places[self._order] = np.arange(len(self._order))
        return all_to_all(of_arrived, self._received, self._sent), self._upload(places)

    def answer_rows(self, of_arrived: Array) -> Array:
        """Send back a row for each key that arrived, and return one for each of the batch's ids."""
        (rows, places), kernels = self._answers(of_arrived), kernels_for(of_arrived)
        out = kernels.empty((len(self._batch.inverse), rows.shape[1]), rows.dtype)
        kernels.gather(rows, places, rows[:0], self._batch.inverse, out)
        return out

    def answer_flags(self, of_arrived: Array) -> Array:
        """Send back a flag for each key that arrived, and return one for each of the batch's keys."""
        (flags, places), xp = self._answers(of_arrived), namespace(of_arrived)
        return xp.concatenate([flags, xp.zeros(1, np.bool_)])[places]
