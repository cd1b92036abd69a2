import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oe


def expected_key(feature, text):
    digest = xxhash.xxh64_digest(text.encode(), xxhash.xxh64_intdigest(feature.encode()))
    return int.from_bytes(digest, "big", signed=True)


@given(st.text(), st.lists(st.text(max_size=90), min_size=1))
def test_a_key_is_the_xxh64_of_the_text(feature, texts):
    assert oe.hash_keys(feature, texts).tolist() == [expected_key(feature, text) for text in texts]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([260, -1, 2**70], ["260", "-1", str(2**70)]),
        (np.array([260.0, -0.0, 0.5, np.nan, 1e15]), ["260", "0", "0.5", "", "1000000000000000"]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        (["7e091613", "00123456", None], ["7e091613", "00123456", ""]),
        ([1, "a", 2.0, None, True], ["1", "a", "2", "", "true"]),
        (pa.array(["x", "a", None, "a"]).dictionary_encode()[1:], ["a", "", "a"]),
        (pa.chunked_array([[1], [None, 3]]), ["1", "", "3"]),
        (np.array(["é", "b"]), ["é", "b"]),
        ([b"raw"], ["raw"]),
        ([], []),
    ],
)
def test_values_are_written_as_one_text_whatever_their_type(values, texts):
    keys = oe.hash_keys("C1", values)
    assert (keys.dtype, keys.tolist()) == (np.int64, [expected_key("C1", text) for text in texts])


def test_the_shape_is_kept():
    assert oe.hash_keys("C1", np.arange(6).reshape(2, 3))[1, 0] == expected_key("C1", "3")


def test_floats_that_have_lost_digits_are_refused():
    with pytest.raises(ValueError, match=r"past 2\*\*53"):
        oe.hash_keys("id", [1e19])
