"""`/recommend` and `/similar`, alone and with a click model that ranks."""

import numpy as np
import pandas as pd
import pytest

import one_embedding as flow
from benchmarks.servers import serving
from one_embedding import train
from tests.retrieval.conftest import SMALL, items_of, make_items


def pairs(reply):
    return [(item, pytest.approx(score, abs=1e-6)) for item, score in zip(reply["items"], reply["scores"], strict=True)]


def test_the_server_answers_as_python_does_and_refuses_clearly(shop):
    model = flow.load_model(shop / "run")
    with serving(shop / "run") as server:
        for wish in ({"user": "u1"}, {"history": ["i1", 7, None], "k": 3, "exclude": ["i2"]}, {"user": "nobody"}, {}):
            (status, reply), expected = server.call("/recommend", wish), model.recommend(**wish)
            assert (
                status == 200 and pairs(reply) == expected and reply["source"] == expected.source and reply["version"]
            )
        assert pairs(server.call("/similar", {"item": "i1", "k": 4})[1]) == model.similar("i1", 4)
        for path, body, status, message in [
            ("/recommend", [], 400, "must be an object"),
            ("/recommend", {"users": "u1"}, 400, "'users'"),
            ("/recommend", {"context": {}}, 400, "'context'"),
            ("/recommend", {"k": "3"}, 400, "k must be"),
            ("/recommend", {"k": 10**6}, 400, "k must be"),
            ("/recommend", {"user": {"a": 1}}, 400, "user has"),
            ("/recommend", {"history": 5}, 400, "history must be a list"),
            ("/recommend", {"include_seen": "no"}, 400, "include_seen must be"),
            ("/recommend", {"exclude": ["a"] * 5000}, 413, "exclude has a list"),
            ("/similar", {}, 400, "must have an item"),
            ("/similar", {"item": "i999"}, 400, "not in the model's catalogue"),
            ("/predict", {"user": "u1"}, 404, "Use /recommend"),
        ]:
            found, reply = server.call(path, body)
            assert found == status and message in reply["error"]
        assert {"/recommend", "/similar", "/predict"} & {*server.call("/openapi.json")[1]["paths"]} == {
            "/recommend",
            "/similar",
        }
        assert 'recommendations_total{source="popular"} 2' in server.call("/metrics")[1]
        assert "A body for /recommend" in server.call("/docs")[1] and "Traceback" not in server.log


def test_a_ranker_orders_the_candidates_by_all_that_is_known(shop, histories, trained, command, rng, tmp_path):
    items, users = make_items(), pd.DataFrame({"user": list(histories), "age": np.arange(600) % 5})
    train.fit(shop / "events.csv", tmp_path / "retriever", items=shop / "items.csv", users=users, epochs=1, **SMALL)
    log = pd.read_csv(shop / "events.csv").merge(items).merge(users)[["user", "item", "price", "brand", "age"]]
    log = log.assign(label=log.price < 20, phone=rng.choice(["a", "b"], len(log)), seen=log.user.map(histories))
    train.fit(log, tmp_path / "ranker", history="seen:item", epochs=1)
    candidates = items_of(flow.load_model(tmp_path / "retriever").recommend("u7", k=30))
    rows = (
        pd.DataFrame({"item": candidates}).merge(items).assign(user="u7", age=2, phone="b", seen=[histories["u7"]] * 30)
    )
    expected = pd.Series(flow.load_model(tmp_path / "ranker").predict(rows), rows.item).nlargest(5)
    with serving(tmp_path / "retriever", "--ranker", tmp_path / "ranker", "--candidates", 30) as server:
        status, reply = server.call("/recommend", {"user": "u7", "k": 5, "context": {"Phone": "b"}})
        assert status == 200 and pairs(reply) == list(expected.items()) and reply["ranker_version"] != reply["version"]
        assert server.call("/recommend", {"context": {"phone": None}})[1]["source"] == "popular"
        assert "also needs phone" in server.call("/recommend", {"user": "u7"})[1]["error"]
        assert server.call("/predict", rows.head(2).to_dict("records"))[0] == 200
    assert "no id column 'item'" in command.error("serve", shop / "run", "--ranker", trained[0], "--port", 0)
