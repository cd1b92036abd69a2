"""Deduplication, gather and gradient sums, on both back ends, against NumPy."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.kernels import backend, codes
from one_embedding.kernels.arrays import fetch
from tests.support import EDGE_KEYS, assert_equal


@pytest.fixture
def kernels(device):
    return backend(device)


def deduplicated(kernels, ids, padding=(), table_ids=(0,), per_table=False):
    keys, count, inverse = (
        kernels.empty((size,), kind) for size, kind in ((len(ids), "i8"), (1, "i8"), (len(ids), "i4"))
    )
    options = np.array(table_ids), np.array(padding, np.int64), per_table
    kernels.deduplicate(kernels.upload(ids), *options, keys, count, inverse)
    return keys, count, inverse


@pytest.mark.parametrize("size", [0, 1, 700, 50_000])
@pytest.mark.parametrize("padding", [(), (0,)])
def test_keys_come_in_order_of_first_appearance(size, padding, kernels, rng):
    ids = rng.choice(np.array([*EDGE_KEYS * 200, *rng.integers(-(2**63), 2**63 - 1, size // 3)]), size)
    keys, (found,), inverse = map(fetch, deduplicated(kernels, ids, padding))
    real = ~np.isin(ids, padding)
    assert keys[:found].tolist() == list(dict.fromkeys(ids[real].tolist()))
    assert_equal(keys[inverse[real]], ids[real])
    assert (inverse[~real] == -1).all()


@pytest.mark.parametrize("distinct", [1000, 2**40])
def test_a_long_batch_is_numbered_alike_on_any_thread_count(distinct, threads, rng):
    ids = rng.integers(0, distinct, 900_000)
    ids[::7] = 3
    found, first, numbers = np.unique(ids[ids != 3], return_index=True, return_inverse=True)
    for thread_count in (1, 3):
        threads(thread_count)
        keys, (count,), inverse = deduplicated(backend("cpu"), ids, padding=(3,))
        assert_equal(keys[:count], found[first.argsort()])
        assert_equal(inverse[ids != 3], first.argsort().argsort()[numbers])
        assert (inverse[ids == 3] == -1).all()


def test_per_table_keys_carry_their_table(kernels):
    keys, (found,), _ = map(fetch, deduplicated(kernels, np.array([5, 5, 5, 7]), table_ids=(0, 255), per_table=True))
    assert keys[:found].view(np.uint64).tolist() == [5, 255 << 56 | 5, 255 << 56 | 7]


def test_each_key_gets_its_lowest_table(kernels, rng):
    ids, table_ids = rng.integers(0, 40, 600), rng.integers(0, 256, 600)
    keys, count, inverse = deduplicated(kernels, ids)
    tables = kernels.empty((600,), np.uint8)
    kernels.lowest_tables(inverse, table_ids, count, tables)
    assert fetch(tables)[:40].tolist() == [table_ids[ids == key].min() for key in fetch(keys)[:40]]


@pytest.mark.parametrize(
    ("ids", "table_ids", "fault"),
    [([1, -1], [0, 1], [0, 0]), ([1, 2], [0, 2], [codes.BAD_TABLE, 2]), ([-1, 2**56], [0], [codes.BAD_ID, 2**56])],
)
def test_bad_ids_are_found(ids, table_ids, fault, kernels):
    found = kernels.empty((2,), np.int64)
    kernels.check_ids(kernels.upload(np.array(ids)), np.array(table_ids), 2, np.array([-1]), True, found)
    assert found.tolist() == fault


@pytest.mark.parametrize(("size", "dim"), [(50, 1), (300, 17), (100, 260), (34_000, 64)])
def test_gather_takes_rows_fresh_values_or_zeros(size, dim, kernels, rng):
    values, fresh = rng.random((30, 2 * dim), np.float32), rng.random((20, dim), np.float32)
    slots, inverse = rng.integers(-1, 30, 20), rng.integers(-1, 20, size, np.int32)
    out = kernels.empty((size, dim), np.float32)
    kernels.gather(*map(kernels.upload, (values, slots, fresh, inverse)), out)
    rows = np.where(slots[:, None] >= 0, values[slots, :dim], fresh)
    assert_equal(fetch(out), np.where(inverse[:, None] >= 0, rows[inverse], 0))


@pytest.mark.parametrize("dim", [1, 16, 37])
@pytest.mark.parametrize("deterministic", [False, True])
def test_each_keys_gradients_are_summed(dim, deterministic, kernels, rng):
    flow.use_deterministic_algorithms(deterministic)
    _, count, inverse = deduplicated(kernels, rng.zipf(1.3, 6000) % 500, padding=(2,))
    gradients, numbers = np.float32(rng.integers(-99, 99, (6000, dim))), fetch(inverse)  # whole, so exact in any order
    sums, expected = kernels.empty((count.item(), dim), np.float32), np.zeros((count.item(), dim), np.float32)
    kernels.reduce_gradients(kernels.upload(gradients), inverse, count, sums)
    np.add.at(expected, numbers[numbers >= 0], gradients[numbers >= 0])
    assert_equal(fetch(sums), expected)


def test_the_cpu_sums_in_batch_order_on_any_thread_count(threads, rng):
    threads(4)
    kernels, gradients = backend("cpu"), rng.standard_normal((30_000, 37), np.float32)
    _, count, inverse = deduplicated(kernels, rng.zipf(1.3, 30_000) % 500)
    sums, expected = np.empty((count[0], 37), np.float32), np.zeros((count[0], 37), np.float32)
    kernels.reduce_gradients(gradients, inverse, count, sums)
    np.add.at(expected, inverse, gradients)
    assert_equal(sums, expected)


@pytest.mark.deterministic
def test_positions_are_grouped_by_key_in_batch_order(kernels, rng):
    _, count, inverse = deduplicated(kernels, rng.zipf(1.3, 6000) % 500, padding=(2,))
    starts, positions = kernels.empty((6002,), np.int32), kernels.empty((6000,), np.int32)
    kernels.group_positions(inverse, count, starts, positions)
    (found,), inverse, starts, positions = map(fetch, (count, inverse, starts, positions))
    assert_equal(starts[: found + 1], np.r_[0, np.bincount(inverse[inverse >= 0]).cumsum()])
    assert_equal(positions[: starts[found]], np.argsort(inverse, kind="stable")[(inverse < 0).sum() :])


@pytest.mark.cuda
@pytest.mark.parametrize("size", [1, 1024, 6000, 270_000])  # the last has more chunks than a block has threads
def test_a_gpu_groups_positions_while_it_deduplicates(size, cuda, rng):
    flow.use_deterministic_algorithms(False)
    kernels, ids = backend("cuda"), rng.zipf(1.3, size)
    keys, count, inverse = (kernels.empty((n,), kind) for n, kind in ((size, "i8"), (1, "i8"), (size, "i4")))
    runs = kernels.deduplicate(kernels.upload(ids), np.array([0]), np.array([2]), False, keys, count, inverse, True)
    keys, (found,), inverse, starts, positions = map(fetch, (keys, count, inverse, *runs))
    assert keys[:found].tolist() == list(dict.fromkeys(ids[ids != 2].tolist()))
    assert_equal(starts[: found + 1], np.r_[0, np.bincount(inverse[inverse >= 0]).cumsum()])
    assert_equal(np.sort(positions[: starts[found]]), np.flatnonzero(ids != 2))
    assert_equal(ids[positions[: starts[found]]], np.repeat(keys[:found], np.diff(starts[: found + 1])))


def test_found_keys_are_counted(kernels, rng):
    slots, tally = rng.integers(-1, 2, 5000), kernels.upload(np.array([1, 1]))
    kernels.count_found(kernels.upload(slots), kernels.upload(np.array([4000])), tally)
    assert tally.tolist() == [4001, 1 + (slots[:4000] >= 0).sum()]
