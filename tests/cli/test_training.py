import csv
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding.train.optimizers import OPTIMIZERS
from one_embedding.train.options import STORES

SMALL = "label\tnote\n1\t=1+1\n0\t-5\n1\ta,b\n"


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small.tsv").write_text(SMALL)
    return tmp_path / "small.tsv"


def test_a_moved_run_scores_the_same_in_a_new_process(command, trained, logs, tmp_path):
    run, report = trained
    assert (report["train_rows"], report["rows"]) == (20_000, 5000)
    assert report["auc"] > 0.68
    scores = command.in_new_process("eval", shutil.copytree(run, tmp_path / "moved"), logs[1])
    names = "auc", "logloss", "calibration", "rows", "unknown_share", "columns"
    assert scores == {name: report[name] for name in names}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_learns_at_its_default_rate(optimizer, command, logs, tmp_path):
    options = ["--eval", logs[1], "--out", tmp_path / "run", "--optimizer", optimizer, "--valid", 0]
    assert command("train", logs[0], *options)["auc"] > 0.62


def test_the_planted_signal_is_in_the_ids(command, logs, tmp_path):
    others = ",".join(f"C{number}" for number in range(1, 27) if number != 3)
    options = ["--eval", logs[1], "--out", tmp_path / "run", "--ignore", others, "--valid", 0]
    assert command("train", logs[0], *options)["auc"] < 0.58


