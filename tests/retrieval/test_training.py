"""Retrieval in the trainer: what it learns, and that stores, resumes and later runs work as for click models."""

import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train.models import RETRIEVERS
from one_embedding.train.run import FinishedRun
from one_embedding.train.trainer import Trainer
from tests.retrieval.conftest import ROLES, SMALL, items_of, make_events, make_items
from tests.retrieval.test_events import stored_history


def stored(run):
    finished = FinishedRun.open(run)
    weights = {name: value.numpy().tobytes() for name, value in finished.dense["weights"].items()}
    return weights, {name: bytes(content) for name, content in finished.attachments.items()}


def catalogue_of(run):
    return {*items_of(flow.load_model(run).recommend(k=10_000))}


@pytest.mark.parametrize("model", RETRIEVERS)
def test_a_model_beats_popularity_and_reports_it(model, shop, tmp_path):
    results = train.fit(shop / "events.csv", tmp_path, model=model, epochs=6, eval=shop / "test.csv", **SMALL)
    assert results["recall"] > 0.45 > 2 * results["popular_recall"]
    assert results["train_rows"] == len(pd.read_csv(shop / "events.csv"))
    again = train.evaluate(tmp_path, shop / "test.csv", events=shop / "events.csv")
    assert again["ndcg"] == pytest.approx(results["ndcg"], abs=1e-3)
    page = (tmp_path / "report.html").read_text()
    assert "NDCG at 10" in page and "Recall by popularity" in page and "--negative-rate" not in page


def test_validation_data_is_judged_as_eval_would_and_is_not_learnt(shop, histories, tmp_path):
    results = train.fit(shop / "events.csv", tmp_path, valid_data=shop / "test.csv", epochs=2, **SMALL)
    figures = train.evaluate(tmp_path, shop / "test.csv", events=shop / "events.csv")
    assert results["valid_ndcg"] == pytest.approx(figures["ndcg"], abs=1e-3)
    assert results["valid_popular_recall"] == pytest.approx(figures["popular_recall"])
    assert stored_history(tmp_path, "u5") == histories["u5"] == stored_history(shop / "run", "u5")


def test_events_with_nothing_in_their_order_teach_nothing(rng, tmp_path):
    events = make_events().assign(item=lambda table: rng.integers(200, size=len(table)))
    assert train.fit(events, tmp_path, epochs=4, **SMALL)["valid_recall"] < 0.09  # chance is 0.05


