import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from one_embedding import train

ROWS = 2000


def log(seed, **changed):
    random = np.random.default_rng(seed)
    columns = {
        "label": random.integers(0, 2, ROWS),
        "item": random.integers(0, 20, ROWS),
        "request": random.integers(0, 2**60, ROWS),  # always new
        "coupon": pa.array(random.integers(0, 3, ROWS), mask=random.random(ROWS) < 0.9),  # mostly missing
        "price": random.lognormal(2, 0.5, ROWS),
        "tags": random.integers(0, 9, (ROWS, 2)).tolist(),
    }
    return pa.table({name: changed.get(name, lambda same: same)(values) for name, values in columns.items()})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train.fit(log(0), folder := tmp_path_factory.mktemp("drift") / "run", model="lr", epochs=1)
    return folder


def test_data_like_trainings_has_shares_and_no_warning(run):
    results = train.evaluate(run, log(1))
    assert "warnings" not in results
    assert results["columns"]["item"] == {"missing_share": 0, "unknown_share": 0}
    assert results["columns"]["request"]["unknown_share"] == 1
    assert results["columns"]["coupon"]["missing_share"] == log(1)["coupon"].null_count / ROWS
    assert results["columns"]["price"]["out_of_range_share"] < 0.02


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"item": lambda items: items + 100}, "'item'{} is unknown in 100%"),
        ({"item": lambda items: pa.nulls(ROWS)}, "'item'{} is missing in 100%"),
        ({"tags": lambda tags: [["x"]] * ROWS}, "'tags'{} is unknown in 100%"),
        ({"tags": lambda tags: [[]] * ROWS}, "'tags'{} is missing in 100%"),
        ({"price": lambda prices: prices * np.nan}, "'price'{} is missing in 100%"),
        ({"price": lambda prices: prices * 100}, "'price'{} is outside its training range in 100%"),
    ],
)
def test_every_command_names_a_column_that_has_changed(change, warning, run, tmp_path):
    changed, quick = log(1, **change), {"model": "lr", "epochs": 1}

    def assert_warns(warnings, where=""):
        (found,) = [one for one in warnings if "over 95% unique" not in one]
        assert found.startswith(warning.format(where))

    assert_warns(train.evaluate(run, changed)["warnings"])
    assert_warns(train.predict(run, changed, tmp_path / "out.csv")["warnings"])
    assert_warns(train.fit(changed, tmp_path / "next", init_from=run, **quick)["warnings"], " of the new data")
    assert_warns(train.fit(log(0), tmp_path / "new", eval=changed, **quick)["eval_warnings"])
    for number, table in enumerate((log(0), changed)):
        pq.write_table(table, tmp_path / f"{number}.parquet")
    results = train.fit(tmp_path / "*.parquet", tmp_path / "both", valid=0.5, **quick)
    assert_warns(results["warnings"], " of the validation rows")
