"""The commands under `mpiexec`."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from benchmarks.launching import ROOT, TOOL, finish, launch, launcher, output, start
from one_embedding import train
from one_embedding.train.options import STORES
from tests.retrieval import conftest as retrieval
from tests.support import assert_equal, assert_same_rows, saved_rows
from tests.train.test_real_work import make_log

# Batches of 300 leave one training row for the last, so that two of three ranks have none.
OPTIONS = {"model": "din", "history": "seen:item", "dense": "age", "ignore": "bought", "weight": "importance"}
OPTIONS |= {"group": "user", "batch_size": 300, "optimizer": "sgd", "lr": 0.05, "dim": 4}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    pyarrow.csv.write_csv(make_log(3001, 0), path)
    return path


def flags(log, out, **options):
    words = [word for name, value in (OPTIONS | options).items() for word in (f"--{name.replace('_', '-')}", value)]
    return [*TOOL, "train", log, "--out", out, "--json", *words]


def model_of(run):
    weights = flow.load(run / "dense")["weights"].values()
    return saved_rows(run / "tables/ids", "final"), np.concatenate([x.numpy().ravel() for x in weights])


@pytest.mark.parametrize(("ranks", "store", "epochs"), [(2, STORES[0], 2), (3, STORES[1], 1), (3, STORES[2], 2)])
def test_ranks_train_what_one_process_does(ranks, store, epochs, log, tmp_path):
    expected = train.fit(log, tmp_path / "alone", **OPTIONS, epochs=epochs, eval=log)
    found = json.loads(
        output(ranks, *flags(log, tmp_path / "run", epochs=epochs, eval=log, store=store, cache_mb=0.01))
    )
    for report in (found, expected):
        del report["seconds"], report["run"]
    assert found.pop("columns") == expected.pop("columns")
    assert found == pytest.approx(expected, rel=1e-3)
    assert found["train_rows"] == 2701
    (rows, weights), (wanted, wanted_weights) = map(model_of, (tmp_path / "run", tmp_path / "alone"))
    assert_equal(rows.keys, wanted.keys), assert_equal(rows.usage, wanted.usage)
    np.testing.assert_allclose(rows.values, wanted.values, atol=1e-5)
    np.testing.assert_allclose(weights, wanted_weights, atol=1e-5)
    assert train.evaluate(tmp_path / "run", log)["logloss"] == pytest.approx(found["logloss"])


def test_ranks_penalise_clip_count_and_refit_as_one_process_does(log, tmp_path):
    options = {"table_l2": 0.001, "clip_norm": 0.1, "rates": "user,item", "epochs": 2}
    train.fit(log, tmp_path / "alone", **OPTIONS, **options, refit=True)
    output(2, *flags(log, tmp_path / "run", **options), "--refit")
    for table in ("tables/ids", "tables/rates"):
        found, wanted = (saved_rows(tmp_path / name / table, "final") for name in ("run", "alone"))
        assert_equal(found.keys, wanted.keys)
        np.testing.assert_allclose(found.values, wanted.values, atol=1e-5)


def test_ranks_predict_each_row_once_and_in_order(log, tmp_path):
    train.fit(log, tmp_path / "run", **OPTIONS, epochs=1)
    train.predict(tmp_path / "run", [log] * 9, tmp_path / "alone.parquet", keep="user")
    out = tmp_path / "ranks.parquet"
    report = json.loads(
        output(2, *TOOL, "predict", tmp_path / "run", *[log] * 9, "--out", out, "--keep", "user", "--json")
    )
    found, expected = pq.read_table(out), pq.read_table(tmp_path / "alone.parquet")
    assert (report["rows"], found["user"]) == (9 * 3001, expected["user"])
    np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-5)


def rank_processes(out):
    def runs(process):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            return False
        return os.fsencode(out) in words and words[1] == b"-m"

    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if runs(process)]


@pytest.mark.parametrize(("number", "ranks_after"), [(signal.SIGKILL, 2), (signal.SIGTERM, 3)])
def test_a_run_resumes_after_one_rank_gets_a_signal(number, ranks_after, log, tmp_path):
    def command(name):
        return flags(log, tmp_path / name, epochs=2, batch_size=100, store="cached_ssd")

    job = start(*launcher(), "-n", 2, *command("run"), "--checkpoint-every", 4)
    while not (tmp_path / "run/checkpoint/checkpoint.json").exists() and job.poll() is None:
        time.sleep(0.01)
    os.kill(max(rank_processes(tmp_path / "run")), number)
    assert finish(job).returncode != 0
    assert 0 < json.loads(output(ranks_after, *command("run"), "--resume"))["resumed_from_step"] < 56
    output(2, *command("unbroken"))
    (rows, weights), (wanted, wanted_weights) = map(model_of, (tmp_path / "run", tmp_path / "unbroken"))
    np.testing.assert_allclose(weights, wanted_weights, atol=0 if ranks_after == 2 else 1e-4, rtol=0)
    if ranks_after == 2:
        assert_same_rows(rows, wanted)


def test_ranks_with_different_options_are_refused_once(log, tmp_path):
    job = start(
        *launcher(), "-n", 1, *flags(log, tmp_path / "run", lr=0.1), ":", "-n", 1, *flags(log, tmp_path / "run", lr=0.2)
    )
    done = finish(job)
    assert (done.returncode != 0, done.stderr.count("--lr is 0.1 on rank 0, but 0.2 on rank 1")) == (True, 1)
    assert "Traceback" not in done.stderr and not (tmp_path / "run").exists()


def test_one_rank_does_a_command_that_ranks_cannot_share(tmp_path):
    assert json.loads(output(2, *TOOL, "synth", tmp_path / "log.tsv", "--rows", 9, "--json"))["rows"] == 9


def test_a_oneflow_script_runs_on_two_ranks(tmp_path):
    done = launch(
        2, *TOOL, "run", "--cpu", ROOT / "examples/oneflow_dlrm.py", "--folder", tmp_path, "--amp", "--steps", 60
    )
    assert done.returncode == 0, done.stderr
    trained, reloaded = (float(word.strip(",")) for word in done.stdout.split()[-3::2])
    assert trained == reloaded > 0.85


def test_ranks_train_a_recommender_that_one_process_can_use(tmp_path):
    events, items, run = tmp_path / "events.csv", tmp_path / "items.csv", tmp_path / "run"
    retrieval.make_events().to_csv(events, index=False)
    retrieval.make_items().to_csv(items, index=False)
    options = {**retrieval.SMALL, "items": items, "epochs": 4, "batch_size": 59, "store": STORES[2], "eval": events}
    found = json.loads(output(3, *TOOL, "train", events, "--out", run, "--json", *retrieval.flags(options)))
    alone = train.fit(events, tmp_path / "alone", **options)
    assert found["valid_recall"] == pytest.approx(alone["valid_recall"], abs=0.07) and found["valid_recall"] > 0.45
    assert found["table_rows"] == alone["table_rows"] and len(flow.load_model(run).recommend("u1", k=500)) > 150
