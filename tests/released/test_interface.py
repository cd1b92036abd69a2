"""A program that was written against a release keeps working."""

import pytest

from tests.released.interface import breaks, current, recorded


def test_nothing_public_has_gone_and_all_of_it_is_on_record():
    assert list(breaks(recorded(), current())) == []
    assert recorded() == current(), "Run make api."


@pytest.mark.parametrize(
    ("now", "complaint"),
    [
        ("a b=1 c=3 * d=2 e=4", None),
        ("a=0 b=1 d=2", None),
        ("a * d=2", "lost or changed b=1"),
        ("a b=2 * d=2", "lost or changed b=1"),
        ("a b=1 * d=2 e", "now needs e"),
        ("a c=3 b=1 * d=2", "another order"),
        ("a * b=1 d=2", "another order"),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(now, complaint):
    found = " ".join(breaks({"f": ["a", "b=1", "*", "d=2"]}, {"f": now.split()}))
    assert complaint in found if complaint else not found


def test_the_comparison_misses_a_name():
    assert list(breaks({"f": []}, {"g": []})) == ["f is gone"]
