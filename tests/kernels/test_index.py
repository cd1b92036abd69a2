import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from one_embedding.kernels.arrays import fetch, library_of
from one_embedding.store.index import KeyIndex
from tests.support import EDGE_KEYS, assert_equal

KEYS = [*EDGE_KEYS, *range(2, 40)]


def test_the_index_agrees_with_a_dict(device):
    xp = library_of(device)

    @given(st.lists(st.tuples(st.booleans(), st.lists(st.sampled_from(KEYS), max_size=30)), max_size=12))
    def check(calls):
        index, model = KeyIndex(device=device), {}
        for number, (erases, keys) in enumerate(calls):
            keys, expected = keys if device == "cpu" else list(dict.fromkeys(keys)), []
            for position, key in enumerate(keys):
                expected.append(model.pop(key, -1))
                if not erases:
                    model[key] = number + position
            array = xp.asarray(np.array(keys, np.int64))
            previous = index.erase(array) if erases else index.assign(array, number + xp.arange(len(keys)))
            assert previous.tolist() == expected
            assert len(index) == len(model)
            assert index.find(xp.asarray(np.array(KEYS))).tolist() == [model.get(key, -1) for key in KEYS]

    check()


def test_growth_keeps_every_key(device, rng):
    xp, size = library_of(device), 100_000 if device == "cpu" else 3000
    keys = xp.asarray(np.concatenate([np.arange(5 * size) << 32, rng.integers(-(2**63), -1, 10 * size)]))
    index, numbers = KeyIndex(device=device), np.arange(len(keys))
    for start in range(0, len(keys), size):
        index.assign(keys[start : start + size], xp.arange(start, start + size))
    assert_equal(fetch(index.find(keys)), numbers)
    index.erase(keys[::2].copy())
    assert_equal(fetch(index.find(keys)), np.where(numbers % 2, numbers, -1))


def test_new_keys_claim_distinct_slots(device, rng):
    xp, index = library_of(device), KeyIndex(device=device)
    keys, slot_keys = xp.asarray(rng.permutation(np.arange(-400, 400))), xp.zeros((700, 1), np.int64)
    index.reserve(700)
    for count in (xp.full(1, 300), xp.full(1, 700)):
        slots = index.claim(keys, count, index.find(keys, count), slot_keys)[:700]
    assert sorted(slots.tolist()) == list(range(700)) == list(range(len(index)))
    assert_equal(fetch(slot_keys[slots, 0]), fetch(keys[:700]))
    assert index.find(keys).tolist() == slots.tolist() + [-1] * 100


def test_a_full_index_takes_endless_turnover(device):
    xp, index = library_of(device), KeyIndex(100, device)
    index.assign(xp.arange(100), xp.arange(100))
    size = index.nbytes
    for start in range(0, 1000, 20):
        index.reserve(0, erasing=20)
        index.erase(xp.arange(start, start + 20))
        index.assign(xp.arange(start + 100, start + 120), xp.arange(20), reserved=True)
    assert (len(index), index.nbytes) == (100, size)
    assert_equal(fetch(index.find(xp.arange(1100)) >= 0), np.arange(1100) >= 1000)
