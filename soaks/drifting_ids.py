"""Train a bounded table through 30 days of drifting ids, on every store. Fail if memory or disk keep growing."""

import argparse

import numpy as np

import one_embedding as flow
from benchmarks.harness import isolated, print_header, print_row
from benchmarks.usage import disk_bytes, status
from one_embedding.data.synthetic import power_law_ranks

oe = flow.one_embedding
DAYS, STEPS_PER_DAY, BATCH, DIM, MAX_ROWS = 30, 60, 65536, 16, 1_000_000
STORES = {
    "device_mem": lambda path: oe.make_device_mem_store_options(path, MAX_ROWS),
    "cached_host_mem": lambda path: oe.make_cached_host_mem_store_options(16, path, MAX_ROWS),
    "cached_ssd": lambda path: oe.make_cached_ssd_store_options(16, path),
    "rocksdb": lambda path: oe.make_cached_ssd_store_options(16, path, engine="rocksdb"),
}


def month(folder, store):
    """Return each day's rows, resident MB and disk MB. The newest snapshot alone is kept."""
    random, days = np.random.default_rng(0), []
    with oe.Embedding(
        "ids", DIM, flow.float32, flow.int64, None, STORES[store](folder), admit_after=2, admission_mb=16,
        max_rows=MAX_ROWS,
    ) as table:  # fmt: skip
        optimizer = flow.optim.Adagrad(table.parameters(), lr=0.01)
        for day in range(DAYS):
            for _ in range(STEPS_PER_DAY):
                born = day - random.geometric(0.5, BATCH)  # each day's ids get half as popular on the next
                ids = born << 40 | power_law_ranks(random, 2_000_000, BATCH)
                table(flow.from_numpy(ids)).sum().backward()
                optimizer.step()
            table.save_snapshot(f"day-{day}")
            if day:
                table.delete_snapshot(f"day-{day - 1}")
            days.append((table.num_rows(), status("VmRSS") / 1e6, disk_bytes(folder) / 1e6))
    return np.array(days)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    print_header("highest in days 11-20, then 21-30", "full on day", "memory MB", "disk MB")
    for store in parser.parse_args().store or STORES:
        days = isolated(month, store)
        full, early, late = np.argmax(days[:, 0] >= 0.95 * MAX_ROWS) + 1, days[10:20].max(0), days[20:].max(0)
        print_row(store, full, *(f"{early[column]:.0f}, {late[column]:.0f}" for column in (1, 2)))
        assert 1 < full <= 10 and days[:, 0].max() <= MAX_ROWS and (late < 1.05 * early).all(), days.round()


if __name__ == "__main__":
    main()
