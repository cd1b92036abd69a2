"""Tables beyond memory: the DLRM step on each store, cold reads beside fio, and snapshots beside the disk's rate."""

import contextlib
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

import one_embedding as flow

from . import dlrm
from .harness import isolated
from .results import Result
from .workload import Tables, oe

STEPS, ROW_BYTES = 300, 2 * 4 * dlrm.DIM
CACHE_MB = dlrm.TABLES.total * ROW_BYTES / 10 / 2**20
STORES = {
    "device_mem": lambda path: oe.make_device_mem_store_options(path, dlrm.TABLES.total),
    "cached_host_mem": lambda path: oe.make_cached_host_mem_store_options(CACHE_MB, path, dlrm.TABLES.total),
    "cached_ssd": lambda path: oe.make_cached_ssd_store_options(CACHE_MB, path),
    "cached_ssd, rocksdb": lambda path: oe.make_cached_ssd_store_options(CACHE_MB, path, engine="rocksdb"),
}
TARGETS = {"cached_host_mem": 0.9, "cached_ssd": 0.9, "cached_ssd, rocksdb": 0.7}


def drop_from_page_cache(folder):
    for path in Path(folder).rglob("*.s[es][gt]"):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_traffic():
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return np.array([int(fields["read_bytes"]), int(fields["write_bytes"])])


def _misses(table):
    first = table.stats()["tiers"][0]
    return first["misses"] + first.get("prefetched", 0)


def _warm_up(table):
    """Let the cache learn the hot rows, with lookups alone."""
    with flow.no_grad():
        for number in range(1000, 1300):
            table(flow.from_numpy(dlrm.TABLES.keys(dlrm.TABLES.rows(dlrm.BATCH, number))))


def dlrm_steps(folder, names):
    """Train on each store in turn, ten steps at a time, so that all meet the same noise."""
    trainers = {name: dlrm.our_trainer(STORES[name](Path(folder, name))) for name in names}
    tables = {name: model.embedding for name, (model, _, _) in trainers.items()}
    batches, times, traffic = dlrm.our_batches(STEPS + 1), {name: [] for name in names}, dict.fromkeys(names, 0)
    for table in tables.values():
        _warm_up(table)
    before = {name: _misses(table) for name, table in tables.items()}
    for first in range(0, STEPS, 10):
        for name, (_, step, _) in trainers.items():
            for number in range(first, first + 10):
                drop_from_page_cache(Path(folder, name))
                began, moved = time.perf_counter(), disk_traffic()
                step(batches[number], None if name == "device_mem" else batches[number + 1][1])
                tables[name].stats()  # waits for the prefetch, so that none of it runs off the clock
                times[name].append(time.perf_counter() - began)
                traffic[name] += disk_traffic() - moved
    assert all(losses == trainers[names[0]][2] for _, _, losses in trainers.values())
    misses = {name: (_misses(table) - before[name]) // STEPS for name, table in tables.items()}
    return {name: (1000 * statistics.mean(times[name]), misses[name], traffic[name] / STEPS / 1e6) for name in names}


def fio(folder, mode, block, depth):
    job = {"filename": Path(folder, "fio"), "size": "2g", "rw": mode, "bs": block, "iodepth": depth, "runtime": 3}
    job["end_fsync"] = 1  # a save waits until its bytes are safe, too
    for engine in ("io_uring", "libaio"):
        options = [f"--{name}={value}" for name, value in {**job, "ioengine": engine}.items()]
        run = subprocess.run(
            ["fio", "--name=disk", "--direct=1", "--output-format=json", *options], capture_output=True
        )
        if run.returncode == 0:
            return json.loads(run.stdout)["jobs"][0]["write" if mode == "write" else "read"]
    raise RuntimeError(run.stderr.decode())


def filled_table(store_options):
    tables = Tables(2_000_000)
    table = tables.make_table(dlrm.DIM, store_options)
    tables.fill(table, flow.optim.Adagrad(table.parameters()))
    return tables, table


def cold_reads(folder):
    """Return the median rates of our lookups and of fio's reads, taken in turn."""
    tables, table = filled_table(oe.make_cached_ssd_store_options(1, folder))
    everything, random, rates = np.concatenate(list(tables.all_keys())), np.random.default_rng(0), []
    for _ in range(5):
        seconds = 0.0
        for keys in random.choice(everything, (8, 8192)):
            drop_from_page_cache(folder)
            began = time.perf_counter()
            with flow.no_grad():
                table(flow.from_numpy(keys))
            seconds += time.perf_counter() - began
        rates.append((8 * 8192 / seconds, fio(folder, "randread", "4k", 64)["iops"]))
    return np.median(rates, 0)


def _cold_load_seconds(table, folder):
    drop_from_page_cache(folder)
    began = time.perf_counter()
    table.load_snapshot("full")
    return time.perf_counter() - began


def snapshots(folder):
    """Return the MB a second of a full save, two cold loads, and the disk's sequential writes and reads.

    A load fills a new table beside the old. Only the second can get pages that a virtual machine has used before.
    """
    _, table = filled_table(STORES["device_mem"](folder))
    began = time.perf_counter()
    table.save_snapshot("full")
    saving, size = time.perf_counter() - began, sum(path.stat().st_size for path in Path(folder).glob("*/snap*/*/*/*"))
    rates = [size / seconds for seconds in (saving, *(_cold_load_seconds(table, folder) for _ in range(2)))]
    return np.array([*rates, *(fio(folder, mode, "1m", 8)["bw_bytes"] for mode in ("write", "read"))]) / 1e6


def store_results(_):
    measured = isolated(dlrm_steps, list(STORES))
    for name, target in TARGETS.items():
        milliseconds, misses, (read, written) = measured[name]
        note = f"a step misses {misses:,} rows" + f", reads {read:.1f} MB and writes {written:.1f}" * ("ssd" in name)
        title = f"DLRM step on `{name}`".replace(", rocksdb`", "` with RocksDB")
        yield Result(title, "ms", milliseconds, "`device_mem`", measured["device_mem"][0], target, note=note)


def disk_results(rounds):
    own, peer = isolated(cold_reads)
    yield Result("Cold random reads", "rows/s", own, "`fio`", peer, 0.85)
    save, load, reload, write, read = np.median([isolated(snapshots) for _ in range(rounds)], 0)
    yield Result("Full snapshot", "MB/s", save, "`fio`", write, 0.6)
    yield Result("Cold load", "MB/s", load, "`fio`", read, 0.6, note=f"a second cold load: {reload:,.0f}")
