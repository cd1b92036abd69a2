"""A run folder loses neither a model, nor a checkpoint, nor a file of the user's."""

import dataclasses
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding._io import locks
from one_embedding.store.snapshots import catalog
from one_embedding.train import job, planning
from one_embedding.train.interrupts import Interrupted
from one_embedding.train.run import Run
from one_embedding.train.run_folder import RunFolder
from one_embedding.train.trainer import Trainer
from tests.released import files
from tests.support import assert_close, assert_equal

SMALL = {"model": "lr", "epochs": 1, "batch_size": 32, "valid": 0, "lr": 0.1}
ROOT, RELEASED = Path(__file__).parents[2], Path(files.__file__).with_name("v1")


@pytest.fixture
def days(tmp_path):
    for seed, name in enumerate(("monday.csv", "tuesday.csv")):
        files.write_log(tmp_path / name, seed)
    return tmp_path / "monday.csv", tmp_path / "tuesday.csv"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def scores(run):
    return flow.load_model(run).predict(files.columns(RELEASED / "tuesday.csv"))


def settings_of(run):
    return json.loads((run / "run.json").read_text())["settings"]


def before(monkeypatch, owner, name, action):
    """Have `action` run, with the same arguments, before each call of a function."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: (action(*args), function(*args, **kwargs))[1])


def interrupt(data, run, at_step, **options):
    def signal_at_the_step(trainer, *_):
        if trainer.state.step + 1 == at_step:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match="--resume"):
        before(patch, Trainer, "_step", signal_at_the_step)
        train.fit(data, run, **SMALL | options)


@pytest.mark.parametrize("commands", ["train", "export", "apply"])
def test_a_fault_at_any_file_operation_leaves_a_whole_result(commands):
    """A sample. `make soak` tries every operation."""
    every = {"train": 79, "export": 13, "apply": 5}[commands]
    line = [sys.executable, "-m", "soaks.file_operations", "--only", commands, "--every", str(every)]
    report = subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert int(report.splitlines()[-1].split()[1]) > 20


def test_a_second_trainer_is_refused_from_before_the_first_one_plans(days, run, monkeypatch):
    def rival(*_):
        monkeypatch.undo()
        assert stat.S_ISREG((run / locks.LOCK_NAME).stat().st_mode)
        with pytest.raises(FileExistsError, match="another command"):
            train.fit(days[1], run, overwrite=True, **SMALL)

    before(monkeypatch, planning, "plan", rival)
    train.fit(days[0], run, **SMALL)
    assert Run.read(run).data[0][0] == "monday.csv"


def test_an_empty_folder_is_used_and_never_renamed(days, run, monkeypatch):
    (run / "lost+found").mkdir(parents=True)
    monkeypatch.chdir(run)
    train.fit(days[0], ".", **SMALL)
    first = scores(".")
    train.fit(days[1], ".", overwrite=True, **SMALL)
    assert run.samefile(".") and (scores(".") != first).any()
    assert sorted(os.listdir()) == ["dense", "lost+found", "metrics.jsonl", "report.html", "run.json", "tables"]


def test_a_replacement_keeps_the_users_data_and_snapshots(days, run, command):
    train.fit(days[0], run, **SMALL)
    command("export", run, "--out", run / "rows.parquet")
    command("table", "import", run / "rows.parquet", "--out", run, "--snapshot", "mine")
    train.fit(shutil.copy(days[1], run), run, overwrite=True, **SMALL)
    assert [one["name"] for one in command("table", "verify", run)["snapshots"]] == ["final", "mine"]
    assert (run / "tuesday.csv").exists() and (run / "rows.parquet").exists()


def test_interrupted_runs_stay_until_one_finishes(days, run, tmp_path):
    interrupt(days[0], run, 2)
    interrupt(days[1], run, 3, overwrite=True)
    interrupt(days[1], run, 4, overwrite=True, seed=1)
    for number, (data, step, options) in enumerate([(0, 2, {}), (1, 3, {}), (1, 4, {"seed": 1})]):
        copy = shutil.copytree(run, tmp_path / f"copy-{number}")
        results = train.fit(days[data], copy, resume=True, overwrite=number > 0, **SMALL, **options)
        train.fit(days[data], tmp_path / "unbroken", overwrite=True, **SMALL, **options)
        assert results["resumed_from_step"] == step
        assert_equal(scores(copy), scores(tmp_path / "unbroken"))
    assert not [*copy.glob(".*"), *copy.glob("checkpoint")]


def test_a_replacement_that_a_release_began_resumes(run):
    shutil.copytree(RELEASED / "tuesday", run)
    outside = shutil.copytree(RELEASED / "unfinished", run.with_name(".run.next"))
    results = train.fit(RELEASED / "monday.csv", run, overwrite=True, resume=True, **files.TRAINING)
    assert (results["resumed_from_step"], outside.exists()) == (4, False)
    assert_close(scores(run), scores(RELEASED / "monday"))


def test_a_reader_never_mixes_a_run_with_its_replacement(days, run, monkeypatch):
    def replace(*_):
        monkeypatch.undo()
        train.fit(days[1], run, overwrite=True, **SMALL)

    train.fit(days[0], run, **SMALL)
    before(monkeypatch, catalog, "open_snapshot", replace)
    assert_equal(scores(run), scores(run))
    assert Run.read(run).data[0][0] == "tuesday.csv"


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_the_model_is_committed_before_the_evaluation(fault, days, run, monkeypatch):
    def fail(*_):
        raise fault

    train.fit(days[1], run, **SMALL)
    options = {**SMALL, "eval": days[1], "overwrite": True, "resume": True}
    with monkeypatch.context() as patch, pytest.raises(fault):
        before(patch, job, "measure", fail)
        train.fit(days[0], run, **options)
    assert Run.read(run).data[0][0] == "monday.csv"
    results = train.fit(days[0], run, **options)
    assert (results["resumed_from_step"], results["auc"]) == (6, train.evaluate(run, days[1])["auc"])


def test_a_signal_after_the_last_step_waits_for_the_commit(days, run, monkeypatch):
    before(monkeypatch, RunFolder, "commit", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted, match="model is saved"):
        train.fit(days[0], run, **SMALL)
    assert train.evaluate(run, days[0])["rows"] == 192


def test_resuming_a_finished_run_scores_the_files_that_it_is_given(days, run):
    old = train.fit(days[0], run, eval=days[0], **SMALL)
    results, expected = train.fit(days[0], run, eval=days[1], resume=True, **SMALL), train.evaluate(run, days[1])
    assert expected.items() <= results.items() and expected["auc"] != old["auc"]
    assert Run.read(run).results["auc"] == expected["auc"]
    assert f"{expected['auc']:.4f}" in (run / "report.html").read_text()


def flip_a_label(path):
    """Neither the size nor the modification time shows this."""
    status = path.stat()
    with path.open("r+b") as file:
        text = file.read()
        file.seek(0), file.write(text.replace(b"\n0,", b"\n1,", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("change", [flip_a_label, Path.unlink, Path.touch])
def test_a_change_of_the_data_stops_the_run(change, days, run, monkeypatch):
    before(monkeypatch, Trainer, "_step", lambda trainer, *_: trainer.state.step or change(days[0]))
    if change is Path.touch:
        assert "warnings" not in train.fit(days[0], run, **SMALL | {"epochs": 4}, ignore="tags")
        return
    with pytest.raises(ValueError, match=r"monday\.csv has changed or gone"):
        train.fit(days[0], run, **SMALL | {"epochs": 4})
    assert not run.exists()


def test_a_change_after_the_last_read_is_reported(days, run, monkeypatch):
    before(monkeypatch, Trainer, "_step", lambda trainer, *_: trainer.state.step == 5 and flip_a_label(days[0]))
    assert "monday.csv has changed" in train.fit(days[0], run, **SMALL)["warnings"][-1]


@pytest.mark.parametrize(("warmup", "goes_back_to"), [(0, 0), (100_000, 1)], ids=["at once", "later"])
def test_a_lower_rate_resumes_from_before_the_divergence(warmup, goes_back_to, days, run):
    """Under the warm-up, the first steps are sound. The weights then grow for a while, still finite."""
    options = {"model": "deepfm", "optimizer": "sgd", "batch_size": 8, "valid": 0, "warmup": warmup, "resume": True}
    rate, options["epochs"] = 10_000 if warmup else 100, 3
    with pytest.raises(FloatingPointError, match="--resume and an --lr below"):
        train.fit(days[0], run, lr=rate, checkpoint_every=1, **options)
    diverged_at = flow.load(run / "checkpoint")["standing"]["step"]
    results = train.fit(days[0], run, lr=rate / 10_000, **options)
    assert goes_back_to <= results["resumed_from_step"] < diverged_at
    assert settings_of(run)["lr"] == rate / 10_000
    assert train.evaluate(run, days[0])["logloss"] < 1.4
    with pytest.raises(ValueError, match="--lr was"):
        train.fit(days[0], run, lr=rate / 20_000, **options)


def test_a_model_whose_output_is_not_finite_replaces_nothing(days, run):
    train.fit(days[0], run, **SMALL)
    first = scores(run)
    with pytest.raises(FloatingPointError, match="output is not finite"):
        train.fit(days[0], run, overwrite=True, model="deepfm", optimizer="sgd", lr=1e25, valid=0, batch_size=192)
    assert_equal(scores(run), first)


def test_a_new_day_inherits_all_settings_but_those_given_or_sized_by_the_data(days, tmp_path, command):
    tuned = {"lr": 0.003, "dropout": 0.3, "weight_decay": 1e-4, "negative_rate": 0.5, "schedule": "cosine", "seed": 3}
    train.fit(days[0], tmp_path / "monday", model="deepfm", batch_size=64, patience=1, **tuned)
    monday = settings_of(tmp_path / "monday")
    options = ["train", days[1], "--out", tmp_path / "tuesday", "--init-from", tmp_path / "monday"]
    _, _, notes = command._run([*options, "--dropout", 0, "--valid", 0])
    assert settings_of(tmp_path / "tuesday") == monday | {"dropout": 0, "valid": 0, "epochs": 1}
    assert "--epochs was 100, not 1; --valid was 0.1, not 0.0; --dropout was 0.3, not 0.0." in notes


def test_a_released_run_that_inherited_less_still_resumes(days, run, tmp_path):
    train.fit(days[0], tmp_path / "monday", **SMALL)
    interrupt(days[1], run, 2, init_from=tmp_path / "monday", lr=0.002)
    dataclasses.replace(Run.read(run), sized_by_data=None).write()
    assert train.fit(days[1], run, init_from=tmp_path / "monday", resume=True)["resumed_from_step"] == 2
    assert settings_of(run)["lr"] == 0.002


def test_bad_links_among_the_data_are_named(command, run, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/latest.csv").symlink_to("gone.csv")
    for data in ("logs/latest.csv", "logs", "logs/*.csv"):
        assert "latest.csv is a broken link" in command.error("train", tmp_path / data, "--out", run)
    (tmp_path / "logs/again").symlink_to(".")
    assert "again links to a folder that holds it" in command.error("train", tmp_path / "logs", "--out", run)
