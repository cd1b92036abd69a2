"""Device memory, and the ways between it and the host."""

import contextlib
import functools
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import capture
from ..arrays import Array, cupy, pinned_empty
from .streams import mark

__all__ = ["STEPS_AHEAD", "Counter", "GrowingArray", "download", "empty", "upload", "used"]

STEPS_AHEAD = 4  # a table keeps room for this many batches of new keys, so that the host need not know how many came
_GROWTH = 1.5
_BELIEVE_HINT_FROM = 1 / 8


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return cupy().empty(shape, dtype)


def used(array: Array, count: Array) -> Array:
    return array


def upload(array: Array) -> Array:
    return cupy().asarray(array, order="C")


@functools.lru_cache(maxsize=256)
def _constant(data: bytes, dtype: np.dtype, shape: tuple[int, ...], stream: int) -> Array:
    return upload(np.frombuffer(data, dtype).reshape(shape))


def constant(array: Array) -> Array:
    """Return a small host array on the device, for reading. Equal ones are sent once."""
    if not isinstance(array, np.ndarray):
        return array
    if (recording := capture.state.recording) is not None:
        return recording.kept((array.tobytes(), array.dtype, array.shape), lambda: upload(array))
    return _constant(array.tobytes(), array.dtype, array.shape, cupy().cuda.get_current_stream().ptr)


def download(array: Array) -> np.ndarray:
    """The result is in pinned memory, which the device writes at full speed."""
    return array.get(out=pinned_empty(array.shape, array.dtype))


class GrowingArray:
    """A zeroed `(rows, width)` array. It holds two copies while it moves, and stays as it was if that fails."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike) -> None:
        self.row_bytes = width * np.dtype(dtype).itemsize
        try:
            self.array = cupy().zeros((rows, width), dtype)
        except MemoryError as error:
            raise MemoryError(
                f"The GPU has no room for {rows * self.row_bytes / 2**20:,.0f} MiB more of a table. Keep its rows "
                "elsewhere, with make_cached_host_mem_store_options or make_cached_ssd_store_options, behind a "
                "cache_budget_mb that fits."
            ) from error

    def reserve(self, rows: int, used: int, hint: int = 0, most: int = 2**63) -> None:
        if rows <= len(self.array):
            return
        # A table that is well on its way to its hint goes there at once, while two copies still fit.
        sizes = [int(rows * _GROWTH)]
        if rows <= hint <= rows / _BELIEVE_HINT_FROM:
            sizes.insert(0, hint)
        for size in sizes:
            with contextlib.suppress(MemoryError):
                return self._move(max(rows, min(size, most)), used, self.array[:0, 0])
        self._move(rows, used, self.array[:0, 0])

    def widen(self, used: int, tail: Array) -> None:
        try:
            self._move(len(self.array), used, upload(tail))  # growing back to this size would take two wide copies
        except MemoryError:
            self._move(used, used, upload(tail))

    def release_before(self, row: int) -> None:
        """Device memory is freed only as a whole."""

    def _move(self, rows: int, used: int, tail: Array) -> None:
        width = self.array.shape[1]
        target = GrowingArray(rows, width + len(tail), self.array.dtype)
        target.array[:used, :width] = self.array[:used]
        target.array[:used, width:] = tail
        vars(self).update(vars(target))


class Counter:
    """A number that kernels raise. The host follows it through copies that it does not wait for.

    No copy is made while the number is sure to be well below the `wanted` of the last `at_most`.
    """

    def __init__(self) -> None:
        self.array = cupy().zeros(1, np.int64)
        self.at_least = 0
        self._reports: deque[tuple[Any, np.ndarray, int]] = deque()
        self._unreported = 0  # the most that it has risen since the last report was queued
        self._wanted = 0

    def add(self, amount: int) -> None:
        self.at_least = self.exactly() + amount
        self.array += amount

    def may_have_risen(self, by: int) -> None:
        self._unreported += by
        if self._unreported and self._bound() + STEPS_AHEAD * by > self._wanted:
            self._report()

    def at_most(self, wanted: int) -> int:
        self._wanted = wanted
        return self._follow(wanted)

    def exactly(self) -> int:
        return self._follow(-1)

    def _bound(self) -> int:
        return self.at_least + sum(rise for _, _, rise in self._reports) + self._unreported

    def _report(self) -> None:
        report = self.array.get(out=pinned_empty((1,), np.int64), blocking=False)
        self._reports.append((mark(), report, self._unreported))
        self._unreported = 0

    def _follow(self, wanted: int) -> int:
        while True:
            bound = self._bound()
            if bound > wanted and self._unreported and not self._reports:
                self._report()
            if not self._reports or (bound <= wanted and not self._reports[0][0].done):
                return bound
            event, report, _ = self._reports.popleft()
            if not event.done:
                event.synchronize()
            self.at_least = int(report[0])

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self._unreported = 0
            self.exactly()  # or a copy could land in pinned memory that has been given to another array
