"""From events to ranked answers over HTTP: one model finds a user's candidates, and a click model orders them.

It needs `pip install 'one-embedding[serve]'`.
"""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from one_embedding import train

USERS, ITEMS = 1000, 200


def make_data():
    """Users browse along the catalogue. On a phone they buy the cheap items, and otherwise the dear ones."""
    random = np.random.default_rng(0)
    walks = (random.integers(ITEMS, size=(USERS, 1)) + random.integers(1, 4, (USERS, 8)).cumsum(1)) % ITEMS
    users, seen, prices = np.repeat(np.arange(USERS), 8), walks.ravel(), random.uniform(5, 95, ITEMS).round(2)
    devices = random.choice(["phone", "desktop"], len(seen))
    bought = (prices[seen] < 50) == (devices == "phone")
    events, items = pa.table({"user": users, "item": seen}), pa.table({"item": np.arange(ITEMS), "price": prices})
    return events, items, pa.table({"label": bought, "item": seen, "price": prices[seen], "device": devices})


def ask(port, wish):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(600):
        try:
            connection.request("POST", "/recommend", json.dumps(wish))
            return json.load(connection.getresponse())
        except ConnectionRefusedError:  # it is still loading
            connection.close()
            time.sleep(0.2)
    raise TimeoutError("The server did not start.")


def main(folder):
    events, items, clicks = make_data()
    train.fit(events, folder / "retriever", user="user", item="item", items=items, epochs=4, dim=16, lr=0.01)
    train.fit(clicks, folder / "ranker", epochs=4)
    flags = ["--ranker", folder / "ranker", "--candidates", "20", "--host", "127.0.0.1", "--port", "0"]
    command = [sys.executable, "-m", "one_embedding", "serve", folder / "retriever", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(match[1]) for line in server.stderr if (match := re.search(r"Serving .*:(\d+)", line)))
            for device in ("phone", "desktop"):
                # The server knows each candidate's price from `items`. The device comes with the request.
                reply = ask(port, {"history": [40, 42, 43], "k": 3, "context": {"device": device}})
                print(device, dict(zip(reply["items"], items["price"].take(reply["items"]).to_pylist(), strict=True)))
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
