import os
import threading

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.kernels import backend
from one_embedding.store.rows import RowLayout, Rows
from one_embedding.store.snapshots.records import record_type
from one_embedding.store.tiers import log
from one_embedding.store.tiers.cache import Cache
from one_embedding.store.tiers.memory import MemoryRows
from tests.support import assert_equal, flip_bit, ids, oe, read, step


def on_ssd(megabytes, **options):
    return lambda path: oe.make_cached_ssd_store_options(megabytes, path, **options)


def filled(make_table, rows, megabytes=0.1, **options):
    table = make_table(16, store=on_ssd(megabytes), **options)
    optimizer = flow.optim.Adagrad(table.parameters())
    for start in range(0, rows, 1000):
        step(table, optimizer, range(start, start + 1000))
    return table, optimizer


def oldest_file(path):
    return min(path.rglob("*.seg"), key=lambda file: file.stat().st_mtime_ns)


def misses_of(table, keys):
    before = table.stats()["tiers"][0]["misses"]
    read(table, keys)
    return table.stats()["tiers"][0]["misses"] - before


def test_a_scan_does_not_flush_the_hot_rows(device, make_table):
    table, optimizer = filled(make_table, 20_000)
    hot = range(5000, 5400)
    assert [misses_of(table, hot) for _ in range(3)] == [400, 0, 0]
    for start in range(6000, 20_000, 100):
        table.prefetch(ids(range(start, start + 100)))
        table.stats()
        step(table, optimizer, range(start, start + 100))
    assert misses_of(table, hot) == 0


def test_the_cache_follows_a_new_working_set(device, make_table):
    table, _ = filled(make_table, 5000)
    for first in (0, 1000, 2000):
        history = [misses_of(table, range(first, first + 450)) for _ in range(40)]
        assert (history[0], history[-1]) == (450, 0)


def test_rows_are_pinned_from_lookup_to_step(device, make_table):
    table, optimizer = filled(make_table, 5000)
    rows = table(ids(range(100)))
    for start in range(1000, 5000, 500):
        read(table, range(start, start + 500))
    assert misses_of(table, range(100)) == 0
    rows.sum().backward()
    optimizer.step()


def test_a_lookup_that_is_dropped_releases_its_rows(device, make_table):
    table, _ = filled(make_table, 5000)
    table(ids(range(1000)))
    assert [misses_of(table, range(2000, 2100)) for _ in range(2)] == [100, 0]


def test_prefetched_rows_are_hits(device, make_table):
    table, _ = filled(make_table, 5000)
    table.prefetch(ids(range(300)))
    assert misses_of(table, range(300)) == 0


def test_a_budget_bounds_the_cache_with_its_index(make_table):
    table = make_table(16, store=on_ssd(0.25, host_cache_budget_mb=1))
    step(table, flow.optim.Adam(table.parameters()), range(20_000))
    device, host, disk = table.stats()["tiers"]
    assert [tier["tier"] for tier in (device, host, disk)] == ["device", "host", "ssd"]
    for tier, budget in ((device, 2**18), (host, 2**20)):
        assert 0.98 * budget < tier["bytes"] + tier["index_bytes"] <= budget
    assert device["rows"] + host["rows"] + disk["rows"] == table.num_rows() == 20_000


def test_a_read_that_a_write_overtakes_is_not_kept():
    class Slow(MemoryRows):
        def get(self, keys, ahead=False):
            located = super().get(keys)
            if ahead:
                has_read.set()
                may_return.wait(30)
            return located

    def rows(keys, value):
        return Rows.unused(np.array(keys), np.full((len(keys), 1), value, np.float32))

    has_read, may_return, lower = threading.Event(), threading.Event(), Slow(RowLayout(1))
    cache = Cache("device", 500, RowLayout(1), lower)
    lower.put(rows([7], 1))
    prefetch = threading.Thread(target=cache.get, args=(np.array([7]), True))
    prefetch.start()
    has_read.wait(30)
    cache.put(rows([7], 2))
    cache.put(rows(range(100, 200), 0))
    may_return.set()
    prefetch.join()
    assert cache.get(np.array([7])).values.tolist() == [[2]]


