"""The calls by which callers keep from waiting for a GPU. A CPU's kernels have finished when they return."""

import contextlib

import numpy as np

from ..arrays import Array

__all__ = ["STEPS_AHEAD", "Counter", "aside", "download", "download_all", "lending", "mark", "settle", "upload", "used"]

STEPS_AHEAD = 1  # batches of new keys for which a table keeps room


def used(array: Array, count: Array) -> Array:
    """Return a part of a padded array that holds all its items in use."""
    return array[: count[0]]


def upload(array: Array) -> Array:
    """Return a host array on this device, contiguous."""
    return np.ascontiguousarray(array)


def download(array: Array) -> np.ndarray:
    return array


def download_all(*arrays: Array) -> list[np.ndarray]:
    """Return several arrays on the host, for the price of one wait."""
    return list(arrays)


class Counter:
    """A number that kernels raise, in `array`."""

    def __init__(self) -> None:
        self.array = np.zeros(1, np.int64)

    def add(self, amount: int) -> None:
        self.array += amount

    def may_have_risen(self, by: int) -> None:
        """Note that a kernel was started that adds at most this much."""

    def exactly(self) -> int:
        return int(self.array[0])

    def at_most(self, wanted: int = 2**63) -> int:
        return self.exactly()

    @property
    def at_least(self) -> int:
        return self.exactly()


def mark() -> None:
    """Return something that stands for the work started so far."""


def aside(after: None = None) -> contextlib.nullcontext[None]:
    """Work beside the main computation, from a `mark` on."""
    return contextlib.nullcontext()


def lending(*arrays: Array) -> contextlib.nullcontext[None]:
    """Work `aside` on the main computation's arrays, between its earlier and its later work."""
    return contextlib.nullcontext()


def settle() -> None:
    """Wait for the work done `aside`."""
