"""Validation, rare values, checkpoints, daily runs and the report."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from benchmarks import quality
from one_embedding import train
from one_embedding.train.models import MODELS
from one_embedding.train.options import STORES
from one_embedding.train.trainer import Trainer

COLUMNS = ["--history", "seen:item", "--dense", "age", "--ignore", "bought,importance"]


def make_log(rows, seed):
    """Even items are clicked more, and so are all by users under 50."""
    random = np.random.default_rng(seed)
    user, item = random.integers(0, 100, rows), random.zipf(1.3, rows) % 5000
    chance = 0.05 + 0.3 * (item % 2 == 0) + 0.3 * (user < 50)
    seen = ["|".join(map(str, random.integers(0, 30, size))) for size in random.integers(0, 4, rows)]
    label = random.random(rows) < chance
    columns = {"label": label, "user": user, "item": item, "age": user // 10, "seen": seen}
    return pa.table({**columns, "bought": user % 3 == 0, "importance": np.where(label, 4.0, 1.0)})


def predictions(command, run, data):
    command("predict", run, data, "--out", run.parent / "predictions.parquet")
    return pq.read_table(run.parent / "predictions.parquet").to_pydict()


def records(run, kind):
    return [
        entry for entry in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()) if entry["kind"] == kind
    ]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_and_reloads(model, command, shop, tmp_path):
    options = [*COLUMNS, "--model", model, "--group", "user", "--lr", 0.01, "--epochs", 4]
    report = command("train", shop / "train.csv", "--eval", shop / "test.csv", "--out", tmp_path / "run", *options)
    assert min(report["auc"], report["group_auc"] + 0.08) > 0.68
    assert command("eval", tmp_path / "run", shop / "test.parquet").items() <= report.items()


@pytest.mark.cuda
def test_bags_and_histories_train_alike_on_a_gpu(cuda, command, shop, tmp_path):
    options = [shop / "train.csv", *COLUMNS, "--model", "din", "--epochs", 1, "--batch-size", 1000, "--dim", 4]
    losses = [
        command("train", *options, "--out", tmp_path / d, "--device", d)["valid_logloss"] for d in ("cpu", "cuda")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_csv_and_parquet_give_identical_predictions(command, shop, tmp_path):
    for ending in ("csv", "parquet"):
        command("train", shop / f"train.{ending}", "--out", tmp_path / ending, *COLUMNS, "--model", "deepfm")
    assert predictions(command, tmp_path / "csv", shop / "test.csv") == predictions(
        command, tmp_path / "parquet", shop / "test.parquet"
    )


def test_several_labels_need_mmoe(command, shop, tmp_path):
    options = [shop / "train.csv", "--out", tmp_path / "run", "--label", "label,bought", "--ignore", "importance,seen"]
    assert "--model mmoe" in command.error("train", *options)
    report = command("train", *options, "--model", "mmoe", "--eval", shop / "test.csv")
    assert report["labels"]["bought"]["auc"] > 0.99 > report["labels"]["label"]["auc"] > 0.65
    scored = predictions(command, tmp_path / "run", shop / "test.csv")
    assert list(scored) == ["prediction_label", "prediction_bought"]
    bought = np.array(scored["prediction_bought"]) > 0.5
    assert (bought == make_log(3000, 1)["bought"].to_numpy()).mean() > 0.99


def test_early_stopping_keeps_the_best_model(command, shop, tmp_path):
    options = [*COLUMNS, "--epochs", 50, "--lr", 0.01, "--store", "cached_host_mem"]
    report = command("train", shop / "train.csv", "--out", tmp_path / "run", *options)
    assert records(tmp_path / "run", "tier")[0]["hit_rate"] > 0.5
    best = min(records(tmp_path / "run", "valid"), key=lambda entry: entry["logloss"])
    assert report["best_step"] == best["step"] < report["steps"]
    assert report["epochs"] == pytest.approx(best["epoch"] + 2, abs=0.3)
    pq.write_table(make_log(3000, 0)[2700:], tmp_path / "last-tenth.parquet")
    assert command("eval", tmp_path / "run", tmp_path / "last-tenth.parquet")["logloss"] == best["logloss"]


@pytest.mark.parametrize("epochs", [1, 3])
def test_rare_values_share_a_row_however_many_epochs(epochs, command, shop, tmp_path):
    options = ["--ignore", "user,age,seen,bought,importance", "--valid", 0, "--admit-after", 3, "--epochs", epochs]
    counts = np.bincount(make_log(3000, 0)["item"], minlength=5000)
    report = command("train", shop / "train.csv", "--out", tmp_path / "run", *options)
    assert report["table_rows"] == (counts >= 3).sum() + 1
    assert records(tmp_path / "run", "column") == [
        {"kind": "column", "name": "item", "values": (counts > 0).sum(), "rows": (counts >= 3).sum()}
    ]
    unknown = counts[make_log(3000, 1)["item"]] < 3
    assert (
        command("predict", tmp_path / "run", shop / "test.csv", "--out", tmp_path / "p.csv")["unknown_share"]
        == unknown.mean()
    )
    assert np.ptp(np.array(predictions(command, tmp_path / "run", shop / "test.csv")["prediction"])[unknown]) < 1e-6


def test_negative_sampling_keeps_the_calibration_and_weights_move_it(command, shop, tmp_path):
    def calibration(name, *options):
        common = [
            shop / "train.csv",
            "--eval",
            shop / "test.csv",
            "--model",
            "lr",
            "--lr",
            0.02,
            "--history",
            "seen:item",
        ]
        return command("train", *common, "--out", tmp_path / name, *options)["calibration"]

    assert calibration("sampled", "--negative-rate", 0.25, "--ignore", "importance") == pytest.approx(1, abs=0.1)
    assert calibration("weighted", "--weight", "importance") == pytest.approx(1, abs=0.1)
    pq.write_table(make_log(3000, 1).drop_columns("importance"), tmp_path / "unweighted.parquet")
    assert command("eval", tmp_path / "weighted", tmp_path / "unweighted.parquet")["calibration"] > 1.5


def test_a_config_file_gives_defaults_that_flags_override(command, shop, tmp_path):
    (tmp_path / "options.toml").write_text(
        'model = "lr"\nbatch-size = 500\nepochs = 3\nignore = ["seen", "importance"]\nvalid = 0'
    )
    options = [shop / "train.csv", "--out", tmp_path / "run", "--config", tmp_path / "options.toml"]
    assert command("train", *options, "--epochs", 2, "--schedule", "cosine", "--warmup", 3)["steps"] == 12
    (tmp_path / "options.toml").write_text("epoch = 3")
    assert "'epoch', which is no option" in command.error("train", *options)


RESUMABLE = [
    *COLUMNS,
    "--model",
    "din",
    "--dropout",
    0.1,
    "--schedule",
    "linear",
    "--negative-rate",
    0.8,
    "--batch-size",
    64,
]


@pytest.mark.parametrize("epochs", [1, 6])
def test_a_run_that_dies_anywhere_resumes_with_the_same_bits(epochs, command, shop, tmp_path, monkeypatch):
    class Death(BaseException):
        pass

    def step_until_death(trainer, *args):
        if trainer.state.step == last_step:
            raise Death
        step(trainer, *args)

    monkeypatch.setattr("one_embedding.data.batches._SHUFFLE_ROWS", 1000)
    options, step = ["train", shop / "train.csv", *RESUMABLE, "--epochs", epochs, "--lr", 0.01], Trainer._step
    whole = command(*options, "--out", tmp_path / "whole")
    options += ["--out", tmp_path / "run", "--resume", "--checkpoint-every", 5, "--cache-mb", 0.02]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", step_until_death)
        for number, last_step in enumerate(range(3, whole["steps"], 9)):  # noqa: B007
            with pytest.raises(Death):
                command(*options, "--store", STORES[number % 3])
    assert "--resume" in command.error("eval", tmp_path / "run", shop / "test.csv")
    assert "--lr was 0.01, not 0.5" in command.error(*options, "--lr", 0.5)
    assert "test.csv has changed" in command.error("train", shop / "test.csv", *options[2:])
    resumed = command(*options)
    assert resumed["resumed_from_step"] == last_step // 5 * 5
    assert (resumed["steps"], resumed["train_loss"]) == (whole["steps"], whole["train_loss"])
    assert predictions(command, tmp_path / "run", shop / "test.csv") == predictions(
        command, tmp_path / "whole", shop / "test.csv"
    )
    assert command(*options)["resumed_from_step"] == whole["steps"]
    assert not (tmp_path / "run/checkpoint").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_a_run_that_resumes(number, command, shop, tmp_path):
    options = ["train", shop / "train.csv", *RESUMABLE, "--epochs", 3, "--patience", 3, "--store", "cached_ssd"]
    command(*options, "--out", tmp_path / "whole")
    options += ["--out", tmp_path / "run"]
    often = ["--checkpoint-every", "1" if number == signal.SIGKILL else "10"]
    process = subprocess.Popen(
        [sys.executable, "-m", "one_embedding", *map(str, options), *often], stderr=subprocess.PIPE, text=True
    )
    while not (tmp_path / "run/checkpoint/checkpoint.json").exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    message = process.communicate()[1]
    assert number == signal.SIGKILL or (process.returncode, "--resume" in message) == (128 + number, True)
    assert "--resume" in command.error(*options)
    assert command(*options, "--resume")["resumed_from_step"] > 0
    assert predictions(command, tmp_path / "run", shop / "test.csv") == predictions(
        command, tmp_path / "whole", shop / "test.csv"
    )


def test_a_new_day_starts_from_the_last_and_leaves_it_untouched(command, shop, tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "monday").rglob("*") if path.is_file()}

    monday = command(
        "train",
        shop / "train.csv",
        "--out",
        tmp_path / "monday",
        *COLUMNS,
        "--model",
        "fm",
        "--store",
        "cached_ssd",
        "--rates",
        "none",
    )
    before, options = (
        files(),
        ["train", shop / "test.parquet", "--init-from", tmp_path / "monday", "--store", "cached_ssd"],
    )
    tuesday = command(*options, "--out", tmp_path / "tuesday", "--lr", 1e-12, "--valid", 0)
    assert tuesday["table_rows"] > monday["table_rows"]
    assert tuesday["train_loss"] == pytest.approx(
        command("eval", tmp_path / "monday", shop / "test.csv")["logloss"], abs=0.003
    )
    steps = [flow.load(tmp_path / day / "dense")["optimizer"]["state"]["step"] for day in ("monday", "tuesday")]
    assert steps == [monday["best_step"], monday["best_step"] + tuesday["steps"]]
    assert "--dim was 16, not 8" in command.error(*options, "--out", tmp_path / "other", "--dim", 8)
    assert "is an input" in command.error(*options, "--out", tmp_path / "monday", "--overwrite")
    assert files() == before


def test_a_users_own_module_trains_through_the_same_trainer(shop, tmp_path, monkeypatch):
    class Shallow(flow.nn.Linear):
        def __init__(self, shape):
            super().__init__(shape.flat, shape.labels)

        def forward(self, features):
            return super().forward(features.flat())

    run, test = tmp_path / "run", shop / "test.csv"
    report = train.fit(shop / "train.csv", run, network=Shallow, eval=test, ignore=["importance", "seen"], lr=0.01)
    assert train.evaluate(run, test, network=Shallow)["auc"] == report["auc"] > 0.68
    assert train.predict(run, test, tmp_path / "p.csv", network=Shallow)["rows"] == 3000
    assert train.evaluate(run, test)["auc"] == pytest.approx(report["auc"], abs=1e-5)  # by its trace
    monkeypatch.setattr("one_embedding.train.scoring.has_runtime", lambda: False)
    with pytest.raises(ValueError, match="own module"):
        train.evaluate(run, test)
    with pytest.raises(TypeError, match="no option 'epoch'"):
        train.fit(test, run, epoch=1)


def test_the_report_is_whole_by_itself_and_keeps_names_as_text(command, tmp_path):
    name = "<script>alert(1)</script>"
    (tmp_path / "a<b>.csv").write_text("\n".join([f"label,{name}", *(f"{n % 2},{n % 4}" for n in range(600))]))
    report = command("train", tmp_path / "a<b>.csv", "--out", tmp_path / "run", "--model", "lr")
    page = (tmp_path / "run/report.html").read_text()
    assert "gives the label" in report["warnings"][0]
    assert not any(text in page for text in ("<script", "<b>", "http", "src="))
    assert (page.count("<svg"), page.count("&lt;script&gt;")) == (3, 3)  # the warning, --rates and the columns
    assert all(records(tmp_path / "run", kind) for kind in ("train", "valid", "calibration", "column", "tier", "time"))


@pytest.mark.parametrize(
    ("name", "unlabelled"),
    [
        ("formats/criteo_spark.parquet", None),
        ("formats/criteo_header_floats.csv", "formats/criteo_unlabelled.tsv"),
        ("formats/criteo_header_id_crlf.csv", None),
        ("formats/criteo.libsvm.gz", None),
        ("formats/criteo_train.libffm", "formats/criteo_test.libffm"),
        ("formats/open_bandit_men.csv.gz", None),
        ("avazu/train.csv.gz", "formats/avazu_unlabelled.csv"),
    ],
)
def test_real_files_of_every_format_train_and_predict(name, unlabelled, command, real_data, tmp_path):
    command("train", real_data / name, "--out", tmp_path / "run", "--epochs", 1)
    chances = predictions(command, tmp_path / "run", real_data / (unlabelled or name))["prediction"]
    assert 0 < min(chances) < max(chances) < 1


def test_deepfm_is_near_its_peer_on_real_ads(real_data):
    aucs = [quality.score(real_data / "avazu", seed, model="deepfm", ignore="id") for seed in range(3)]
    assert np.mean(aucs) > 0.6897 - 0.01


def test_a_file_of_counts_gives_the_figures_of_its_expanded_form(command, tmp_path, rng):
    counts = make_log(800, 2).set_column(6, "importance", pa.array(rng.integers(0, 5, 800)))
    expanded = counts.take(np.repeat(np.arange(800), counts["importance"])).drop_columns("importance")
    for name, table in {"counts": counts, "head": counts[:300], "expanded": expanded}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    pq.write_table(expanded[sum(counts["importance"][:300].to_pylist()) :], tmp_path / "rest.parquet")
    options = ["--history", "seen:item", "--ignore", "bought", "--weight", "importance", "--group", "user"]
    log, run = tmp_path / "counts.parquet", tmp_path / "run"
    report = command("train", log, "--eval", log, "--out", run, *options, "--model", "lr", "--epochs", 1)
    expected = command("eval", run, tmp_path / "expanded.parquet")
    columns, _ = expected.pop("columns"), expected.pop("rows")
    mixed = command("eval", run, tmp_path / "head.parquet", tmp_path / "rest.parquet")
    for found in (report, command("eval", run, log), mixed):
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert found["columns"] == {name: pytest.approx(shares) for name, shares in columns.items()}
