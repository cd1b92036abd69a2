"""The shapes in which `Model.predict` takes rows."""

import numpy as np
import pandas as pd
import pytest

import one_embedding as flow
from one_embedding import train

USER = {"user": "u1", "seen": ["a", "b", "c"], "taste": [0.5, 1.5, -1.0], "device": {"os": "x"}}
ITEMS = {"item": ["a", "b", "c"], "tags": [["t1"], ["t1", "t2"], []], "price": [1.5, None, 2.5]}
RECORDS = [{**USER, **dict(zip(ITEMS, values, strict=True))} for values in zip(*ITEMS.values(), strict=True)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    other = {"user": "u2", "seen": ["c"], "taste": [1.5, 0.5, 2.0], "device": {"os": "y"}}
    rows = [{**record, **user, "label": n % 2} for n, record in enumerate(RECORDS * 9) for user in (USER, other)]
    train.fit(rows, run := tmp_path_factory.mktemp("inputs") / "run", model="fm", history="seen:item", epochs=1)
    return flow.load_model(run)


@pytest.mark.parametrize(
    "data",
    [
        {**USER, **ITEMS},
        {**USER, **ITEMS, "seen": "a|b|c", "taste": np.array([USER["taste"]]), "note": [object()]},
        {**USER, **ITEMS, "seen": [USER["seen"]], "tags": ["t1", "t1|t2", ""], "price": [1.5, "", "2.5"]},
        pd.DataFrame(RECORDS).set_index("item"),
        [{name: value for name, value in record.items() if value} for record in RECORDS],
    ],
)
def test_one_user_against_many_items_scores_as_the_records(data, model):
    assert model.predict(data).tolist() == model.predict(RECORDS).tolist()
    assert len(set(model.predict(data))) == 3


def test_one_record_is_one_row(model):
    assert model.predict(RECORDS[1]).tolist() == model.predict(RECORDS[1:2]).tolist()
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame(RECORDS).to_dict(), "is a dict, not a list"),
        ({**USER, **ITEMS, "price": [1.5, 2.5]}, "differ in length"),
        ({**USER, **ITEMS, "tags": ["t1", "t2"]}, "tags has 2.*put that list in another"),
        ({**USER, "items": ["a"], "tags": "t1", "price": 1}, "no column 'item'. The nearest is 'items'"),
        ({**USER, **ITEMS, "ITEM": "a"}, "two columns named"),
        ([1, 2], "must hold records"),
        ("log.csv", "must be a frame"),
    ],
)
def test_any_other_shape_is_refused(data, message, model):
    with pytest.raises(ValueError, match=message):
        model.predict(data)


def test_keys_are_for_id_columns(model):
    with pytest.raises(ValueError, match="no id column 'price'"):
        model.keys("price", [1.5])


def test_all_missing_columns_are_named_and_no_right_one_is_called_a_slip(tmp_path):
    train.fit({"label": [0, 1], "site": [1, 2], "app": [1, 2], "user": [1, 2]}, tmp_path / "run", valid=0)
    with pytest.raises(ValueError, match=r"no column 'app'\. It also lacks 'user'\.$"):
        flow.load_model(tmp_path / "run").predict({"site": [1]})
