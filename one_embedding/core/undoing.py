"""Undoing a block's in-place writes to tensors that were there before it, as OneFlow's Graphs never make those."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..kernels.arrays import Array
from .graph import Storage
from .lending import before_write

if TYPE_CHECKING:
    from .._tensor import Tensor


class Originals:
    """The earlier values of the memory that a block has written to."""

    def __init__(self, lasting: Iterable[Tensor]) -> None:
        Storage.current_era += 1
        self._era, self._lasting = Storage.current_era, {id(x._storage.array) for x in lasting}
        self.values: dict[Storage, Array] = {}

    def keep(self, storage: Storage) -> None:
        if storage.era < self._era and id(storage.array) not in self._lasting and storage not in self.values:
            self.values[storage] = storage.array.copy()


class _Thread(threading.local):
    originals: Originals | None = None


_thread = _Thread()


def announce_write(target: Tensor) -> None:
    before_write(target._array)
    if _thread.originals is not None and not target._requires_grad:
        _thread.originals.keep(target._storage)


@contextlib.contextmanager
def undoing_writes(lasting: Iterable[Tensor]) -> Iterator[Originals]:
    """Writes to the `lasting` tensors stay."""
    outer, _thread.originals = _thread.originals, (originals := Originals(lasting))
    try:
        yield originals
    finally:
        _thread.originals = outer
        for storage, values in reversed(originals.values.items()):
            before_write(storage.array)
            storage.array[...] = values
            storage.version += 1
