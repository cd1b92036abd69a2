"""Approximate beside exact search, with a model that is trained on a synthetic shop of a million items."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow
from one_embedding import train
from one_embedding.data.synthetic_events import synthetic_events, synthetic_items

from .harness import isolated, print_header, print_row

_REQUESTS = 300


def resident_mb():
    """Return the process's own memory, and that of the files which it has mapped and which other processes share."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return [int(status[name].split()[0]) // 1024 for name in ("RssAnon", "RssFile")]


def make_run(_, run, items, users):
    events = synthetic_events(users, items, 0)
    train.fit(events, run, items=synthetic_items(items), user="user", item="item", time="step", epochs=1, valid=0)


def answer(_, run, exact, users):
    """Return each request's items and milliseconds, the seconds to load, and the memory."""
    began = time.perf_counter()
    model = flow.load_model(run, exact=exact)
    model.recommend(0)
    loading, lists, times = time.perf_counter() - began, [], []
    for user in np.random.default_rng(1).choice(users, _REQUESTS, replace=False).tolist():
        began = time.perf_counter()
        found = model.recommend(user)
        times.append((time.perf_counter() - began) * 1000)
        lists.append({item for item, _ in found})
    return lists, times, loading, resident_mb()


def measure(folder, items, users):
    isolated(make_run, Path(folder, "run"), items, users)
    exact, approximate = (isolated(answer, Path(folder, "run"), is_exact, users) for is_exact in (True, False))
    print_header("Search", "Of the exact top 10", "Median ms", "99th percentile", "Loading, s", "Own MB", "Mapped MB")
    for name, (lists, times, loading, memory) in (("exact", exact), ("approximate", approximate)):
        share = np.mean([len(own & best) / 10 for own, best in zip(lists, exact[0], strict=True)])
        print_row(name, f"{share:.1%}", *np.percentile(times, [50, 99]).tolist(), loading, *memory)
    print(f"Approximate search answers {np.median(exact[1]) / np.median(approximate[1]):.1f} times as fast.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(scratch, arguments.items, arguments.users)
