"""Peak resident memory of a growing table."""

import time

import numpy as np

import one_embedding as flow

from .harness import isolated, print_header, print_row
from .usage import status
from .workload import oe

ROWS, DIM, BATCH = 20_000_000, 16, 65536
OPTIMIZERS = {"SGD": (flow.optim.SGD, 1), "Adagrad": (flow.optim.Adagrad, 2), "Adam": (flow.optim.Adam, 3)}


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


def main():
    print_header("20M rows, dim 16", "table's peak MB", "process's peak MB", "allowed MB", "slowest step, s")
    for name, (_, blocks) in OPTIMIZERS.items():
        added, peak, slowest = isolated(growing_table, name)
        print_row(name, added // 10**6, peak // 10**6, int(ROWS * (1.3 * 4 * DIM * blocks + 48)) // 10**6, slowest)


if __name__ == "__main__":
    main()
