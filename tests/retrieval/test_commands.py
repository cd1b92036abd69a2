"""`recommend`, `similar`, `eval` and `export`, and the same in Python."""

import math
import shutil

import numpy as np
import pandas as pd
import pytest

import one_embedding as flow
from one_embedding import train
from tests.retrieval.conftest import SMALL, items_of, make_events
from tests.support import flip_bit


def figures_by_hand(lists, wanted, k):
    recalls, gains = [], []
    for user, items in wanted.items():
        ranks = [rank for rank, item in enumerate(lists[user], 1) if item in items]
        recalls.append(len(ranks) / len(items))
        best = sum(1 / math.log2(rank + 1) for rank in range(1, min(len(items), k) + 1))
        gains.append(sum(1 / math.log2(rank + 1) for rank in ranks) / best)
    return np.mean(recalls), np.mean(gains), len({item for user in wanted.index for item in lists[user]})


@pytest.mark.parametrize("more", [["-k", 10], ["-k", 2, "--include-seen"]])
def test_evals_figures_are_those_of_recommends_file(more, shop, command, histories, tmp_path):
    extra = make_events(400, 230, seed=5)  # several for each user, with repeats and with unknown items
    stranger = pd.DataFrame({"user": ["nobody"], "item": ["i1"]})
    test = pd.concat([pd.read_csv(shop / "test.csv"), extra, stranger])[["user", "item"]]
    test.to_csv(tmp_path / "test.csv", index=False)
    asking = ["--events", shop / "events.csv", *more]
    command("recommend", shop / "run", *asking, "--out", tmp_path / "top.csv")
    figures = command("eval", shop / "run", tmp_path / "test.csv", *asking)
    lists = pd.read_csv(tmp_path / "top.csv").groupby("user").item.agg(list)
    wanted = test[test.user != "nobody"].groupby("user").item.agg(set)
    recall, ndcg, shown = figures_by_hand(lists, wanted, more[1])
    assert [figures["recall"], figures["ndcg"], figures["coverage"]] == pytest.approx([recall, ndcg, shown / 200])
    assert (figures["users"], figures["users_without_history"]) == (600, 1)

    counts, popular = (
        pd.read_csv(shop / "events.csv").item.value_counts(),
        flow.load_model(shop / "run").recommend(k=200),
    )
    assert [counts[item] for item in items_of(popular)] == counts.tolist()
    skipped = {user: [] if "--include-seen" in more else items for user, items in histories.items()}
    lists = {user: [item for item in items_of(popular) if item not in skipped[user]][: more[1]] for user in histories}
    assert [figures["popular_recall"], figures["popular_ndcg"]] == pytest.approx(
        figures_by_hand(lists, wanted, more[1])[:2]
    )


def test_the_file_has_k_unseen_items_for_each_user_as_python_gives_them(shop, histories, tmp_path):
    results = train.recommend(shop / "run", shop / "events.csv", tmp_path / "top.parquet", k=7)
    top, model = pd.read_parquet(tmp_path / "top.parquet"), flow.load_model(shop / "run")
    assert list(top) == ["user", "rank", "item", "score"] and results["rows"] == len(top)
    assert top.user[::7].tolist() == list(histories) and top["rank"].tolist() == list(range(1, 8)) * 600
    for user, rows in list(top.groupby("user"))[:40]:
        assert not {*rows.item} & {*histories[user]} and rows.score.is_monotonic_decreasing
        for found in (model.recommend(user, k=7), model.recommend(history=histories[user], k=7)):
            assert found == [
                (item, pytest.approx(score, abs=1e-5)) for item, score in zip(rows.item, rows.score, strict=True)
            ]


