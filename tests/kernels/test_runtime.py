"""Memory and threads."""

import multiprocessing

import numpy as np
import pytest

from one_embedding.kernels import backend
from one_embedding.kernels.threads import run_ranges
from tests.support import assert_equal

kernels = backend("cpu")


def test_a_growing_array_keeps_its_rows_when_it_moves(rng):
    rows, column = rng.random((700_000, 5), np.float32), kernels.GrowingArray(700_000, 5, np.float32)
    column.array[:] = rows
    column.reserve(900_000, len(rows))
    assert not column.array[len(rows) : 900_000].any()
    column.widen(len(rows), np.float32([7]))
    assert_equal(column.array[: len(rows)], np.pad(rows, [(0, 0), (0, 1)], constant_values=7))


def test_a_buffer_is_reused_only_after_its_last_view():
    view = kernels.empty((1 << 20,), np.uint8)[5:].reshape(-1, 1)
    address = view.ctypes.data - 5
    other = kernels.empty((1 << 20,), np.uint8)
    assert not np.shares_memory(view, other)
    del view
    assert kernels.empty((1 << 20,), np.uint8).ctypes.data == address


def test_an_error_in_any_range_reaches_the_caller(threads):
    threads(3)
    for bad in range(4):
        with pytest.raises(ZeroDivisionError):
            run_ranges(lambda start, stop, bad=bad: 1 / (start - bad), [(n, n + 1) for n in range(4)])


def _cover_ranges():
    seen = []
    run_ranges(lambda start, stop: seen.append(start), [(n, n + 1) for n in range(8)])
    assert sorted(seen) == list(range(8))


def test_threads_work_in_a_forked_child(threads):
    threads(2)
    _cover_ranges()
    child = multiprocessing.get_context("fork").Process(target=_cover_ranges)
    child.start()
    child.join(30)
    assert child.exitcode == 0