@pytest.mark.parametrize("change", ["put", "put and write down", "erase"])
def test_rows_that_a_lookup_admits_late_are_not_stale(change):
    def rows(keys, value):
        return Rows.unused(np.array(keys), np.full((len(keys), 1), value, np.float32))

    lower, key = MemoryRows(RowLayout(1)), np.array([7])
    cache = Cache("device", 500, RowLayout(1), lower)
    lower.put(rows([7], 1))
    assert cache.get(key, pin=True).values.tolist() == [[1]]
    if change == "erase":
        lower.erase(key), cache.erase(key)
        assert cache.get(key).slots.tolist() == [-1]
        return
    cache.put(rows([7], 2))
    if change == "put and write down":
        cache.put(rows(range(100, 200), 0))
    assert cache.get(key).values.tolist() == [[2]]


def test_the_cache_follows_a_new_working_set_in_training(device, make_table):
    table, optimizer = filled(make_table, 3000)
    for first in (0, 1000):
        for _ in range(40):
            step(table, optimizer, range(first, first + 450))
        assert misses_of(table, range(first, first + 450)) == 0


def test_overwrites_leave_the_log_under_twice_its_live_data(make_table, tmp_path, rng):
    table, optimizer = filled(make_table, 10_000, path=tmp_path)
    for _ in range(10):
        for keys in rng.permutation(10_000).reshape(10, -1):
            step(table, optimizer, keys)
            assert table.stats()["tiers"][-1]["bytes"] < 2 * 10_000 * 128
    table.state_dict()  # waits for the compaction
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.seg")) < 2 * 10_000 * 128


@pytest.mark.parametrize("harm", ["flip", "cut"])
@pytest.mark.parametrize("prefetched", [False, True])
def test_a_damaged_row_raises_also_from_the_background(harm, prefetched, make_table, tmp_path):
    table, _ = filled(make_table, 5000, path=tmp_path)
    file = oldest_file(tmp_path)
    sound = read(table, [4999])
    flip_bit(file, 1000) if harm == "flip" else file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(OSError, match="checksum of record" if harm == "flip" else "cut short"):
        if prefetched:
            table.prefetch(ids(range(4000)))
            table.save_snapshot("waits for the prefetch")
        else:
            read(table, range(4000))
    assert_equal(read(table, [4999]), sound)


def test_compaction_reports_damage_to_a_live_row(make_table, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_COMPACT_ABOVE", 1)
    table, optimizer = filled(make_table, 5000, path=tmp_path)
    file = oldest_file(tmp_path)
    last_record = file.stat().st_size - record_type(32).itemsize
    others = np.setdiff1d(np.arange(5000), np.fromfile(file, np.int64, 1, offset=last_record))
    flip_bit(file, last_record + 30)
    with pytest.raises(OSError, match="checksum of a record"):
        for _ in range(20):
            step(table, optimizer, others)


def test_scattered_reads_of_a_cold_file(tmp_path, rng):
    data = rng.integers(0, 256, (20_000, 152), np.uint8)
    (tmp_path / "file").write_bytes(data.tobytes())
    picks, out = rng.integers(0, len(data), 3000), np.empty((3000, 152), np.uint8)
    with (tmp_path / "file").open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        descriptors = np.full(3000, file.fileno())
        assert backend("cpu").read_scattered(descriptors, picks * 152, out) == -1
        assert_equal(out, data[picks])
        picks[77] = len(data)
        assert backend("cpu").read_scattered(descriptors, picks * 152, out) == 77


def test_options_have_oneflows_shape():
    def caches(options):
        return [tuple(cache.values()) for cache in options["kv_store"]["caches"]]

    assert caches(oe.make_cached_host_mem_store_options(8, "p", 100)) == [("lru", 8, "device"), ("full", 100, "host")]
    assert caches(oe.make_cached_ssd_store_options(0, "p", host_cache_budget_mb=4)) == [("lru", 4, "host")]
    table = oe.make_cached_ssd_store_options(1, ["p"])["kv_store"]["persistent_table"]
    assert table == {"path": ["p"], "physical_block_size": 4096, "capacity_hint": 0}
    for budget, options in [(0, {}), (-1, {}), ("1", {}), (1, {"engine": "lmdb"}), (1, {"capacity": 0})]:
        with pytest.raises(AssertionError):
            oe.make_cached_ssd_store_options(budget, "p", **options)
