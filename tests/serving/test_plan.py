"""The plan encodes a request as the general way does, or leaves it to that."""

import contextlib
import datetime
import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import one_embedding as flow
from one_embedding.data.chunks import DataError
from one_embedding.data.examples import Examples
from one_embedding.serving.requests import examples_of
from one_embedding.train.model_graph import Encoded
from tests.serving.conftest import make_records

RECORDS = make_records(200, 2)
ODD = ["", " a ", "nan", "\\N", "TRUE", "-0.0", "2.50", "1e-05", "1.2E+11", "2024-03-04", "e\u0301", "a|b", "x" * 300]
VALUES = st.one_of(
    st.none(), st.booleans(), st.sampled_from(ODD), st.text(max_size=4), st.integers(-(2**65), 2**65), st.floats(),
    st.sampled_from([-(2**63), -129, -33, 255, 2**32, 2**63, 2**64 - 1, 7.0, -0.0, 2.0**53, b"a", datetime.time(1)]),
)  # fmt: skip


@pytest.fixture(scope="module")
def model(live):
    return flow.load_model(live)._current()


def check_same(model, data, planned):
    general = Encoded.of(Examples.join(list(examples_of(data, model.schema))))
    np.testing.assert_array_equal(planned.numbers, general.numbers, strict=True)
    np.testing.assert_array_equal(planned.keys, general.keys, strict=True)
    for ours, theirs in zip(planned.bags, general.bags, strict=True):
        for own, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(
                np.broadcast_to(own, (len(general.keys), own.shape[1])), expected, strict=True
            )


def by_column(records):
    return {name: [record[name] for record in records] for name in records[0]}


@pytest.mark.parametrize(
    "data",
    [
        RECORDS,
        RECORDS[0],
        by_column(RECORDS),
        by_column(RECORDS[:1]),
        {**RECORDS[3], "item": [1, 2, 3], "tags": ["t1", "t1|t2", ""]},
        {**RECORDS[3], "item": (1, 2), "tags": [["t1", None]], "seen": "1|2", "price": ["2.5", "NA"], "at": 1709577000},
    ],
)
def test_the_usual_forms_are_planned(data, model):
    check_same(model, data, model._plan.encode(data))


@settings(max_examples=400)
@given(st.data())
def test_any_values_give_the_same_inputs_or_none(model, data):
    rows = data.draw(st.integers(1, 3))
    request = by_column(RECORDS[:rows])
    for name in data.draw(st.sets(st.sampled_from(sorted(request)), min_size=1, max_size=2)):
        cells = VALUES | st.lists(VALUES, max_size=3) if name in ("tags", "seen", "taste") else VALUES
        request[name] = data.draw(cells | st.lists(cells, min_size=rows, max_size=rows))
    if (planned := model._plan.encode(request)) is not None:
        check_same(model, request, planned)
    if (row := model._plan.single_row(request)) and (planned := model._plan.encode_rows([row])):
        check_same(model, request, planned)


JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from(ODD) | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e308, 1e308),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "weight", "", "a.b"]), inner),
    max_leaves=5,
)


def test_any_json_is_scored_or_refused(model, rounds):
    @settings(max_examples=rounds(400, 20_000))
    @given(
        st.lists(st.dictionaries(st.sampled_from([*RECORDS[0], "", "User"]), JSON, max_size=2), min_size=1, max_size=2)
    )
    def check(changes):
        records = [{**RECORDS[0], **change} for change in changes]
        for request in (records, records[0]):
            with contextlib.suppress(DataError):
                assert np.isfinite(model.answer(request, is_limited=True).predictions).all()

    check()


@pytest.mark.parametrize("data", [{**RECORDS[0], "USER": "b"}, [RECORDS[0], {**RECORDS[1], "User ": "b"}]])
def test_two_spellings_of_a_column_are_refused(data, model):
    with pytest.raises(ValueError, match="user"):
        model.answer(data)


def test_a_rows_score_does_not_depend_on_the_other_rows(model):
    together = model.answer(RECORDS).predictions
    np.testing.assert_allclose([model.answer([one]).predictions[0] for one in RECORDS], together, atol=2e-7, rtol=0)


def test_scoring_makes_no_object_for_each_key(model):
    request, before = by_column(RECORDS * 10), gc.get_stats()[0]["collections"]
    for _ in range(10):
        model.answer(request)
    assert gc.get_stats()[0]["collections"] - before <= 2
