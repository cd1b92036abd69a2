"""What tests of several layers share."""

import functools
import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.store.rows import Rows
from one_embedding.store.snapshots import discovery

oe = flow.one_embedding
GOLDEN = Path(__file__).parent / "golden"
EDGE_KEYS = [0, -1, 1, -(2**63), 2**63 - 1]
device = "cpu"  # the `cuda` fixture changes it
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-5)
assert_equal = np.testing.assert_array_equal


def golden(name):
    return json.loads((GOLDEN / name).read_text())


def by_name(dotted, library=flow):
    return functools.reduce(getattr, dotted.split("."), library)


# Each cache holds a few dozen narrow rows, so that most batches are larger than it.
STORES = {
    "device_mem": lambda path: oe.make_device_mem_store_options(path, 8),
    "cached_host_mem": lambda path: oe.make_cached_host_mem_store_options(0.002, path, 8),
    "log": lambda path: oe.make_cached_ssd_store_options(0.002, path),
    "log, two caches": lambda path: oe.make_cached_ssd_store_options(
        0.001, [Path(path, "0-1")], host_cache_budget_mb=0.003
    ),
    "log, no room": lambda path: oe.make_cached_ssd_store_options(0, path, host_cache_budget_mb=1e-6),
    "rocksdb": lambda path: oe.make_cached_ssd_store_options(0.002, path, engine="rocksdb"),
}
AVAILABLE_STORES = [store for store in STORES if store != "rocksdb" or importlib.util.find_spec("rocksdict")]
MAIN_STORES = ["device_mem", "cached_host_mem", "log", "rocksdb"]
AVAILABLE_MAIN_STORES = [store for store in MAIN_STORES if store in AVAILABLE_STORES]


def new_table(path, dim=4, key_type=flow.int64, tables=None, store="device_mem", **options):
    if store == "rocksdb":
        pytest.importorskip("rocksdict")
    store_options = STORES.get(store, store)(path)
    return oe.Embedding("ids", dim, flow.float32, key_type, tables, store_options, **options).to(device)


def ids(values, key_type=flow.int64):
    return flow.tensor(np.asarray(values, np.int64), dtype=key_type, device=device)


def floats(values):
    return flow.tensor(values, dtype=flow.float32, device=device)


def read(table, keys, table_ids=None):
    with flow.no_grad():
        return table(ids(keys, table.key_type), None if table_ids is None else ids(table_ids)).numpy().copy()


def step(table, optimizer, keys, gradient=None):
    """One training step. By default the gradient depends on the rows, so that a stale read changes the result."""
    rows = table(ids(keys, table.key_type))
    rows.backward(rows.detach() + 1 if gradient is None else floats(gradient))
    optimizer.step()
    optimizer.zero_grad()


def sorted_rows(source):
    """Return all that a snapshot holds, in order of key."""
    batches = [Rows(*(part.copy() for part in rows)) for rows in source.scan()]
    if not batches:
        return Rows.unused(np.empty(0, np.int64), np.empty((0, source.description.layout.width), np.float32))
    rows = Rows.join(batches)
    return rows.take(np.argsort(rows.keys))


def saved_rows(path, name):
    return sorted_rows(discovery.open_any_format(path, name))


def contents(table):
    """Return a table's keys, weights with state, and usage, in order of key."""
    return sorted_rows(table.state_dict()["OneEmbeddingSnapshot"].snapshot)


def assert_same_rows(found, expected):
    for part, wanted in zip(found, expected, strict=True):
        assert part.shape == wanted.shape
        assert np.ascontiguousarray(part).tobytes() == np.ascontiguousarray(wanted).tobytes()


def write_snapshot(path, name, keys, values, **options):
    with oe.make_persistent_table_writer(path, name, flow.int64, flow.float32, len(values[0]), **options) as writer:
        writer.write(np.array(keys, np.int64), np.float32(values))


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)
