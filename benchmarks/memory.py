"""Peak resident memory of a growing table, and of the file readers."""

import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow

from .harness import isolated, print_header, print_row
from .workload import oe

ROWS, DIM, BATCH = 20_000_000, 16, 65536
OPTIMIZERS = {"SGD": (flow.optim.SGD, 1), "Adagrad": (flow.optim.Adagrad, 2), "Adam": (flow.optim.Adam, 3)}


def status(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def peak_bytes():
    return status("VmHWM")


def growing_table(folder, name):
    """Return the bytes that the table added at its peak, the process's peak, and the slowest step."""

    def train(rows, path):
        table = oe.Embedding("ids", DIM, flow.float32, flow.int64, None, oe.make_device_mem_store_options(path, 1000))
        optimizer, slowest = OPTIMIZERS[name][0](table.parameters()), 0.0
        for start in range(0, rows, BATCH):
            began = time.perf_counter()
            table(flow.from_numpy(np.arange(start, min(start + BATCH, rows)) * 7919)).sum().backward()
            optimizer.step()
            slowest = max(slowest, time.perf_counter() - began)
        assert table.num_rows() == rows
        return slowest

    train(10, f"{folder}/warm-up")  # loads the compiler and the kernels, which are not the table's
    before = status("VmRSS")
    slowest = train(ROWS, f"{folder}/table")
    return peak_bytes() - before, peak_bytes(), slowest


def write_log(_, path, rows):
    from one_embedding.store.progress import Progress
    from one_embedding.train.demo import synthesize

    synthesize(path, rows, 0, Progress())


def read_log(_, path):
    """Return the process's peak, and rows per second, of turning a file into shuffled batches."""
    from one_embedding.train.data import batches, schema, sources

    roles = schema.Roles()
    source = sources.open_source(path, roles.known_names)
    examples = batches.read_examples([source], schema.infer_schema(source, roles)[0], labelled=True)
    began = time.perf_counter()
    windows = batches.in_background(batches.shuffled(examples, np.random.default_rng(0)))
    rows = sum(map(len, batches.rebatched(windows, 4096)))
    return peak_bytes(), rows / (time.perf_counter() - began)


def compare_readers(folder):
    print_header("Reader", "peak MB at 1M rows", "peak MB at 10M rows", "rows a second")
    for ending in ("tsv", "parquet"):
        peaks, path = [], Path(folder, f"log.{ending}")
        for rows in (1_000_000, 10_000_000):
            isolated(write_log, path, rows)
            peak, rate = isolated(read_log, path)
            peaks.append(peak // 10**6)
        path.unlink()
        print_row(ending, *peaks, f"{rate:,.0f}")


def main():
    print_header("20M rows, dim 16", "table's peak MB", "process's peak MB", "allowed MB", "slowest step, s")
    for name, (_, blocks) in OPTIMIZERS.items():
        added, peak, slowest = isolated(growing_table, name)
        print_row(name, added // 10**6, peak // 10**6, int(ROWS * (1.3 * 4 * DIM * blocks + 48)) // 10**6, slowest)
    print()
    with tempfile.TemporaryDirectory() as folder:
        compare_readers(folder)


if __name__ == "__main__":
    main()