def test_a_seed_decides_the_run(command, small, tmp_path):
    losses = [command("train", small, "--out", tmp_path / f"run-{n}", "--seed", n // 2)["train_loss"] for n in range(3)]
    assert losses[0] == losses[1] != losses[2]


def test_predictions_are_in_order_and_need_no_label(command, trained, logs, tmp_path):
    run, report = trained
    command("predict", run, logs[1], "--out", tmp_path / "p.parquet", "--keep", "label")
    scored = pq.read_table(tmp_path / "p.parquet")
    auc = flow.roc_auc_score(*(flow.tensor(scored[name].to_numpy()) for name in ("label", "prediction")))
    assert auc.item() == pytest.approx(report["auc"], abs=1e-6)
    pq.write_table(pq.read_table(logs[1]).drop_columns("label"), tmp_path / "unlabelled.parquet")
    assert command("predict", run, tmp_path / "unlabelled.parquet", "--out", tmp_path / "p.csv")["rows"] == 5000
    header, *lines = (tmp_path / "p.csv").read_text().splitlines()
    assert header == "prediction"
    assert list(map(float, lines)) == pytest.approx(scored["prediction"].to_pylist())


def test_kept_text_stays_text_in_a_spreadsheet(command, small, tmp_path):
    command("train", small, "--out", tmp_path / "run")
    command("predict", tmp_path / "run", small, "--out", tmp_path / "p.csv", "--keep", "note")
    assert [row["note"] for row in csv.DictReader((tmp_path / "p.csv").read_text().splitlines())] == [
        "'=1+1",
        "-5",
        "a,b",
    ]


def test_one_class_gives_a_null_auc(command, small, tmp_path):
    (tmp_path / "ones.tsv").write_text("label\tnote\n1\tx\n")
    assert command("train", small, "--eval", tmp_path / "ones.tsv", "--out", tmp_path / "run")["auc"] is None


def test_a_run_is_replaced_only_when_asked_and_only_by_a_finished_one(command, small, tmp_path):
    run = tmp_path / "run"
    command("train", small, "--out", run)
    first = command("eval", run, small)
    assert "--overwrite" in command.error("train", small, "--out", run, "--seed", 1)
    assert "is not a run" in command.error("train", small, "--out", tmp_path, "--overwrite")
    (tmp_path / "bad.tsv").write_text(SMALL + "7\tx\n")
    assert "bad.tsv, line 5" in command.error("train", tmp_path / "bad.tsv", "--out", run, "--overwrite")
    assert command("eval", run, small) == first
    command("train", small, "--out", run, "--seed", 1, "--overwrite")
    assert command("eval", run, small) != first


@pytest.mark.parametrize("options", [["--lr", 1e30, "--epochs", 5], ["--lr", 1e300]], ids=["loss", "last step"])
def test_a_diverged_model_is_not_saved(options, command, small, tmp_path):
    assert "not finite" in command.error("train", small, "--out", tmp_path / "run", "--optimizer", "sgd", *options)
    assert list(tmp_path.iterdir()) == [small]


def test_a_bad_evaluation_row_does_not_cost_the_model(command, small, tmp_path):
    (tmp_path / "bad.tsv").write_text(SMALL + "7\tx\n")
    assert "model was saved" in command.error("train", small, "--eval", tmp_path / "bad.tsv", "--out", tmp_path / "run")
    assert command("eval", tmp_path / "run", small)["rows"] == 3


def test_mistakes_are_named(command, trained, logs, small, tmp_path):
    run, out = trained[0], tmp_path / "out"
    assert "does not exist" in command.error("train", tmp_path / "absent.tsv", "--out", out)
    assert "--model must be one of" in command.error("train", small, "--out", out, "--model", "gpt")
    assert "--dim" in command.error("train", small, "--out", out, "--dim", 0)
    assert "is not a run" in command.error("eval", tmp_path, small)
    assert "has no column 'I1'" in command.error("eval", run, small)
    assert "End its name in" in command.error("predict", run, logs[1], "--out", out)
    assert "one of the inputs" in command.error("predict", run, logs[1], "--out", logs[1])
    assert list(tmp_path.iterdir()) == [small]


def test_the_demo_reloads_what_it_trained(command):
    report = command("demo", "--rows", 10_000)
    assert report["auc"] == report["reloaded_auc"] > 0.6
    assert report["exported_rows"] == report["table_rows"]
    shown = report["recommendations"]
    assert len({*shown["recommended"]} - {*shown["history"]}) == 5 and shown["recall"] > shown["popular_recall"]


@pytest.mark.parametrize("options", [["cached_host_mem"], ["cached_ssd"], ["cached_ssd", "--engine", "rocksdb"]])
def test_the_store_does_not_change_the_model(options, command, trained, logs, tmp_path):
    run = tmp_path / "run"
    command("train", logs[0], "--out", run, "--valid", 0, "--cache-mb", 0.5, "--store", *options)
    assert command("table", "diff", trained[0], run)["identical"]
    assert command("eval", run, logs[1], "--cache-mb", 0.01)["logloss"] == trained[1]["logloss"]


def test_doctor_runs_a_kernel(command):
    assert command("doctor")["kernels"]["work"] is True
    assert "numba" in command.text("doctor")


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"numba", "numpy.random", "pyarrow", "scipy", "torch"}
    script = f"import sys, one_embedding.cli; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def test_real_criteo_data_reaches_the_expected_auc(command, real_data, tmp_path):
    train, test = (real_data / "criteo_kaggle" / f"{name}.tsv.gz" for name in ("train", "test"))
    report = command("train", train, "--eval", test, "--out", tmp_path / "run")
    assert report["auc"] >= 0.72
    assert command.in_new_process("eval", tmp_path / "run", test)["auc"] == report["auc"]
    unlabelled = real_data / "formats/criteo_unlabelled.tsv"
    assert command("predict", tmp_path / "run", unlabelled, "--out", tmp_path / "p.csv")["rows"] == 1000


@pytest.mark.skipif(flow.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_commands_name_the_install_command(command, small, tmp_path):
    assert "pip install" in command("doctor")["devices"]["cuda"]["problem"]
    assert "pip install" in command.error("train", small, "--out", tmp_path / "run", "--device", "cuda")


@pytest.mark.cuda
@pytest.mark.deterministic
def test_the_demo_runs_on_a_gpu_on_each_store(cuda, command):
    assert command("doctor")["devices"]["cuda"]["works"]
    options = ["demo", "--rows", 600, "--cache-mb", 0.5]
    reports = [command(*options, "--device", "cuda", "--store", store) for store in STORES]
    on_cpu = command(*options)
    for report in reports:
        assert report["logloss"] == reports[0]["logloss"] == pytest.approx(on_cpu["logloss"], rel=1e-3)
        assert report["exported_rows"] == on_cpu["table_rows"]


@pytest.mark.cuda
def test_doctor_fails_on_a_gpu_that_runs_no_kernel(cuda, command, monkeypatch):
    def fail(*args):
        raise RuntimeError("libnvrtc.so is missing")

    monkeypatch.setattr(flow.nn.functional, "binary_cross_entropy_with_logits", fail)
    status, report, _ = command._run(["doctor"])
    assert "CUDA does not work: libnvrtc.so is missing" in status and "numba" in report
