"""Which values get rows in a run."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train.optimizers import OPTIMIZERS
from tests.commands import Command
from tests.support import assert_equal, saved_rows

ROWS = 4000
ITEMS = np.random.default_rng(0).zipf(1.2, ROWS) % 100_000


def write_log(path, seed):
    """The items are always the same. Labels are coin flips, and `seen` and `last` hold earlier clicks."""
    labels, clicked, seen = np.random.default_rng(seed).integers(0, 2, ROWS), [], []
    for item, label in zip(ITEMS, labels, strict=True):
        seen.append(clicked[-5:])
        clicked += [item] * label
    last = [past[-1] if past else 1 for past in seen]
    pq.write_table(pa.table({"label": labels, "item": ITEMS, "seen": seen, "last": last}), path)
    return path


def items_with_rows(run):
    items = np.unique(ITEMS)
    return items[flow.open_table(run).lookup(flow.hash_keys("item", items))[1]]


WAYS = {
    "history": {"history": "seen:item", "model": "din", "ignore": "last"},
    "share": {"share": "seen=item,last=item", "model": "deepfm"},
    "negative rate": {"negative_rate": 0.3, "model": "deepfm", "ignore": "seen,last"},
}


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("way", WAYS)
def test_labels_have_no_bearing_on_which_values_get_rows(way, epochs, tmp_path):
    train.fit(write_log(tmp_path / "log.parquet", 1), tmp_path / "run", epochs=epochs, valid=0, **WAYS[way])
    items, counts = np.unique(ITEMS, return_counts=True)
    assert_equal(items_with_rows(tmp_path / "run"), items[counts >= 2])
    unseen = flow.load_model(tmp_path / "run").predict({"item": [-1], "seen": [[1, 2]], "last": [2]})
    assert unseen[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_values_of_dropped_rows_get_finite_rows_under_every_optimizer(optimizer, tmp_path):
    options = {**WAYS["negative rate"], "optimizer": optimizer, "admit_after": 1, "valid": 0, "lr": 0.01}
    train.fit(write_log(tmp_path / "log.parquet", 2), tmp_path / "run", **options)
    assert_equal(items_with_rows(tmp_path / "run"), np.unique(ITEMS))
    assert np.isfinite(saved_rows(tmp_path / "run/tables/ids", "final").values).all()


@pytest.mark.parametrize("kind", ["run", "serving"])
def test_a_historys_entries_with_no_row_read_as_zeros(kind, tmp_path):
    train.fit(write_log(tmp_path / "log.parquet", 1), tmp_path / "run", epochs=1, **WAYS["history"])
    Command()("export", tmp_path / "run", "--format", "serving", "--out", tmp_path / "serving")
    scores = flow.load_model(tmp_path / kind).predict({"item": [1] * 3, "seen": [[], [-1, -2, -3], [2]]})
    assert scores[0] == pytest.approx(scores[1], abs=1e-7) != scores[2]
    assert json.loads((tmp_path / "serving/export.json").read_text())["version"] == 4


def test_a_sharing_column_whose_values_get_no_rows_is_named(tmp_path):
    pq.write_table(pa.table({"label": ITEMS % 2, "item": ITEMS % 7, "other": ITEMS % 9 + 10}), tmp_path / "log.parquet")
    results = train.fit(tmp_path / "log.parquet", tmp_path / "run", share="other=item", model="lr", epochs=1)
    assert "Most values of 'other' got no row" in results["warnings"][-1]


def test_counters_do_not_fill_up_over_daily_runs_of_several_epochs(tmp_path):
    rows, sizes = 16384, [0]
    for day in range(5):
        once_only = {f"c{column}": np.arange(rows) + day * rows for column in range(8)}
        pq.write_table(pa.table({"label": np.arange(rows) % 2, **once_only}), tmp_path / "day.parquet")
        start = {"init_from": tmp_path / str(day - 1)} if day else {"model": "lr", "batch_size": 4096, "valid": 0}
        sizes.append(train.fit(tmp_path / "day.parquet", tmp_path / str(day), epochs=2, **start)["table_rows"])
    assert np.diff(sizes).max() < 0.08 * 8 * rows  # collisions admit 4% on the first day


def test_a_history_gives_no_label_away_on_real_ratings(real_data, tmp_path):
    log, test = (real_data / "movielens" / f"{name}.csv.gz" for name in ("train", "test"))
    columns = {"history": "hist_movieIds:movieId", "multi": "genres", "ignore": "rating,timestamp"}
    train.fit(log, tmp_path / "run", model="din", epochs=1, **columns)
    train.predict(tmp_path / "run", test, tmp_path / "scores.parquet", keep="movieId,label")
    scored = pq.read_table(tmp_path / "scores.parquet")
    movies = pyarrow.csv.read_csv(log)["movieId"].to_numpy()
    unseen = scored.filter(~np.isin(scored["movieId"].cast(pa.int64()), movies))
    liked = unseen["label"].cast(pa.int64()).to_numpy().mean()
    assert unseen["prediction"].to_numpy().mean() == pytest.approx(liked, abs=0.1)
