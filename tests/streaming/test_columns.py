"""`--add-columns` and `--drop-columns`."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train.models import MODELS
from one_embedding.train.run import FinishedRun
from one_embedding.train.trainer import Trainer
from tests.serving.conftest import make_records

LOG = pd.DataFrame(make_records(400, 0)).assign(age=np.arange(400) % 37, liked=lambda log: log.seen.str[:3])
NEW = ["city", "age", "taste", "tags", "at", "liked"]
NEW_ROLES = {"dense": "age", "multi": "tags", "time": "at", "history": "liked:item"}
SMALL = {"dim": 4, "hidden": [8, 6], "epochs": 1, "valid": 0, "batch_size": 100, "init_std": 0.3, "lr": 0.02}


def untrained(log, out, **options):
    with mock.patch.object(Trainer, "_pass_over", lambda trainer, *_: trainer._observe(trainer._plan.sample)):
        train.fit(log, out, **options)
    return flow.load_model(out)


@pytest.mark.parametrize(
    "options",
    [
        *({"model": model, "batch_norm": number % 2 == 0} for number, model in enumerate(MODELS)),
        {"model": "dlrm", "batch_norm": True, "rates": "none", "ignore": "price"},
        {"model": "deepfm", "optimizer": "adagrad", "dense_bins": 0},
    ],
    ids=str,
)
def test_an_addition_changes_no_prediction_and_dropping_it_again_gives_the_model_back(
    options, without_runtime, tmp_path
):
    train.fit(LOG.drop(columns=NEW), tmp_path / "first", history="seen:item", **SMALL | options)
    before = flow.load_model(tmp_path / "first").predict(LOG)
    added = untrained(LOG, tmp_path / "added", init_from=tmp_path / "first", add_columns=NEW, **NEW_ROLES)
    np.testing.assert_allclose(added.predict(LOG), before, atol=2e-6)
    untrained(LOG.drop(columns=NEW), tmp_path / "back", init_from=tmp_path / "added", drop_columns=NEW)
    first, back = (FinishedRun.open(tmp_path / name).dense for name in ("first", "back"))
    assert repr(first["weights"]) == repr(back["weights"])
    moments = [{number: repr(own) for number, own in state["optimizer"]["state"].items()} for state in (first, back)]
    assert moments[0] == moments[1]
    train.fit(LOG, tmp_path / "on", init_from=tmp_path / "added", drop_columns="user")
    assert not np.allclose(
        *(flow.load_model(tmp_path / "on").predict(log) for log in (LOG, LOG.assign(city="Oslo"))), atol=1e-7
    )


@pytest.mark.parametrize("column", ["city", "age"])
def test_an_added_column_is_learnt_and_served(column, rng, command, tmp_path):
    log = pd.DataFrame(
        {"item": rng.integers(9, size=6000), "city": rng.integers(20, size=6000), "age": rng.random(6000)}
    )
    log = log.assign(label=log.city % 2 if column == "city" else log.age > 0.5)[["label", "item", column]]
    assert train.fit(log, tmp_path / "first", ignore=column, epochs=1, rates="none")["valid_auc"] < 0.6
    options = {"init_from": tmp_path / "first", "add_columns": column, "epochs": 2, "resume": True}
    assert train.fit(log, tmp_path / "next", **options)["valid_auc"] > 0.99
    assert train.fit(log, tmp_path / "next", **options)["resumed_from_step"] > 0
    train.predict(tmp_path / "next", log, tmp_path / "scores.parquet")
    command("export", tmp_path / "next", "--format", "serving", "--out", tmp_path / "live")
    expected = pd.read_parquet(tmp_path / "scores.parquet").prediction
    np.testing.assert_allclose(flow.load_model(tmp_path / "live").predict(log), expected, atol=1e-5)


def test_changes_and_mistakes_are_named(command, tmp_path):
    log = LOG[["label", "user", "item", "price", "city"]].assign(seen="1|2")
    for name, columns in {"1": log.drop(columns="city"), "2": log, "3": log.drop(columns="price")}.items():
        columns.to_csv(tmp_path / f"{name}.csv", index=False)
    train.fit(tmp_path / "1.csv", tmp_path / "first", history="seen:item", **SMALL)
    later = ["--init-from", tmp_path / "first", "--out", tmp_path / "next", "--overwrite"]
    assert "--add-columns city" in " ".join(command("train", tmp_path / "2.csv", *later)["warnings"])
    for day, flags, message in [
        ("3", [], "--drop-columns price"),
        ("2", ["--add-columns", "user"], "has already"),
        ("2", ["--add-columns", "town"], "no column 'town'"),
        ("2", ["--drop-columns", "city"], "the model reads only"),
        ("2", ["--drop-columns", "item"], "only be dropped together"),
        ("2", ["--add-columns", "city", "--dense", "user"], "--dense was"),
    ]:
        assert message in command.error("train", tmp_path / f"{day}.csv", *later, *flags)
    assert "for --init-from" in command.error(
        "train", tmp_path / "2.csv", "--out", tmp_path / "x", "--add-columns", "city"
    )
