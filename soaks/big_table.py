"""Train, save and read back a table far larger than its caches, and check its memory against the bound."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow
from benchmarks.harness import isolated
from benchmarks.memory import peak_bytes
from benchmarks.usage import status

_ODD, _RATE = 0x2545F4914F6CDD1D, 0.5


def keys_of(numbers):
    return numbers * _ODD


def expected_weight(keys):
    """A row starts at zero, and Adagrad's first step moves it by the rate against its gradient's sign."""
    return np.where(keys >> 40 & 1, -_RATE, _RATE).astype(np.float32)


def train(_, path, rows, dim, cache_mb, engine):
    options = flow.make_cached_ssd_store_options(cache_mb / 2, path, host_cache_budget_mb=cache_mb / 2, engine=engine)
    table = flow.Embedding("ids", dim, flow.float32, flow.int64, None, options, flow.make_constant_initializer(0))
    optimizer, size = flow.optim.Adagrad(table.parameters(), lr=_RATE), (4 << 20) // (4 * dim)
    random, resident = np.random.default_rng(0), []
    for start in range(0, rows, size):
        new = keys_of(np.arange(start, min(start + size, rows)))
        old = keys_of(random.integers(0, start, size // 64)) if start else new[:0]
        out = table(flow.from_numpy(np.concatenate([new, old])))
        assert (out.numpy()[len(new) :] == expected_weight(old)[:, None]).all()
        signs = np.concatenate([-np.sign(expected_weight(new)), np.zeros(len(old), np.float32)])
        out.backward(flow.from_numpy(signs[:, None]).expand(-1, dim))
        optimizer.step()
        resident.append((start, status("VmRSS")))
    table.save_snapshot("saved")
    assert table.num_rows() == rows
    table.close()
    return peak_bytes(), np.polyfit(*np.array(resident[len(resident) // 3 :]).T, 1)[0]


def read_back(_, path, rows, dim):
    found = 0
    for keys, values in flow.make_persistent_table_reader(path, "saved", flow.int64, flow.float32, 2 * dim):
        assert (values[:, :dim] == expected_weight(keys)[:, None]).all() and (values[:, dim:] == 1).all()
        found += len(keys)
    assert found == rows
    return peak_bytes()


def read_in_place(_, path, rows):
    keys = keys_of(np.random.default_rng(1).integers(0, rows, 20_000))
    weights, found = flow.open_table(path).lookup(keys)
    assert found.all() and (weights == expected_weight(keys)[:, None]).all()
    return peak_bytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10, help="of weights and optimizer state")
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--cache-mb", type=float, default=1024)
    parser.add_argument("--engine", default="log")
    options = parser.parse_args()
    rows, dim = int(options.gigabytes * 1e9 / (8 * options.dim)), options.dim
    bound = options.cache_mb * 2**20 + (48 if options.engine == "log" else 8) * rows + 500e6
    with tempfile.TemporaryDirectory() as folder:
        needed = rows * (8 * dim + 24) * (1.3 if options.engine == "log" else 2.8)
        if shutil.disk_usage(folder).free < needed:
            raise SystemExit(f"This needs {needed / 1e9:.0f} GB free in {Path(folder).parent}.")
        began = time.perf_counter()
        peak, per_key = isolated(train, folder, rows, dim, options.cache_mb, options.engine)
        print(f"{rows:,} rows trained and saved in {time.perf_counter() - began:.0f} s", flush=True)
        print(f"peak {peak / 1e6:,.0f} MB of {bound / 1e6:,.0f} allowed, growing {per_key:.1f} bytes a key", flush=True)
        reading, in_place = isolated(read_back, folder, rows, dim), isolated(read_in_place, folder, rows)
        print(f"read back whole at a peak of {reading / 1e6:,.0f} MB, and in place at {in_place / 1e6:,.0f} MB")
    assert peak <= bound
    assert in_place <= 48 * rows + 500e6
    assert options.engine == "log" or per_key < 8


if __name__ == "__main__":
    main()
