"""Scoring with a DLRM: in a call, beside its dense network alone; with a large table; and over HTTP, under `wrk`."""

import argparse
import dataclasses
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

import one_embedding as flow
from one_embedding import cli, train
from one_embedding.data.chunks import CRITEO_SPARSE
from one_embedding.export.commit import commit_version
from one_embedding.export.version import Version
from one_embedding.store.rows import Rows
from one_embedding.tracing.graph import Graph
from one_embedding.tracing.runtime import Port, serialized, session_of

from .harness import print_header, print_row
from .servers import serving
from .workload import PLAIN_DLRM

CALLS = {1: 5000, 500: 400}  # by rows in a call
_CALLS_IN_A_TURN, _HTTP_ROUNDS = 20, 5


def export(run, out, *flags):
    cli.app(["export", str(run), "--format", "serving", "--out", str(out), "--json", *flags], standalone_mode=False)
    return out


def floor(live):
    """Return the dense network alone, written by hand, as a function of scaled numbers and gathered rows."""
    weights, g = safetensors.numpy.load(Version.open(live).dense), Graph("")

    def mlp(x, name, activations):
        for layer in range(activations + (name == "top")):
            x = g(
                "Gemm", x, weights[f"network.{name}.weight_{layer}"], weights[f"network.{name}.bias_{layer}"], transB=1
            )
            x = g("Relu", x) if layer < activations else x
        return x

    summary = mlp("dense", "bottom", 4)
    fields = g("Concat", g("Unsqueeze", summary, [1]), "rows", axis=1)
    products = g("Flatten", g("MatMul", fields, g("Transpose", fields, perm=[0, 2, 1])))
    pairs = g("Gather", products, np.ravel_multi_index(np.tril_indices(27, -1), (27, 27)), axis=1)
    g("Sigmoid", g("Add", mlp(g("Concat", summary, pairs, axis=1), "top", 2), weights["prior"]), output="chance")
    inputs = {"dense": Port("float32", ["batch", 13]), "rows": Port("float32", ["batch", 26, 16])}
    session = session_of(serialized(g, inputs, {"chance": Port("float32", ["batch", 1])}))
    return lambda feed: session.run(None, feed)[0][:, 0]


def in_turn(*contenders):
    """Each is a function and its inputs. Return each one's median and 99th percentile in ms, after warm-up."""
    times = [[] for _ in contenders]
    for start in range(0, len(contenders[0][1]), _CALLS_IN_A_TURN):
        for own, (function, inputs) in zip(times, contenders, strict=True):
            for one in inputs[start : start + _CALLS_IN_A_TURN]:
                began = time.perf_counter()
                function(one)
                own.append(1000 * (time.perf_counter() - began))
    return [np.percentile(own[_CALLS_IN_A_TURN:], [50, 99]) for own in times]


def requests_of(log, rows, count):
    return [log.slice(number * rows, rows).to_pydict() for number in range(count)]


def compare_with_floor(folder, log):
    sources = {"export": "live", "int8 export": export(folder / "run", folder / "int8", "--int8"), "run": "run"}
    models, network = {name: flow.load_model(folder / path) for name, path in sources.items()}, floor(folder / "live")
    loaded = models["export"]._current()
    print_header("Source", "Rows", "Floor, ms", "Median, ms", "Times the floor", "99th percentile, times the median")
    for rows, calls in CALLS.items():
        requests, feeds = requests_of(log, rows, calls), []
        for request in requests:
            feed = loaded.graph.feed(loaded._plan.encode(request), holds_rows=False)[0]
            feeds.append({"dense": np.nan_to_num(feed["numbers"]), "rows": feed["rows"]})
        np.testing.assert_allclose(network(feeds[0]), models["export"].predict(requests[0]), atol=1e-6)
        for name, model in models.items():
            (least, _), (median, _) = in_turn((network, feeds), (model.predict, requests))
            # In turn, one call in twenty follows the other network, and finds its weights gone from the cache.
            ((usual, tail),) = in_turn((model.predict, requests))
            print_row(name, rows, f"{least:.3f}", f"{median:.3f}", median / least, tail / usual)


def with_table_of(live, rows):
    """Return the model with other rows: in each column, those of the ids from 0 up."""
    version, out, ids = Version.open(live), live.with_name(f"table-{rows}"), np.arange(rows // len(CRITEO_SPARSE))
    keys = np.sort(np.concatenate([flow.hash_keys(name, ids) for name in CRITEO_SPARSE]).view(np.uint64)).view(np.int64)
    random = np.random.default_rng(0)
    parts = (
        Rows.unused(part, random.random((len(part), version.dim), np.float32) / 20)
        for part in np.array_split(keys, rows // 100_000)
    )
    out.mkdir()
    commit_version(out, dataclasses.replace(version.index, rows=len(keys)), parts, len(keys), version.dense)
    return flow.load_model(out), len(ids)


def compare_tables(folder, log):
    tables, random = [with_table_of(folder / "live", rows) for rows in (200_000, 20_000_000)], np.random.default_rng(0)

    def requests(ids, rows, calls):
        """Every id is as likely as any other, which is the worst case for the processor's caches."""
        return [
            {**request, **{name: list(map(str, random.integers(ids, size=rows))) for name in CRITEO_SPARSE}}
            for request in requests_of(log, rows, calls)
        ]

    print_header("Rows in a call", "200,000 in the table, ms", "20 million, ms", "Ratio")
    for rows, calls in reversed(CALLS.items()):
        (small, _), (large, _) = in_turn(*((model.predict, requests(ids, rows, calls)) for model, ids in tables))
        print_row(rows, f"{small:.3f}", f"{large:.3f}", large / small)


def measure_http(folder, log, seconds=2):
    if not shutil.which("wrk"):
        return print("The HTTP figures need the program wrk.")
    singles, many = requests_of(log, 1, 2000), requests_of(log, 500, 40)
    one_user = [{name: own if name in CRITEO_SPARSE[:6] else own[0] for name, own in one.items()} for one in many]
    cases = [("1 row", singles, 1), ("1 row", singles, 8), ("1 row", singles, 32), ("500 rows", many, 1)]
    cases += [("one user, 500 items", one_user, 1)]
    print_header("Request", "Connections", "A second", "Of an empty route's", "Median, ms", "99th percentile, ms")
    with serving(folder / "live") as server:
        for name, bodies, connections in cases:
            rounds = []
            for _ in range(_HTTP_ROUNDS):
                empty = server.under_load("/v2/health/live", [], connections, seconds)[0]
                rate, median, tail, failures = server.under_load("/predict", bodies, connections, seconds)
                assert not failures
                rounds.append((rate, rate / empty, median, tail))
            rate, share, median, tail = np.median(rounds, 0)
            print_row(name, connections, f"{rate:,.0f}", f"{share:.0%}", median, tail)


def main():
    parts = {"floor": compare_with_floor, "tables": compare_tables, "http": measure_http}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cli.app(["synth", f"{folder}/log.parquet", "--rows", "250000", "--json"], standalone_mode=False)
        train.fit(folder / "log.parquet", folder / "run", epochs=1, **PLAIN_DLRM)
        export(folder / "run", folder / "live")
        log = pq.read_table(folder / "log.parquet").drop_columns("label")
        for part in [only] if only else parts:
            parts[part](folder, log)


if __name__ == "__main__":
    main()