def test_histories_exclusions_and_strangers(shop, histories):
    model, past = flow.load_model(shop / "run"), histories["u3"]
    best = model.recommend("u3", k=15)
    assert best.source == "model" and model.recommend("u3", exclude={*items_of(best[:5]), "unheard of"}) == best[5:]
    assert model.recommend("u3", past, k=15) == best
    assert model.recommend("u3", ["i150"]) == model.recommend("new", np.array([*past, "unheard of", "i150"]))
    assert len(model.recommend("u3", k=10_000)) == 200 - len({*past})
    assert len(model.recommend("u3", k=10_000, include_seen=True)) == 200
    popular = model.recommend("new", ["unheard of"], k=4)
    assert popular.source == "popular" and model.recommend(k=3, exclude=items_of(popular[:1])) == popular[1:]
    for arguments, message in [
        ({"k": 0}, "k must be"),
        ({"history": "i1"}, "must be a list"),
        ({"user": ["u1"]}, "id"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.recommend(**arguments)


def test_similar_items_are_those_of_the_exported_vectors(shop, command, tmp_path):
    command("export", shop / "run", "--column", "item", "--out", tmp_path / "items.parquet")
    table, model = pd.read_parquet(tmp_path / "items.parquet"), flow.load_model(shop / "run")
    np.testing.assert_array_equal(table.key, model.keys("item", table.value))
    vectors = pd.DataFrame(np.stack(table.embedding), table.value)
    expected = (vectors @ vectors.loc["i7"]).drop("i7").nlargest(5)
    found = command("similar", shop / "run", "i7", "i8", "-k", 5)["similar"]["i7"]
    assert found["items"] == items_of(model.similar("i7", 5)) == expected.index.tolist()
    assert found["scores"] == pytest.approx(expected.tolist(), abs=1e-6)
    assert found["items"][0] in command.text("similar", shop / "run", "i7")
    assert "'i999', which is not in the catalogue" in command.error("similar", shop / "run", "i999")
    (tmp_path / "some.csv").write_text("item\ni7\ni7\ni999\n")
    some = command(
        "export",
        shop / "run",
        "--column",
        "item",
        "--values-from",
        tmp_path / "some.csv",
        "--out",
        tmp_path / "some.parquet",
    )
    assert (some["rows"], some["values_without_rows"]) == (1, 1)


def test_ids_come_back_as_they_were_written(tmp_path):
    written = ["007", "7.50", "Zoë", "=1+1", "a|b", "18446744073709551616"]
    train.fit({"user": ["01"] * 6, "item": written, "step": range(6)}, tmp_path / "text", epochs=1, **SMALL)
    assert sorted(items_of(flow.load_model(tmp_path / "text").recommend())) == sorted(written)
    numbers = {"user": [1, 1, 1, 2], "item": [2**62, -5, 3, 3], "step": range(4)}
    train.fit(numbers, tmp_path / "numbers", epochs=1, **SMALL)
    assert sorted(items_of(flow.load_model(tmp_path / "numbers").recommend("2"))) == [-5, 2**62]
    train.recommend(tmp_path / "numbers", numbers, tmp_path / "top.parquet")
    assert pd.read_parquet(tmp_path / "top.parquet").user.tolist() == [2, 2]


def test_each_task_names_the_others_commands(shop, trained, logs, command, tmp_path):
    out, events = ["--out", tmp_path / "out.csv"], ["--events", shop / "events.csv"]
    assert "Use `recommend`" in command.error("predict", shop / "run", shop / "test.csv", *out)
    assert "with --events" in command.error("eval", shop / "run", shop / "test.csv")
    assert "no ONNX graph" in command.error("export", shop / "run", "--format", "onnx", "--out", tmp_path / "onnx")
    assert "train with --user and --item" in command.error("recommend", trained[0], *events, *out)
    assert "for models that recommend" in command.error("eval", trained[0], logs[1], *events)
    assert "one of the inputs" in command.error("recommend", shop / "run", *events, "--out", events[1])
    with pytest.raises(ValueError, match="Use `recommend`"):
        flow.load_model(shop / "run").predict({"user": ["u1"], "item": ["i1"]})


@pytest.mark.parametrize("name", ["catalogue", "histories"])
def test_damage_is_found(name, shop, command, tmp_path):
    run = shutil.copytree(shop / "run", tmp_path / "run")
    command("export", run, "--format", "serving", "--out", tmp_path / "live")
    for folder, path in [
        (run, run / f"tables/{name}.arrow"),
        (tmp_path / "live", max((tmp_path / "live").glob("*.arrow"))),
    ]:
        command("table", "verify", folder)
        flip_bit(path, 2000)
        assert "is damaged" in command.error("table", "verify", folder)
        assert "is damaged" in command.error("similar", folder, "i1")
