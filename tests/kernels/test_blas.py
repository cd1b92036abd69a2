"""Products give the same bits on any thread, whatever the others do."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from one_embedding.kernels import threads as pool
from one_embedding.kernels.arrays import multiply_matrices, multiply_rows
from tests.support import assert_equal


def blas_threads():
    """The fewest threads of any BLAS. One that was loaded after our first product is never limited, nor used by us."""
    return min(info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas")


def elsewhere(function, *args):
    with ThreadPoolExecutor(1) as other:
        return other.submit(function, *args).result()


@pool.serial_blas()
def limited():
    return blas_threads()


def test_blas_is_serial_on_any_thread_and_gets_its_threads_back(threads):
    threads(2)
    with threadpoolctl.threadpool_limits(2, "blas"):  # which reserves OpenBLAS's limit for this thread
        assert (limited(), elsewhere(limited), blas_threads()) == (1, 1, 2)


def test_blas_stays_serial_until_its_last_user_leaves(threads):
    threads(2)
    with pool.serial_blas():
        elsewhere(limited)
        elsewhere(threads, 3)
        assert blas_threads() == 1
    assert blas_threads() == 3


def test_a_blas_with_a_limit_for_each_thread_is_serial_in_the_workers_too(threads, monkeypatch):
    threads(2)
    own, seen, both = threading.local(), [], threading.Barrier(2, timeout=60)
    library = (lambda: getattr(own, "count", 4)), (lambda count: setattr(own, "count", count))

    def work(start, stop):
        both.wait()
        seen.append(library[0]())

    with monkeypatch.context() as patch:
        patch.setattr(pool, "_blas", lambda: [library])
        pool.run_products(work, [(0, 1), (1, 2)])
    assert (seen, own.count) == ([1, 1], 4)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((701, 300), (300, 90)),
        ((90, 300), (300, 701)),
        ((2000, 900), (900, 1)),
        ((1, 900), (900, 2000)),
        ((67, 30, 80), (67, 80, 90)),
        ((3, 301, 80), (80, 200)),
        ((1, 100, 80), (3, 1, 80, 501)),
        ((2, 1, 30, 80), (33, 80, 90)),
        ((0, 30), (30, 0)),
        ((20, 0), (0, 30)),
        ((0, 4, 3), (3, 5)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_shared_product_is_numpys(left, right, dtype, threads, rng):
    threads(3)
    a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in (left, right))
    assert_equal(multiply_matrices(a, b), a @ b)
    assert_equal(multiply_matrices(b.mT, a.mT), (a @ b).mT)


@pytest.mark.parametrize(
    ("multiply", "left", "right", "dtype"),
    [(multiply_matrices, (100, 1000), (1000, 250), np.float32), (multiply_rows, (4, 50_000), (4, 50_000), np.float64)],
)
def test_a_products_bits_do_not_depend_on_other_threads(multiply, left, right, dtype, threads, rng):
    threads(2)
    a, b = rng.standard_normal(left, dtype), rng.standard_normal(right, dtype)
    alone = multiply(a, b)
    with pool.serial_blas():
        assert_equal(elsewhere(multiply, a, b), alone)
