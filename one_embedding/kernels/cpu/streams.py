"""The CPU's twins of a GPU's streams and transfers. They are trivial, since its kernels finish before they return."""

import contextlib
from typing import Any

import numpy as np

from ..arrays import Array

__all__ = ["STEPS_AHEAD", "Counter", "aside", "download", "download_all", "lending", "mark", "settle", "upload", "used"]

STEPS_AHEAD = 1


def used(array: Array, count: Array) -> Array:
    return array[: count[0]]


def upload(array: Array) -> Array:
    return np.ascontiguousarray(array)


def download(array: Array) -> np.ndarray:
    return array


def download_all(*arrays: Array) -> list[np.ndarray]:
    return list(arrays)


class Counter:
    def __init__(self) -> None:
        self.array = np.zeros(1, np.int64)

    def add(self, amount: int) -> None:
        self.array += amount

    def may_have_risen(self, by: int) -> None:
        """The number is always known here."""

    def exactly(self) -> int:
        return int(self.array[0])

    def at_most(self, wanted: int) -> int:
        return self.exactly()

    @property
    def at_least(self) -> int:
        return self.exactly()


def mark() -> None:
    """There is no work under way to mark."""


def aside(after: Any = None) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


def lending(*arrays: Array) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


def settle() -> None:
    """There is nothing to wait for."""
