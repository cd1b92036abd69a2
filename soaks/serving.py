"""A server under load while a delta arrives every second, then the death of its worker, and then Schemathesis.

It needs the program `wrk`, and `pip install schemathesis`.
"""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.servers import serving
from benchmarks.serving import export, requests_of
from benchmarks.usage import status
from one_embedding import cli, train
from one_embedding.export import deltas
from one_embedding.export.version import Version

_VERSIONS, _CHECKED_ROWS, _MOST_GROWTH = 5, 2000, 1.05


def make_versions(folder):
    """Export the first of several runs, with deltas that go round them all. Return each version's predictions."""
    cli.app(["synth", f"{folder}/log.parquet", "--rows", "120000", "--json"], standalone_mode=False)
    log, expected = pq.read_table(folder / "log.parquet"), {}
    train.fit(log[:100_000], folder / "0", model="dlrm", epochs=1)
    for number in range(1, _VERSIONS):
        train.fit(
            log.slice(100_000 + 500 * number, 500), folder / str(number), init_from=folder / str(number - 1), epochs=1
        )
    for number in range(_VERSIONS):
        run = folder / str((number + 1) % _VERSIONS)
        delta = export(run, folder / f"delta-{number}", "--since", str(folder / str(number)))
        train.predict(run, log[-_CHECKED_ROWS:], out := folder / "predictions.parquet")
        expected[Version(delta).index.snapshot_id] = pq.read_table(out)["prediction"].to_numpy()
    export(folder / "0", folder / "live")
    return log[-_CHECKED_ROWS:].drop_columns("label"), expected


def check_replies(server, log, expected, until):
    """Return how many replies were compared, and how often the version changed."""
    versions, random = [], np.random.default_rng(0)
    while time.monotonic() < until:
        rows = random.choice([1, 1, 1, 500])
        start = random.integers(len(log) - rows)
        code, reply = server.call("/predict", log.slice(start, rows).to_pydict())
        assert code == 200, reply
        np.testing.assert_allclose(reply["prediction"], expected[reply["version"]][start : start + rows], 0, 1e-6)
        versions.append(reply["version"])
        time.sleep(0.02)
    return len(versions), sum(before != after for before, after in itertools.pairwise(versions))


def under_deltas(server, folder, log, expected, seconds):
    (worker,), began, memory = server.workers(), time.monotonic(), []
    with ThreadPoolExecutor() as pool:
        load = pool.submit(server.under_load, "/predict", requests_of(log, 1, len(log)), 32, seconds)
        checks = pool.submit(check_replies, server, log, expected, began + seconds)
        for second in range(seconds):
            deltas.apply(folder / "live", folder / f"delta-{second % _VERSIONS}")
            memory.append(status("RssAnon", worker) / 2**20)
            time.sleep(max(began + second + 1 - time.monotonic(), 0))
    (rate, median, tail, failures), (compared, changes) = load.result(), checks.result()
    peaks = [round(part.max()) for part in np.array_split(memory, 5)]
    print(f"{rate:,.0f} requests a second, median {median:.2f} ms, 99th percentile {tail:.2f} ms, {failures} failed.")
    print(f"{compared:,} replies were right, over {changes} changes of version. The worker's MB by fifth: {peaks}")
    assert not failures and changes > 0.9 * seconds and peaks[-1] <= _MOST_GROWTH * peaks[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        log, expected = make_versions(folder := Path(name))
        with serving(folder / "live") as server:
            under_deltas(server, folder, log, expected, seconds)
            began = time.monotonic()
            os.kill(*server.workers(), signal.SIGKILL)
            server.wait_for(server.is_live)
            print(f"A killed worker was replaced in {time.monotonic() - began:.1f} s.")
            schemathesis = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
            options = ["--url", server.url, "--checks", "not_a_server_error,response_schema_conformance", "--seed", "0"]
            subprocess.run([*schemathesis, *options], cwd=folder, check=True)


if __name__ == "__main__":
    main()
