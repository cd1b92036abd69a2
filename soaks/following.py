"""A writer, a trainer that follows its folder and is often killed, and a server that is asked all the while."""

import argparse
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.following import land, training
from benchmarks.servers import serving
from benchmarks.usage import disk_bytes, open_files, status
from one_embedding import cli, hash_keys
from one_embedding.export.index import is_export
from one_embedding.export.version import Version
from one_embedding.store.rows import Rows
from one_embedding.train.run import FinishedRun

_SLOTS, _FILE_ROWS, _SECONDS_BETWEEN_FILES = 100, 400, 0.5
_MOST_GROWTH = 1.15
_FLAGS = [
    "--follow", "--model", "deepfm", "--hidden", 32, "--admit-after", 1, "--batch-size", 256, "--max-rows", 50_000,
    "--store", "cached_ssd", "--cache-mb", 2,
]  # fmt: skip


class Writer:
    """Users drift, so rows are evicted. Each row has one of a few slots, whose totals show what was trained."""

    def __init__(self, logs, run):
        self._logs, self._covered, self._random = logs, run / "covered.txt", np.random.default_rng(0)
        self.files, self.totals = 0, np.zeros((_SLOTS, 2))

    def write_one(self):
        random = self._random
        slots, users = (
            random.integers(_SLOTS, size=_FILE_ROWS),
            random.integers(20_000, size=_FILE_ROWS) + 200 * self.files,
        )
        labels = (random.random(_FILE_ROWS) < np.where(slots % 2, 0.2, 0.6)) * 1
        np.add.at(self.totals, slots, np.stack([np.ones(_FILE_ROWS), labels], 1))
        name = f"{random.integers(2**62)}.{'csv' if self.files % 2 else 'parquet'}"  # so most of them are late
        land(
            pa.table({"label": labels, "slot": slots, "user": users, "price": random.random(_FILE_ROWS)}),
            self._logs / name,
        )
        self.files += 1

    def go_on(self, stopping):
        while not stopping.wait(_SECONDS_BETWEEN_FILES):
            self.write_one()
            for path in self._covered.read_text().splitlines() if self._covered.exists() else ():
                Path(path).unlink(missing_ok=True)


def ask(server, stopping):
    """Return the number of requests, of which none may fail, and of the versions that answered."""
    requests, versions = 0, set()
    while not stopping.wait(0.02):
        code, reply = server.call("/predict", {"slot": requests % _SLOTS, "user": requests, "price": 0.5})
        assert code == 200 and 0 < reply["prediction"][0] < 1, reply
        requests += 1
        versions.add(reply["version"])
    return requests, len(versions)


def usage_of(process):
    return status("RssAnon", process) / 2**20, open_files(process)


def check_flat(samples):
    """Compare the means of the second and the last third. Files come and go with merges, so single samples vary."""
    _, middle, last = (part.mean(0) for part in np.array_split(np.array(samples), 3))
    names = ["trainer's MB", "trainer's open files", "server's MB", "server's open files", "MB on disk"]
    for name, before, after in zip(names, middle, last, strict=True):
        print(f"{name}: {before:.0f}, then {after:.0f}")
    assert (last <= _MOST_GROWTH * middle).all()


def check_result(folder, writer):
    totals = Rows.join(list(FinishedRun.open(folder / "run").totals.scan()))
    found = dict(zip(totals.keys.tolist(), totals.values[:, :2], strict=True))
    np.testing.assert_array_equal([found[key] for key in hash_keys("slot", np.arange(_SLOTS)).tolist()], writer.totals)
    cli.app(["export", f"{folder}/run", "--format", "serving", "--out", f"{folder}/whole"], standalone_mode=False)
    live, whole = (Version.open(folder / name, verified=True) for name in ("live", "whole"))
    rows, expected = (Rows.join(list(version.scan())) for version in (live, whole))
    assert (rows.keys.tobytes(), rows.values.tobytes(), live.dense) == (
        expected.keys.tobytes(),
        expected.values.tobytes(),
        whole.dense,
    )
    print(f"All {writer.files * _FILE_ROWS:,} rows were trained once, and the export has the run's {live.rows:,} rows.")


def soak(folder, minutes, kills):
    logs, run, live = folder / "logs", folder / "run", folder / "live"
    writer, stopping, samples, flags = Writer(logs, run), threading.Event(), [], [*_FLAGS, "--publish", live]
    writer.write_one()
    with training(logs, run, *flags) as trainer:
        trainer.wait_for(lambda: is_export(live))
    lives = np.random.default_rng(1).uniform(0.05, 1, kills)
    with serving(live) as server, ThreadPoolExecutor() as pool:
        writing, asking = pool.submit(writer.go_on, stopping), pool.submit(ask, server, stopping)
        try:
            for seconds in lives * 60 * minutes / lives.sum():
                with training(logs, run, *flags) as trainer:
                    began = time.monotonic()
                    while (age := time.monotonic() - began) < seconds:
                        assert trainer.process.poll() is None, trainer.log
                        if age > 10:  # it has started
                            processes = [*usage_of(trainer.process.pid), *usage_of(*server.workers())]
                            samples.append([*processes, disk_bytes(folder) / 2**20])
                        time.sleep(min(1, seconds - age))
                    assert "Warning" not in trainer.log, trainer.log
        finally:
            stopping.set()
        writing.result()
        requests, versions = asking.result()
        print(f"Over {kills} kills, {requests:,} requests were answered by {versions:,} versions.")
        assert "Keeping the last good" not in server.log, server.log
    with training(logs, run, *flags) as trainer:
        trainer.wait_for(lambda: trainer.rows_trained() >= writer.files * _FILE_ROWS)
        trainer.stop()
    check_result(folder, writer)
    check_flat(samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), arguments.minutes, arguments.kills)
