import numpy as np
import pytest
import xxhash

from one_embedding.kernels import backend
from one_embedding.kernels.arrays import fetch, library_of
from one_embedding.store.snapshots.partition import shard_owners
from tests.support import EDGE_KEYS, assert_equal


@pytest.mark.parametrize(("key_type", "mask"), [("int64", 2**64 - 1), ("int32", 2**32 - 1)])
def test_a_keys_shard_is_oneflows_and_padding_sorts_last(key_type, mask, device, rng):
    xp, keys = library_of(device), [*EDGE_KEYS, *rng.integers(-(2**63), 2**63, 300).tolist()]
    expected = [xxhash.xxh64_intdigest((key & mask).to_bytes(8, "little"), 1) % 7 for key in keys]
    owners = shard_owners(xp.asarray(np.array([*keys, 5, 5])), xp.full(1, len(keys), np.int64), key_type, 7)
    assert_equal(fetch(owners), [*expected, 7, 7])


@pytest.mark.cuda
def test_both_back_ends_share_out_and_raise_counters_alike(cuda, rng):
    keys, times = rng.integers(-50, 50, 400), rng.integers(0, 4, 400).astype(np.uint8)

    def results(device):
        xp, kernels = library_of(device), backend(device)
        owners, counters = xp.zeros(400, np.uint16), xp.zeros(1024, np.uint8)
        kernels.counter_owners(xp.asarray(keys), xp.full(1, 390, np.int64), 16, 3, owners)
        kernels.admission_add(xp.asarray(keys), xp.asarray(times), 9, counters)
        return fetch(owners).tolist(), fetch(counters).tolist()

    owners, counters = results("cuda")
    assert (owners, counters) == results("cpu")
    assert (set(owners[:390]), set(owners[390:]), max(counters)) == ({0, 1, 2}, {3}, 9)
