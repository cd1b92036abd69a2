"""An estimate of what more cores would give, from one core's timings.

Work is split as for so many threads, but its tasks run in turn and are timed. Each parallel stretch then counts as its
busiest thread would, and all else counts in full. That leaves out limits of memory, and the time to wake threads.
"""

import collections
import heapq
import statistics
import sys
import time
from unittest import mock

import one_embedding as flow
from one_embedding.kernels import backend, threads

from . import dlrm, lookup
from .harness import WARM_UP, isolated, print_header, print_row
from .workload import oe

CORES = (1, 2, 16, 64)


class Simulation:
    def __init__(self):
        self.saved, self.parallel, self._is_nested = 0.0, 0.0, False

    def run_ranges(self, kernel, ranges, *args):
        loads, is_outermost, self._is_nested = [0.0] * flow.get_num_threads(), not self._is_nested, True
        for start, stop in ranges:
            began = time.perf_counter()
            kernel(start, stop, *args)
            heapq.heapreplace(loads, loads[0] + time.perf_counter() - began)
        if is_outermost:
            self.saved, self._is_nested = self.saved + sum(loads) - max(loads), False
            self.parallel += sum(loads) if len(ranges) > 1 else 0

    def install(self):
        backend("cpu")
        original = threads.run_ranges
        for name, module in list(sys.modules.items()):
            if name.startswith("one_embedding.kernels") and vars(module).get("run_ranges") is original:
                mock.patch.object(module, "run_ranges", self.run_ranges).start()


def lookup_step(folder):
    tables, batches, gradient = lookup.workload(16)
    table, optimizer = lookup.our_table(folder, tables, 16, "adagrad")

    def step(ids):
        table(ids).backward(flow.from_numpy(gradient))
        optimizer.step()
        optimizer.zero_grad()

    return step, [flow.from_numpy(tables.keys(rows)) for rows in batches]


def dlrm_step(folder, is_narrow=False):
    options = oe.make_device_mem_store_options(folder, dlrm.TABLES.total)
    return dlrm.our_trainer(options, is_narrow=is_narrow)[1], dlrm.our_batches(WARM_UP + 15)


def estimate(folder, make, *args):
    """Return the ms of a step on each number of cores, and the ms that stay on one thread with the most."""
    (step, batches), simulation, times = make(folder, *args), Simulation(), collections.defaultdict(list)
    simulation.install()
    for _ in range(3):
        for cores in CORES:
            flow.set_num_threads(cores)
            for batch in batches:
                simulation.saved, simulation.parallel, began = 0.0, 0.0, time.perf_counter()
                step(batch)
                seconds = time.perf_counter() - began
                times[cores].append((seconds - simulation.saved, seconds - simulation.parallel))
    medians = {cores: [1000 * statistics.median(one) for one in zip(*own, strict=True)] for cores, own in times.items()}
    return [*(medians[cores][0] for cores in CORES), medians[CORES[-1]][1]]


def main():
    print_header("Estimated ms a step", *(f"{cores} core(s)" for cores in CORES), "of which serial")
    print_row("Lookup, dim 16, Adagrad", *isolated(estimate, lookup_step))
    print_row("DLRM in float32", *isolated(estimate, dlrm_step))
    if backend("cpu").has_bfloat16_products():
        print_row("DLRM in bfloat16", *isolated(estimate, dlrm_step, True))


if __name__ == "__main__":
    main()
