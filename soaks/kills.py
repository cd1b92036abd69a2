"""Kill a process that trains, saves and compacts, at random moments. The last acknowledged snapshot must be whole."""

import argparse
import logging
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.export import maintenance
from one_embedding.store.rows import Rows
from one_embedding.store.snapshots import catalog

KEYS, DIM, STEPS_PER_SAVE = 30_000, 8, 3
STORES = [
    lambda path: flow.make_cached_ssd_store_options(0.2, path),
    lambda path: flow.make_cached_ssd_store_options(0.2, path, engine="rocksdb"),
    lambda path: flow.make_cached_host_mem_store_options(0.2, path, KEYS),
    lambda path: flow.make_device_mem_store_options(path, KEYS),
]
PHASES = ["loading", "training", "saving", "compacting"]


def keys_of(step):
    return np.random.default_rng(step).choice(KEYS, 3000, replace=False)


def open_table(path, store):
    zeros = flow.make_constant_initializer(0)
    return flow.Embedding("ids", DIM, flow.float32, flow.int64, None, store(path), zeros)


def work(path, store, acknowledged, phase, saves=10**9):
    """Each step adds one to its rows, so a snapshot's step says exactly what it must hold."""
    while saves:
        phase.value = PHASES.index("loading")
        with open_table(path, store) as table:
            if table.list_snapshots():
                table.load_snapshot("last")
            optimizer, done = flow.optim.SGD(table.parameters(), lr=1), table.stats()["step"]
            for step in range(done + 1, done + 1 + STEPS_PER_SAVE * min(saves, 4)):
                phase.value = PHASES.index("training")
                table.prefetch(flow.tensor(keys_of(step + 1)))
                (-table(flow.tensor(keys_of(step))).sum()).backward()
                optimizer.step()
                if step % STEPS_PER_SAVE == 0:
                    phase.value = PHASES.index("saving")
                    table.save_snapshot("last")
                    acknowledged.value, saves = step, saves - 1
        phase.value = PHASES.index("compacting")
        maintenance.rewrite(path, "last", path, None, Progress())


def check(path, acknowledged, counts, counted_steps):
    snapshot = catalog.open_snapshot(path, "last")
    step, rows = snapshot.description.step, Rows.join(list(snapshot.scan()))
    assert step in (acknowledged, acknowledged + STEPS_PER_SAVE), (step, acknowledged)
    for number in range(counted_steps + 1, step + 1):
        counts[keys_of(number)] += 1
    assert np.array_equal(np.sort(rows.keys), np.flatnonzero(counts))
    assert (rows.values == counts[rows.keys, None]).all()
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills, random, context = parser.parse_args().kills, np.random.default_rng(0), multiprocessing.get_context("fork")
    logging.disable(logging.WARNING)
    acknowledged, phase = context.RawValue("q"), context.RawValue("i")
    counts, step, hit = np.zeros(KEYS), 0, Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder)
        work(path, STORES[0], acknowledged, phase, saves=5)  # children then start with their kernels loaded
        for number in range(kills):
            child = context.Process(target=work, args=(path, STORES[number % len(STORES)], acknowledged, phase))
            child.start()
            time.sleep(random.uniform(0, 0.6))
            os.kill(child.pid, signal.SIGKILL)
            child.join()
            assert child.exitcode == -signal.SIGKILL
            acknowledged.value = step = check(path, acknowledged.value, counts, step)
            hit[PHASES[phase.value]] += 1
        open_table(path, STORES[0]).close()
        assert len(list(path.glob("0-1/snapshots/last/*"))) == 1
    print(f"{kills} kills over {step} steps, and every snapshot was whole: {dict(hit)}")


if __name__ == "__main__":
    main()
