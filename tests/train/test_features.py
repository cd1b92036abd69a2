"""Rates and bins."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train.run import Run
from tests.support import saved_rows
from tests.train.test_real_work import make_log, records


def totals(run, column, values):
    rows = saved_rows(run / "tables/rates", "final")
    found = dict(zip(rows.keys, rows.values[:, :2].tolist(), strict=True))
    return [found.get(key) for key in flow.hash_keys(column, values)]


@pytest.mark.parametrize("options", [{}, {"negative_rate": 0.5}, {"admit_after": 1}], ids=str)
def test_rates_give_no_label_away_in_any_epoch(options, tmp_path, rng):
    """The table learns nothing at this rate, so only a leak could lift the AUC of the training rows."""

    class Rates(flow.nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.unused = flow.nn.Parameter(flow.zeros(1))

        def forward(self, x):
            return x.column("item:rate") + self.unused + 0 * x.column("item").sum(1, keepdim=True)

    log = {"item": rng.integers(0, 4000, 20_000), "label": rng.integers(0, 2, 20_000)}
    options = {"network": Rates, "rates": "item", "lr": 1e-9, "epochs": 3, "patience": 3, "valid": 0.3, **options}
    train.fit(log, tmp_path / "run", batch_size=256, **options)
    assert all(abs(entry["auc"] - 0.5) < 0.025 for entry in records(tmp_path / "run", "valid"))
    for epoch in range(3):
        aucs = [entry["auc"] for entry in records(tmp_path / "run", "train") if epoch < entry["epoch"] <= epoch + 1]
        assert abs(np.mean(aucs) - 0.5) < 0.025


def test_rates_count_each_row_once_over_epochs_refits_and_days(tmp_path):
    logs = [make_log(1000, day).select(["label", "user"]) for day in range(2)]
    options = {"refit": True, "epochs": 3, "patience": 3}
    train.fit(logs[0], tmp_path / "0", admit_after=1, negative_rate=0.5, **options)
    train.fit(logs[1], tmp_path / "1", init_from=tmp_path / "0", **options)
    for day in range(2):
        seen = pa.concat_tables(logs[: day + 1]).to_pydict()
        rows, clicks = Counter(seen["user"]), Counter(np.compress(seen["label"], seen["user"]))
        assert totals(tmp_path / str(day), "user", list(rows)) == [[rows[user], clicks[user]] for user in rows]


def test_rates_are_bounded_like_the_embeddings(tmp_path):
    train.fit(make_log(3000, 0).select(["label", "user", "item"]), tmp_path / "run", max_rows=50, epochs=1)
    assert 10 < len(saved_rows(tmp_path / "run/tables/rates", "final").keys) <= 50


def test_rates_name_columns_of_ids_and_stay_with_the_run(command, shop, tmp_path):
    options = ["train", shop / "train.csv", "--dense", "age", "--ignore", "seen,bought,importance", "--epochs", 1]
    assert "Choose among: item, user, all, none" in command.error(*options, "--out", tmp_path / "a", "--rates", "age")
    command(*options, "--out", tmp_path / "a", "--rates", "item", "--dense-bins", 0)
    again = ["train", shop / "test.csv", "--init-from", tmp_path / "a", "--out", tmp_path / "b"]
    assert "--rates was item, not" in command.error(*again, "--rates", "all")
    command(*again)
    run = Run.read(tmp_path / "b")
    assert (run.settings.rates, run.schema.bin_edges) == (["item"], {})
    command(*options, "--out", tmp_path / "b", "--rates", "none", "--overwrite")
    assert not (tmp_path / "b/tables/rates").exists()


def test_bins_let_a_linear_model_follow_a_bend_and_a_gap(tmp_path, rng):
    price = np.where(rng.random(4000) < 0.1, np.nan, rng.uniform(1, 100, 4000))
    log = pa.table({"price": pa.array(price, from_pandas=True), "label": ~(np.abs(price - 40) > 15)})
    log = log.append_column("shop", pa.array(rng.integers(0, 3, 4000)))
    plain, binned = (
        train.fit(log, tmp_path / str(bins), model="lr", lr=0.05, epochs=3, dense_bins=bins)["valid_auc"]
        for bins in (0, None)
    )
    assert plain < 0.8 and binned > 0.98


def test_a_value_that_most_rows_have_takes_one_bin(tmp_path):
    log = {"gain": np.r_[np.zeros(900), np.arange(1.0, 91)], "shop": np.arange(990) % 3, "label": np.arange(990) % 2}
    train.fit(log, tmp_path / "run", dense="gain", dense_bins=10, valid=0)
    assert len(Run.read(tmp_path / "run").schema.bin_edges["gain"]) == 9


def test_an_own_network_knows_its_columns_and_gets_features_only_on_request(shop, tmp_path):
    class Own(flow.nn.Module):
        def __init__(self, shape):
            super().__init__()
            shapes.append(shape)
            self.out = flow.nn.Linear(shape.dim + 1, 1)

        def forward(self, x):
            dense, embeddings, _, _ = x
            assert (dense.shape[1], embeddings.shape[1]) == (len(x.dense_names), len(x.field_names))
            return self.out(flow.cat([x.column("item"), x.column("age")], 1))

    shapes, options = [], {"network": Own, "dense": "age", "ignore": "seen,bought,importance", "epochs": 1}
    train.fit(shop / "train.csv", tmp_path / "plain", **options)
    train.fit(shop / "train.csv", tmp_path / "more", rates="user", dense_bins=4, **options)
    assert [(shape.dense_names, shape.field_names, shape.label_names) for shape in shapes] == [
        (("age",), ("item", "user"), ("label",)),
        (("age", "user:count", "user:rate"), ("item", "user", "age:bin"), ("label",)),
    ]
