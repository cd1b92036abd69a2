"""What earlier releases stored opens whole, and predicts the same."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import one_embedding as flow
from benchmarks.following import training
from one_embedding import train
from one_embedding._io.progress import Progress
from one_embedding.export import deltas, importing
from one_embedding.train.learner import Learner
from one_embedding.train.models import MODELS
from one_embedding.train.run import Run
from tests.released import files
from tests.support import AVAILABLE_MAIN_STORES, STORES, assert_close, assert_equal, saved_rows


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(stored):
    return dict(np.load(stored / "expected.npz"))


def assert_resumes(table, optimizer, name, expected):
    assert_close(files.read(table), expected[f"{name}/second"], rtol=1e-6, atol=0)
    assert table.num_rows() == expected[f"{name}/rows"]
    files.take_step(table, optimizer, files.KEYS)
    assert_close(files.read(table), expected[f"{name}/next"])


@pytest.mark.parametrize("store", AVAILABLE_MAIN_STORES)
@pytest.mark.parametrize(("name", "folder"), [("adam", "adam"), ("narrow", "narrow"), ("adam", "shards")])
def test_a_snapshot_loads_and_trains_on(name, folder, store, stored, expected):
    table, optimizer = files.make_table(name, STORES[store](stored / folder))
    with table:
        if folder == name:
            table.load_snapshot("first")
            assert_close(files.read(table), expected[f"{name}/first"], rtol=1e-6, atol=0)
        table.load_snapshot("second")
        assert_resumes(table, optimizer, name, expected)


@pytest.mark.parametrize("name", files.TABLES)
def test_a_checkpoint_holds_its_values_and_its_rows(name, stored, expected, tmp_path):
    state = flow.load(stored / f"{name}-checkpoint")
    table, optimizer = files.make_table(name, STORES["device_mem"](tmp_path / "new"))
    with table:
        table.load_state_dict(state.pop("table"))
        assert_resumes(table, optimizer, name, expected)
    assert repr(state) == repr(files.plain_values())


def predictions(stored, name):
    return flow.load_model(stored / name).predict(files.columns(stored / "tuesday.csv"))


@pytest.mark.parametrize(
    ("name", "like"),
    [("monday", "monday"), ("tuesday", "tuesday"), ("serving", "monday"), ("int8", "int8"), ("applied", "tuesday")],
)
def test_a_model_predicts_the_same(name, like, stored, expected):
    assert_close(predictions(stored, name), expected[like])


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*/sasrec")), ids=lambda path: path.parent.name)
def test_a_model_recommends_the_same_and_trains_on(folder, tmp_path):
    stored = shutil.copytree(folder.parent, tmp_path / "stored")
    expected = np.load(stored / "expected.npz")
    for name, like in {"sasrec": "sasrec", "sasrec-serving": "sasrec", "two_tower": "two_tower"}.items():
        assert_close(files.recommendations(stored / name), expected[like], atol=1e-5)
    train.fit({"user": [3], "item": [77], "step": [0]}, tmp_path / "again", init_from=stored / "sasrec", epochs=1)
    assert 77 in dict(flow.load_model(tmp_path / "again").recommend(k=100))


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*/stream")), ids=lambda path: path.parent.name)
def test_a_stream_and_a_run_that_gained_a_column_predict_the_same_and_go_on(folder, tmp_path):
    stored = shutil.copytree(folder.parent, tmp_path / "stored")
    for name in ("wider", "stream", "published"):
        assert_close(predictions(stored, name), np.load(stored / "expected.npz")[name])
    command = [sys.executable, "-m", "one_embedding", *files.STREAMING.split()]
    subprocess.run(command, input=(stored / "tuesday.csv").read_bytes(), check=True, cwd=stored)
    assert Run.read(stored / "stream").results["train_rows"] == 2 * 192
    assert_close(predictions(stored, "published"), predictions(stored, "stream"))


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*/followed")), ids=lambda path: path.parent.name)
def test_a_followed_folder_goes_on_after_the_files_that_it_has_read(folder, tmp_path):
    stored = shutil.copytree(folder.parent, tmp_path / "stored")
    shutil.copy(stored / "tuesday.csv", stored / "logs")
    with training(stored / "logs", stored / "followed", *files.FOLLOWING) as trainer:
        trainer.wait_for(lambda: trainer.rows_trained() >= 2 * 192)
        results = trainer.stop()
    assert results["train_rows"] == 2 * 192 and results["resumed_from_step"] > 0
    assert len(trainer.covered()) == 2


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*/tuned")), ids=lambda path: path.parent.name)
def test_a_search_goes_on_and_its_best_options_train(folder, tmp_path, command):
    pytest.importorskip("optuna")
    stored = shutil.copytree(folder.parent, tmp_path / "stored")
    command("train", stored / "monday.csv", "--config", stored / "tuned/best.toml", "--out", stored / "best")
    assert_close(predictions(stored, "best"), predictions(stored, "tuned"))
    earlier = json.loads((folder / ".search/trials.json").read_text())["trials"]
    trials = train.tune(stored / "monday.csv", stored / "tuned", trials=3, resume=True, **files.TUNING)["trials"]
    assert len(trials) == 3
    assert [(one["settings"], one["seconds"]) for one in trials[:2]] == [
        (one["values"], round(one["seconds"], 1)) for one in earlier
    ]


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*/onnx")), ids=lambda path: path.parent.name)
def test_an_onnx_export_still_takes_its_models_inputs(folder, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    stored = shutil.copytree(folder.parent, tmp_path / "stored")
    feed = flow.load_model(stored / "monday").onnx_inputs(files.columns(stored / "tuesday.csv"))
    (scores,) = runtime.InferenceSession(stored / "onnx/model.onnx").run(["prediction"], feed)
    assert_close(scores, np.load(stored / "expected.npz")["monday"])


def test_a_run_resumes_and_another_starts_from_it(stored, expected):
    results = train.fit(stored / "monday.csv", stored / "unfinished", resume=True, **files.TRAINING)
    assert results["resumed_from_step"] == 4
    assert_close(predictions(stored, "unfinished"), expected["monday"])
    train.fit(stored / "tuesday.csv", stored / "again", init_from=stored / "monday", max_rows=90, **files.TRAINING)
    assert_close(predictions(stored, "again"), expected["tuesday"])


def assert_holds(table, run):
    rows = saved_rows(run / "tables/ids", "final")
    assert table.num_rows() == len(rows.keys) > 50
    assert_equal(table.lookup(rows.keys)[0], rows.values[:, : table.embedding_dim])


def test_deltas_apply(stored, expected):
    table = flow.open_table(stored / "lmdb")
    assert_holds(table, stored / "monday")
    for name in ("lmdb", "serving"):
        deltas.apply(stored / name, stored / f"{name}-delta")
    assert_holds(table, stored / "tuesday")
    assert_close(predictions(stored, "serving"), expected["tuesday"])


@pytest.mark.parametrize("name", ["monday.parquet", "monday.safetensors"])
def test_an_export_imports(name, stored):
    importing.import_table(stored / name, stored / "imported", None, Progress())
    assert_holds(flow.open_table(stored / "imported"), stored / "monday")


def test_each_model_reads_its_weights_as_it_did(expected):
    names = {key.split("/")[1] for key in expected if key.startswith("model/")}
    assert len(names) >= 11
    assert names <= set(MODELS)
    for name in names:
        shapes, logits = files.model_output(name)
        assert shapes == expected[f"model/{name}/shapes"]
        assert_close(logits, expected[f"model/{name}/logits"], err_msg=name)


def test_a_run_keeps_the_value_rules_of_its_release(stored):
    train.fit(stored / "tuesday.csv", stored / "again", init_from=stored / "monday", **files.TRAINING)
    expected = flow.hash_keys("user", ["1", "1.5"] if Run.read(stored / "monday").version >= 3 else ["True", "1.50"])
    for name in ("monday", "serving", "again"):
        assert_equal(flow.load_model(stored / name).keys("user", ["True", "1.50"]), expected)


def test_a_run_of_an_older_format_resumes_in_its_own_order_of_files(tmp_path, monkeypatch):
    for day in (2, 10):
        files.write_log(tmp_path / f"day{day}.csv", day)
    as_text, options = [tmp_path / "day10.csv", tmp_path / "day2.csv"], {**files.TRAINING, "checkpoint_every": 4}
    for name, data in {"whole": as_text, "run": tmp_path / "day*.csv"}.items():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Learner, "check_finite", mock.Mock(side_effect=[None, KeyboardInterrupt]))
            train.fit(as_text, tmp_path / name, rates="none", dense_bins=0, **options)
        dataclasses.replace(Run.read(tmp_path / name), version=2).write()
        assert train.fit(data, tmp_path / name, resume=True, **options)["resumed_from_step"] == 4
    rows = files.columns(as_text[0])
    assert_equal(*(flow.load_model(tmp_path / name).predict(rows) for name in ("run", "whole")))
