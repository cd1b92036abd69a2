import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from one_embedding.store.index import KeyIndex
from tests.support import EDGE_KEYS, assert_equal

KEYS = [*EDGE_KEYS, *range(2, 40)]


@given(st.lists(st.tuples(st.booleans(), st.lists(st.sampled_from(KEYS), max_size=30)), max_size=12))
def test_the_index_agrees_with_a_dict(calls):
    index, model = KeyIndex(), {}
    for number, (erases, keys) in enumerate(calls):
        array, expected = np.array(keys, np.int64), []
        for position, key in enumerate(keys):
            expected.append(model.pop(key, -1))
            if not erases:
                model[key] = number + position
        previous = index.erase(array) if erases else index.assign(array, number + np.arange(len(keys)))
        assert previous.tolist() == expected
        assert len(index) == len(model)
        assert index.find(np.array(KEYS)).tolist() == [model.get(key, -1) for key in KEYS]


def test_growth_keeps_every_key(rng):
    keys = np.concatenate([np.arange(500_000) << 32, rng.integers(-(2**63), -1, 1_000_000)])
    index = KeyIndex()
    for start in range(0, len(keys), 100_000):
        index.assign(keys[start : start + 100_000], np.arange(start, start + 100_000))
    assert_equal(index.find(keys), np.arange(len(keys)))
    index.erase(keys[::2].copy())
    assert_equal(index.find(keys), np.where(np.arange(len(keys)) % 2, np.arange(len(keys)), -1))
