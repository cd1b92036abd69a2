"""`serve`, as clients and operators meet it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families

import one_embedding as flow
from benchmarks.servers import serving
from one_embedding import train
from one_embedding.export.version import Version
from one_embedding.serving import limits
from one_embedding.serving.http import scheduler, server
from one_embedding.serving.http.metrics import Metrics
from tests.serving.conftest import make_records
from tests.serving.test_plan import by_column
from tests.support import flip_bit

RECORDS = make_records(200, 3)
ROW, INFER = RECORDS[0], "/v2/models/model/infer"


@pytest.fixture(scope="module")
def running(live):
    with serving(live) as running:
        yield running
        assert "Traceback" not in running.log and "Warning" not in running.log


@pytest.fixture(scope="module")
def expected(live):
    return flow.load_model(live).predict(RECORDS)


def test_every_form_of_request_gets_predicts_scores(running, live, expected):
    one_user = {**ROW, "item": [1, 2, 3], "tags": "t1|t2"}
    for body, wanted in [
        (RECORDS, expected),
        (by_column(RECORDS), expected),
        (ROW, expected[:1]),
        ([], []),
        (one_user, flow.load_model(live).predict(one_user)),
        (b"\xef\xbb\xbf" + json.dumps([{name.upper(): value for name, value in ROW.items()}]).encode(), expected[:1]),
    ]:
        status, reply = running.call("/predict", body)
        assert (status, reply["version"]) == (200, Version(live).index.snapshot_id)
        np.testing.assert_allclose(reply["prediction"], wanted, atol=1e-6)


def test_single_rows_that_arrive_together_each_get_their_own_answer(running, expected):
    bodies = [[{**record, "price": "dear"} if number % 50 == 7 else record] for number, record in enumerate(RECORDS)]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: running.call("/predict", body), bodies))
    for number, (status, reply) in enumerate(replies):
        if number % 50 == 7:
            assert status == 400 and "row 1: price is 'dear'" in reply["error"]
        else:
            assert reply["prediction"] == pytest.approx([expected[number]], abs=1e-6)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("rows", [1, 200])
def test_tritons_client_gets_predicts_scores(is_binary, rows, running, expected):
    with triton.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
        assert not client.is_model_ready("other")
        about, inputs = client.get_model_metadata("model"), []
        for port in about["inputs"]:
            values = [record[port["name"]] for record in RECORDS[:rows]]
            if port["shape"] == [-1, -1]:
                values = [own + [""] * (70 - len(own)) for own in values]
            if port["datatype"] == "BYTES":
                array = np.array(["" if value is None else value for value in values], str).astype(object)
            else:
                array = np.array(values, float) if is_binary else np.array(values, object)
            inputs.append(tensor := triton.InferInput(port["name"], list(array.shape), port["datatype"]))
            if array.dtype == object and port["datatype"] != "BYTES":
                tensor._data = array.ravel().tolist()  # the client's JSON has no way to write a missing number
            else:
                tensor.set_data_from_numpy(array, is_binary)
        outputs = None if is_binary else [triton.InferRequestedOutput("prediction", binary_data=False)]
        result = client.infer("model", inputs, about["versions"][0], outputs, request_id="7")
    np.testing.assert_allclose(result.as_numpy("prediction"), expected[:rows], atol=1e-6, strict=True)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", about["versions"][0])


def tensor(**members):
    return {"inputs": [{"name": "user", "shape": [1], "datatype": "BYTES", "data": ["a"], **members}]}


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/predict", b"{", 400, "not JSON"),
        ("/predict", b"7", 400, "dict of columns"),
        ("/predict", {"item": 1}, 400, "no column 'price'"),
        ("/predict", {**ROW, "price": [1, 2], "item": [1, 2, 3], "tags": ""}, 400, "item has 3"),
        ("/predict", {**ROW, "user": [[1]], "tags": ""}, 400, "'user' holds"),
        ("/predict", {**ROW, "taste": [[1]]}, 400, "taste is"),
        ("/predict", {**ROW, "at": "soon"}, 400, "at is 'soon'"),
        ("/predict", {**ROW, "tags": [[{"id": "a", "weight": [1]}]]}, 400, "tags"),
        ("/predict", [{}] * 10_001, 413, "10,001 rows"),
        ("/predict", {**ROW, "item": [1] * 10_001, "tags": ""}, 413, "item has 10,001 rows"),
        ("/predict", {**ROW, "seen": [1] * 4097}, 413, "seen has a list of 4,097"),
        ("/predict", [{**ROW, "tags": "a|" * 4097}], 413, "tags has a list of 4,097"),
        ("/predict", {**ROW, "user": "é" * 10**5, "item": [1] * 9000, "taste": None}, 413, "user and the other"),
        ("/predict", [{str(name): 1} for name in range(9000)], 413, "different names"),
        ("/predict", b'{"user": %s%s}' % (b"[" * 900, b"]" * 900), 413, "deep"),
        (INFER, [], 400, "JSON object"),
        (INFER, tensor(shape=[2]), 400, "data of user"),
        (INFER, tensor(shape=[10**9, 10**9]), 413, "user has"),
        (INFER, tensor(datatype="FP32"), 400, "user would lose digits"),
        (INFER, tensor(parameters={"binary_data_size": 9}), 400, "bytes of user"),
        ("/v2/models/other/infer", tensor(), 404, "'model'"),
        ("/v2/models/model/versions/1/infer", tensor(), 404, "version"),
        ("/predict", None, 405, "Not Allowed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(path, body, status, message, running):
    found, reply = running.call(path, body)
    assert found == status and message in reply["error"], reply


def test_a_large_body_is_refused_before_it_is_sent(running):
    assert running.call("/predict", b"", Content_Length=limits.MAX_BODY_BYTES + 1)[0] == 413
    assert running.call("/predict", iter([b" " * limits.MAX_BODY_BYTES, b" "]))[0] == 413


def samples(running):
    families = text_string_to_metric_families(running.call("/metrics")[1])
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_metrics_count_requests_rows_and_unknown_values(running, live):
    before = samples(running)
    running.call("/predict", {**ROW, "user": "new", "item": [1, 2, 3], "tags": [["new", "newer"]]})
    after = samples(running)
    for name, count in {
        ("one_embedding_request_seconds_count", "200"): 1,
        ("one_embedding_rows_total",): 3,
        ("one_embedding_unknown_values_total", "user"): 3,
        ("one_embedding_unknown_values_total", "tags"): 6,
        ("one_embedding_unknown_values_total", "item"): 0,
    }.items():
        assert after[name] - before.get(name, 0) == count
    assert after["one_embedding_model_info", Version(live).index.snapshot_id] == 1


def test_the_description_has_examples_that_work(running):
    paths = running.call("/openapi.json")[1]["paths"]
    for path, methods in paths.items():
        body = methods["post"]["requestBody"]["content"]["application/json"]["example"] if "post" in methods else None
        assert running.call(path, body)[0] == 200
    assert len(paths) == 8 and "a list of ids" in running.call("/docs")[1]


def test_overload_is_refused_and_not_queued(live, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 3)
    current, go_on = flow.load_model(live)._current, threading.Event()

    async def burst():
        own = scheduler.Scheduler(current, Metrics(current))
        tasks = [asyncio.create_task(own.score(lambda: go_on.wait() and RECORDS, 10**5)) for _ in range(5)]
        await asyncio.wait(tasks[3:])  # while the first still holds the thread
        await asyncio.sleep(scheduler.MAX_WAIT_SECONDS + 0.1)
        go_on.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        assert list(map(type, results)) == [scheduler.Reply, *[scheduler.Overloaded] * 4]

        # Requests are now known to be slow, so a long line is refused though it has room.
        monkeypatch.setattr(scheduler, "MAX_WAITING", 99)
        go_on.clear()
        tasks = [asyncio.create_task(own.score(lambda: go_on.wait() and RECORDS, 10**5)) for _ in range(12)]
        await asyncio.sleep(0)
        refused_at_once = [task.done() for task in tasks]
        go_on.set()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert refused_at_once[-1] and not refused_at_once[0]
        assert len((await own.score(lambda: RECORDS, 10**5)).predictions) == len(RECORDS)

    asyncio.run(burst())


def test_a_servers_life(live, command, tmp_path):
    run, own = live.with_name("run"), shutil.copytree(live, tmp_path / "live")
    train.fit(make_records(300, 4), tmp_path / "next", init_from=run, epochs=1)
    command("export", tmp_path / "next", "--since", own, "--out", tmp_path / "delta")
    with serving(own, "--workers", 2, "--name", "ctr", env={**os.environ, server.TOKEN_VARIABLE: "sesame"}) as running:

        def answer():
            return running.call("/predict", [ROW], Authorization="Bearer sesame")[1]

        for path, token in [("/predict", ""), ("/metrics", "Bearer sesam"), ("/docs", "sesame"), ("/v2", "Bearer é")]:
            assert running.call(path, Authorization=token)[0] == 401
        assert running.call("/v2/models/ctr", Authorization="bearer sesame")[1]["name"] == "ctr"

        command("table", "apply", own, tmp_path / "delta")
        version = Version(own).index.snapshot_id
        running.wait_for(lambda: answer()["version"] == version)
        first = running.workers()
        assert len(first) == 2
        os.kill(first[0], signal.SIGSTOP)
        time.sleep(1)  # so that it dies while the supervisor waits for its answer to a ping
        for worker in first:
            os.kill(worker, signal.SIGKILL)
        running.wait_for(lambda: len(set(running.workers()) - set(first)) == 2, server._SECONDS_TO_HANG / 2)
        running.wait_for(
            lambda: all(own.name + "/data" in Path(f"/proc/{pid}/maps").read_text() for pid in running.workers())
        )
        good = answer()
        assert good["prediction"] == pytest.approx(flow.load_model(tmp_path / "next").predict([ROW]))

        damaged = shutil.copytree(live, tmp_path / "damaged")
        flip_bit(next(damaged.glob("*.index")), 20)
        own.rename(tmp_path / "before"), damaged.rename(own)
        running.wait_for(lambda: "Keeping the last good version" in running.log)
        assert answer() == good

        with socket.create_connection(("127.0.0.1", running.port)) as client:
            body = json.dumps([ROW]).encode()
            head = f"POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\nContent-Length: {len(body)}"
            client.sendall(f"{head}\r\nExpect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in client.recv(100)
            running.process.terminate()
            running.wait_for(lambda: len(running.workers()) == 1)
            client.sendall(body)
            assert b"200 OK" in client.recv(100)
        assert running.process.wait() == 0 and "Traceback" not in running.log


def test_mistakes_are_named_before_any_worker_starts(live, command, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in command.error("serve", live, "--port", taken.getsockname()[1])
    assert "is not a run" in command.error("serve", live.parent, "--port", 0)
    flip_bit(next(shutil.copytree(live, tmp_path / "damaged").glob("*.index")), 20)
    assert "checksum" in command.error("serve", tmp_path / "damaged", "--port", 0)
    assert "--name" in command.error("serve", live, "--port", 0, "--name", "a/b")
    monkeypatch.setenv(server.TOKEN_VARIABLE, "")
    assert "is empty" in command.error("serve", live, "--port", 0)


@pytest.mark.parametrize(
    ("address", "token", "warns"), [("0.0.0.0", None, True), ("0.0.0.0", "a", False), ("::1", None, False)]
)
def test_listening_beyond_loopback_needs_a_token_or_warns(address, token, warns):
    assert ("Warning: anyone" in server.exposure_warning(address, token)) == warns
