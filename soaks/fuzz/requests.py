"""Cases for the bodies of the server's requests."""

import functools
import json
import struct

import numpy as np

import one_embedding as flow
from one_embedding.serving.http import recommending
from one_embedding.serving.http.inference_protocol import Inference, parse_json
from tests.released import files

from .models import NEWEST
from .mutations import changed_bytes
from .stored import REFUSED, attempt

_model = functools.cache(flow.load_model)


def _is_refused_or_scored_alike(asked):
    """An export and its run must agree on what they take, and on its scores."""
    quick, general = (attempt(_model(NEWEST / name).predict, asked) for name in ("serving", "monday"))
    assert (quick is REFUSED) == (general is REFUSED)
    assert quick is REFUSED or np.allclose(quick, general, atol=1e-5)
    return quick is REFUSED


def request(random, _):
    columns = {name: values[:3] for name, values in files.columns(NEWEST / "tuesday.csv").items()}
    columns |= {"price": [0.5, None, 2], "item": [1, 2.0, "3"]}
    try:
        asked = json.loads(changed_bytes(random, json.dumps(columns).encode()))
    except (ValueError, RecursionError):
        return True
    return _is_refused_or_scored_alike(asked)


def _inference_body():
    """Return the JSON, and the binary tensors that follow it."""
    users = b"".join(struct.pack("<I", len(user)) + user for user in (b"u1", "é".encode(), b""))
    prices = struct.pack("<3d", 0.5, float("nan"), 2)
    inputs = [
        {"name": "user", "shape": [3], "datatype": "BYTES", "parameters": {"binary_data_size": len(users)}},
        {"name": "price", "shape": [3, 1], "datatype": "FP64", "parameters": {"binary_data_size": len(prices)}},
        {"name": "item", "shape": [1], "datatype": "INT64", "data": [7]},
        {"name": "tags", "shape": [3, 2], "datatype": "BYTES", "data": ["t1", "t2", "t3", "", "", ""]},
    ]
    outputs = [{"name": "prediction", "parameters": {"binary_data": True}}]
    return json.dumps({"id": "a", "inputs": inputs, "outputs": outputs}).encode(), users + prices


def inference(random, _):
    """The Open Inference Protocol. What it reads, an export and its run must score alike."""
    header, tensors = _inference_body()
    if random.random() < 0.6:
        header = changed_bytes(random, header)
    else:
        tensors = changed_bytes(random, tensors)
    message = Inference(header + tensors, str(len(header)), _model(NEWEST / "serving")._current().schema)
    asked = attempt(message.parse)
    return asked is REFUSED or _is_refused_or_scored_alike(asked)


def recommendation(random, _):
    model = _model(NEWEST / "sasrec-serving")._recommending()
    is_similar = random.random() < 0.3
    sound = {"item": 5, "k": 3} if is_similar else {"user": 3, "history": [5, "9"], "exclude": [1, 2.0], "k": 3}
    body = attempt(parse_json, changed_bytes(random, json.dumps(sound).encode()))
    if body is REFUSED:
        return True
    if is_similar:
        reply = attempt(recommending.similar, model, body)
    else:
        reply = attempt(lambda: recommending.recommend(model, None, 0, body).reply)
    if reply is not REFUSED:
        assert len(set(reply["items"])) == len(reply["scores"]) <= (body.get("k") or 10)
        assert reply["scores"] == sorted(reply["scores"], reverse=True)
    return reply is REFUSED
