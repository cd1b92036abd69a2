"""Train on `cached_ssd` for half an hour, with snapshots, eviction and kills at random moments.

After each kill the snapshot must hold exactly the rows that a plain model of the table holds. Memory, disk and open
files must stay flat, over the whole run and within its longest life.
"""

import argparse
import logging
import multiprocessing
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow
from benchmarks.harness import print_header, print_row
from benchmarks.usage import disk_bytes, open_files, status
from one_embedding.store.snapshots import catalog

MAX_ROWS, DIM, BATCH, SPAN, DRIFT = 500_000, 16, 8192, 2_000_000, 200
STEPS_PER_SAVE, SAVES_PER_COPY, CACHE_MB, MOST_GROWTH = 25, 8, 6, 1.15
MEASURES = "memory, MB", "disk, MB", "open files"


def keys_of(step):
    return DRIFT * step + (SPAN * np.random.default_rng(step).random(BATCH) ** 8).astype(np.int64)


def work(path, acknowledged):
    """Each occurrence of a key adds one to its row."""
    logging.disable(logging.WARNING)
    store, zeros = flow.make_cached_ssd_store_options(CACHE_MB, path), flow.make_constant_initializer(0)
    table = flow.Embedding("ids", DIM, flow.float32, flow.int64, None, store, zeros, max_rows=MAX_ROWS)
    optimizer = flow.optim.SGD(table.parameters(), lr=1)
    if "last" in table.list_snapshots():
        table.load_snapshot("last")
    for step in range(table.stats()["step"] + 1, 2**31):
        table.prefetch(flow.from_numpy(keys_of(step + 1)))
        (-table(flow.from_numpy(keys_of(step))).sum()).backward()
        optimizer.step()
        if step % STEPS_PER_SAVE == 0:
            table.save_snapshot("last")
            acknowledged.value = step
        if step % (STEPS_PER_SAVE * SAVES_PER_COPY) == 0:
            table.save_snapshot("older")


class PlainTable:
    """The rows by the manual's rules, as arrays in order of key."""

    def __init__(self):
        self.step, self._first = 0, 0  # the key of the arrays' first entry
        self._counts, self._last_steps = np.zeros((2, 0), np.int32)
        self._rows = 0

    def advance_to(self, last):
        while self.step < last:
            self.step += 1
            if DRIFT * self.step + SPAN > self._first + len(self._counts):
                unused = min(int(np.argmax(self._counts > 0)), DRIFT * self.step - self._first) if self._rows else 0
                self._counts, self._last_steps = (
                    np.pad(array[unused:], (0, SPAN + DRIFT)) for array in (self._counts, self._last_steps)
                )
                self._first += unused
            places, repeats = np.unique(keys_of(self.step) - self._first, return_counts=True)
            self._rows += np.count_nonzero(self._counts[places] == 0)
            self._counts[places] += repeats
            self._last_steps[places] = self.step
            if self._rows > MAX_ROWS:
                held, self._rows = np.flatnonzero(self._counts), MAX_ROWS * 95 // 100
                by_age = np.argpartition((self._last_steps[held].astype(np.int64) << 32) + held, -self._rows)
                self._counts[held[by_age[: -self._rows]]] = 0

    def check(self, snapshot):
        self.advance_to(snapshot.description.step)
        assert snapshot.rows == self._rows
        seen = np.zeros(len(self._counts), bool)
        for rows in snapshot.scan():
            assert (rows.values == self._counts[rows.keys - self._first, None]).all()
            seen[rows.keys - self._first] = True
        assert np.array_equal(seen, self._counts > 0)


def measure(process, path):
    return status("VmRSS", process) / 1e6, disk_bytes(path) / 1e6, open_files(process)


def live(path, seconds, acknowledged, plain):
    """Run a trainer until it is killed, check what it left, and return its measurements."""
    child = multiprocessing.get_context("spawn").Process(target=work, args=(path, acknowledged))
    child.start()
    end, samples = time.monotonic() + seconds, []
    try:
        while (left := end - time.monotonic()) > 0 and child.is_alive():
            samples.append(measure(child.pid, path))
            plain.advance_to(acknowledged.value)
            time.sleep(min(left, 0.5))
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -signal.SIGKILL
    if acknowledged.value or catalog.has_snapshot(path, "last"):
        snapshot = catalog.open_snapshot(path, "last")
        assert snapshot.description.step - acknowledged.value in (0, STEPS_PER_SAVE)
        plain.check(snapshot)
        acknowledged.value = plain.step
    return samples


def is_flat(title, samples):
    """The first third fills the table and its caches, so the other two are compared."""
    _, middle, last = (np.percentile(part, 95, axis=0) for part in np.array_split(np.array(samples), 3))
    print_row(title, *(f"{early:.0f}, {late:.0f}" for early, late in zip(middle, last, strict=True)))
    return (last <= MOST_GROWTH * middle).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds, random = 60 * parser.parse_args().minutes, np.random.default_rng(0)
    acknowledged, plain, lives = multiprocessing.get_context("spawn").RawValue("q"), PlainTable(), []
    with tempfile.TemporaryDirectory() as folder:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            # Kills would hide a leak, so one life lasts a quarter of the run.
            lives.append(
                live(Path(folder), seconds / 4 if len(lives) == 3 else random.uniform(2, 25), acknowledged, plain)
            )
    print(f"{len(lives)} kills over {plain.step:,} steps, and every snapshot held exactly its rows.\n")
    print_header("95th percentile, in the second and the last third", *MEASURES)
    flat = (
        is_flat("the whole run", [sample for life in lives for sample in life]),
        is_flat("longest life", max(lives, key=len)),
    )
    if not all(flat):
        raise SystemExit("Something grew.")


if __name__ == "__main__":
    main()
