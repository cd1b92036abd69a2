"""Gradients that a GPU's table reads in place at its step, though their owner may overwrite them before that.

The table takes a copy only if a write is about to happen. So this works just for memory whose every write is announced
by `before_write`. That is never true on the host, where any NumPy array may share it.
"""

import weakref
from collections.abc import Callable

from ..kernels import capture
from ..kernels.arrays import Array, device_type, namespace
from .graph import Storage

_unwatched: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()  # storages' arrays, by id
_loans: dict[int, tuple[weakref.ref[Array], weakref.WeakMethod[Callable[[], None]]]] = {}


def expect_unannounced_writes(storage: Storage) -> None:
    """Note that another library, an optimizer or a backward pass may write to this memory from now on."""
    if device_type(storage.array) != "cpu" and id(storage.array) not in _unwatched:
        before_write(storage.array)
        _unwatched[id(storage.array)] = storage.array


def can_lend(storage: Storage) -> bool:
    if device_type(storage.array) == "cpu" or id(storage.array) in _unwatched:
        return False
    return type(getattr(storage.array.data, "mem", None)).__name__ != "DLPackMemory"  # another library's


def lend(array: Array, give_back: Callable[[], None]) -> None:
    """Call the method `give_back` before any write to `array`, for as long as the borrower keeps that very object."""
    key = id(array)
    _loans[key] = weakref.ref(array, lambda _: _loans.pop(key, None)), weakref.WeakMethod(give_back)


def before_write(target: Array) -> None:
    if not _loans or device_type(target) == "cpu":
        return
    for loan, borrower in _loans.copy().values():
        give_back, array = borrower(), loan()
        if give_back is not None and array is not None and namespace(array).may_share_memory(array, target):
            capture.refuse("overwrites a gradient that waits for a step")
            give_back()
