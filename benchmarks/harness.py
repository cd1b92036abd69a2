"""Timing contenders in turn, each in a process of its own, since idle thread pools spin."""

import multiprocessing
import os
import platform
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import threadpoolctl

WARM_UP, STEPS = 5, 30


def blas_kernel(_=None):
    import numpy  # noqa: F401  # which loads the library

    blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()[0]
    return f"{blas['internal_api']} {blas['version']}'s {blas.get('architecture', 'default')} kernel"


def describe_machine():
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    name = (
        f"{facts.get('model name', platform.machine())} (family {facts.get('cpu family')}, model {facts.get('model')})"
    )
    units = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in facts.get("flags", "").split()]
    return f"{len(os.sched_getaffinity(0))} cores of {name}, with {', '.join(units)}. NumPy uses {blas_kernel()}."


def _with_folder(function, args):
    with tempfile.TemporaryDirectory() as folder:
        return function(folder, *args)


def isolated(function, *args):
    """Return `function(scratch_folder, *args)`, run in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_folder, function, args).result()


def median_ms(step, batches):
    """Time `step` on each of the distinct batches, and return the median after warm-up."""
    times = []
    for batch in batches:
        start = time.perf_counter()
        step(batch)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UP:])


def contest(contenders, args, rounds, check):
    """Return each contender's median time over the rounds. `check` compares its result with the first one's."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        results = []
        for name, contender in contenders.items():
            milliseconds, result = isolated(contender, *args)
            times[name].append(milliseconds)
            results.append(result)
            check(result, results[0])
    return {name: statistics.median(values) for name, values in times.items()}


def print_row(*cells):
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))