@pytest.mark.parametrize("model", RETRIEVERS)
def test_columns_find_items_and_users_that_have_no_events(model, command, tmp_path):
    events, items = make_events(1200), make_items()
    new_items = items.item[::10]
    shelves = events.drop_duplicates("user").merge(items)[["user", "shelf"]].rename(columns={"shelf": "likes"})
    users = pd.concat([shelves, pd.DataFrame({"user": ["newcomer"], "likes": [6]})])
    items["tags"] = "all|shelf " + items.pop("shelf").astype(str)
    items.to_csv(tmp_path / "items.csv", index=False)
    options = {"items": tmp_path / "items.csv", "users": users, "model": model, "epochs": 5, **SMALL}
    train.fit(events[~events.item.isin(new_items)], tmp_path / "run", **options)
    recommender = flow.load_model(tmp_path / "run")
    assert sum(f"i{n}" in items_of(recommender.recommend(history=[f"i{n + 1}"], k=20)) for n in range(0, 200, 10)) >= 15
    found = recommender.recommend("newcomer")
    assert found.source == "model" and sum(int(item[1:]) // 20 == 6 for item in items_of(found)) >= 8
    values = ["--values-from", tmp_path / "items.csv", "--out", tmp_path / "tags.parquet"]
    assert command("export", tmp_path / "run", "--column", "tags", *values)["rows"] == 11


@pytest.mark.deterministic
def test_no_store_and_no_resume_changes_a_bit(device, shop, tmp_path):
    events = make_events(60, 40)
    options = {**SMALL, "items": make_items(40), "epochs": 2, "batch_size": 32, "dim": 4, "device": device}
    steps = train.fit(events, tmp_path / "whole", **options)["steps"]
    for store, last_step in (("cached_host_mem", 1), ("cached_ssd", steps - 1)):  # the second is in the refit

        def step_until_death(trainer, *arguments, step=Trainer._step, last_step=last_step):
            if trainer.state.step == last_step:
                raise KeyboardInterrupt
            step(trainer, *arguments)

        own = {**options, "store": store, "cache_mb": 0.002, "checkpoint_every": 1}
        with mock.patch.object(Trainer, "_step", step_until_death), pytest.raises(KeyboardInterrupt):
            train.fit(events, tmp_path / store, **own)
        with pytest.raises(ValueError, match="--temperature was"):
            train.fit(events, tmp_path / store, resume=True, temperature=1, **own)
        with pytest.raises(ValueError, match="has changed"):
            train.fit(events, tmp_path / store, resume=True, **own | {"items": make_items(41)})
        assert train.fit(events, tmp_path / store, resume=True, **own)["resumed_from_step"] == last_step
        assert stored(tmp_path / store) == stored(tmp_path / "whole")


def test_a_later_run_adds_users_and_items_and_a_delta_carries_them(shop, histories, command, tmp_path):
    command("export", shop / "run", "--format", "serving", "--out", tmp_path / "live")
    live = flow.load_model(tmp_path / "live")
    assert live.recommend("u1") == flow.load_model(shop / "run").recommend("u1")
    rows = [("u1", "fresh"), ("new", "i3"), ("new", "fresh"), *(("u2", item) for item in [*histories["u2"], "i9"])]
    today = pd.DataFrame(rows, columns=["user", "item"]).assign(step=range(len(rows)))
    train.fit(today, tmp_path / "later", init_from=shop / "run", epochs=1)
    expected = {
        "u1": [*histories["u1"], "fresh"],
        "u2": [*histories["u2"], "i9"],
        "u3": histories["u3"],
        "new": ["i3", "fresh"],
    }
    assert {user: stored_history(tmp_path / "later", user) for user in expected} == expected
    assert catalogue_of(tmp_path / "later") == {*catalogue_of(shop / "run"), "fresh"}

    train.fit(today, tmp_path / "smaller", init_from=tmp_path / "later", epochs=1, max_rows=50)
    assert "fresh" in catalogue_of(tmp_path / "smaller") and len(catalogue_of(tmp_path / "smaller")) <= 50
    for run in ("later", "smaller"):
        command("export", tmp_path / run, "--since", tmp_path / "live", "--out", tmp_path / "delta", "--overwrite")
        command("table", "apply", tmp_path / "live", tmp_path / "delta")
        assert live.recommend("new", k=500) == flow.load_model(tmp_path / run).recommend("new", k=500)
        assert len(list((tmp_path / "live").glob("*.arrow"))) == 2


def test_later_descriptions_are_added_to_the_earlier_ones(shop, tmp_path):
    train.fit(shop / "events.csv", tmp_path / "first", items=shop / "items.csv", epochs=1, **SMALL)
    new_item = make_items().tail(1).assign(item="fresh")
    train.fit(shop / "test.csv", tmp_path / "second", init_from=tmp_path / "first", items=new_item, epochs=1)
    nearest = items_of(flow.load_model(tmp_path / "second").similar("fresh", 5))
    assert len(catalogue_of(tmp_path / "second")) == 201 and all(
        int(item[1:]) >= 180 for item in nearest
    )  # on its shelf
    with pytest.raises(ValueError, match="had no --items"):
        train.fit(shop / "test.csv", tmp_path / "third", init_from=shop / "run", items=new_item)


def test_a_run_is_replaced_whole_by_one_of_the_other_task(shop, tmp_path):
    run = shutil.copytree(shop / "run", tmp_path / "run")
    train.fit({"label": [0, 1] * 20, "item": ["a", "b"] * 20}, run, overwrite=True, epochs=1)
    assert not list(run.rglob("*.arrow"))
    train.fit(shop / "events.csv", run, overwrite=True, epochs=6, **SMALL)
    assert stored(run) == stored(shop / "run")


def test_tuning_keeps_the_best_trial(tmp_path):
    results = train.tune(make_events(100, 40), tmp_path, trials=3, epochs=1, **ROLES)
    assert results["valid_ndcg"] == max(trial["valid_ndcg"] for trial in results["trials"])
    assert len({str(trial["settings"]) for trial in results["trials"]}) == 3
    assert (
        len(flow.load_model(tmp_path).recommend("u1")) == 10
        and "NDCG at 10 of each" in (tmp_path / "report.html").read_text()
    )


def test_the_first_epochs_on_real_events_are_far_above_popularity(real_data, tmp_path):
    folder = real_data / "amazon_beauty"
    results = train.fit(folder / "train.csv.gz", tmp_path, valid_data=folder / "valid.csv.gz", epochs=2, **ROLES)
    assert results["valid_recall"] > 4 * results["valid_popular_recall"] and np.isfinite(results["train_loss"])
