"""Deduplication, gather and gradient sums, against NumPy."""

import numpy as np
import pytest

from one_embedding.kernels import backend
from tests.support import EDGE_KEYS, assert_equal

kernels = backend("cpu")


def deduplicated(ids, padding=(), table_ids=(0,), per_table=False):
    keys, count, inverse = np.empty_like(ids), np.empty(1, np.int64), np.empty(len(ids), np.int32)
    kernels.deduplicate(ids, np.array(table_ids), np.array(padding, np.int64), per_table, keys, count, inverse)
    return keys, count, inverse


@pytest.mark.parametrize("size", [0, 1, 700, 200_000])
@pytest.mark.parametrize("padding", [(), (0,)])
def test_keys_come_in_order_of_first_appearance(size, padding, rng):
    ids = rng.choice(np.array([*EDGE_KEYS * 200, *rng.integers(-(2**63), 2**63 - 1, size // 3)]), size)
    keys, (found,), inverse = deduplicated(ids, padding)
    real = ~np.isin(ids, padding)
    assert keys[:found].tolist() == list(dict.fromkeys(ids[real].tolist()))
    assert_equal(keys[inverse[real]], ids[real])
    assert (inverse[~real] == -1).all()


def test_per_table_keys_carry_their_table():
    keys, (found,), _ = deduplicated(np.array([5, 5, 5, 7]), table_ids=(0, 255), per_table=True)
    assert keys[:found].view(np.uint64).tolist() == [5, 255 << 56 | 5, 255 << 56 | 7]


@pytest.mark.parametrize(("size", "dim"), [(50, 1), (300, 17), (40_000, 64)])
def test_gather_takes_rows_fresh_values_or_zeros(size, dim, rng):
    values, fresh = rng.random((30, 2 * dim), np.float32), rng.random((20, dim), np.float32)
    slots, inverse = rng.integers(-1, 30, 20), rng.integers(-1, 20, size, np.int32)
    out = kernels.empty((size, dim), np.float32)
    kernels.gather(values, slots, fresh, inverse, out)
    rows = np.where(slots[:, None] >= 0, values[slots, :dim], fresh)
    assert_equal(out, np.where(inverse[:, None] >= 0, rows[inverse], 0))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("dim", [1, 16, 37])
def test_gradients_are_summed_in_batch_order(dim, count, threads, rng):
    threads(count)
    _, found, inverse = deduplicated(rng.zipf(1.3, 30_000) % 500, padding=(2,))
    gradients = rng.standard_normal((len(inverse), dim), np.float32)
    sums, expected = np.empty((found[0], dim), np.float32), np.zeros((found[0], dim), np.float32)
    kernels.reduce_gradients(gradients, inverse, found, sums)
    np.add.at(expected, inverse[inverse >= 0], gradients[inverse >= 0])
    assert_equal(sums, expected)


def test_positions_are_grouped_by_key_in_batch_order(rng):
    _, found, inverse = deduplicated(rng.zipf(1.3, 30_000) % 500, padding=(2,))
    starts, positions = np.empty(len(inverse) + 2, np.int32), np.empty(len(inverse), np.int32)
    kernels.group_positions(inverse, found, starts, positions)
    assert_equal(starts[: found[0] + 1], np.r_[0, np.bincount(inverse[inverse >= 0]).cumsum()])
    assert_equal(positions[: starts[found[0]]], np.argsort(inverse, kind="stable")[(inverse < 0).sum() :])
