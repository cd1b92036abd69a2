"""Compile, side by side, what a first run on a GPU would compile one piece after another. The results stay on disk."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from one_embedding.kernels import codes
from one_embedding.kernels.arrays import cupy
from one_embedding.kernels.cuda import launch

# The reductions of CuPy's that training makes, which are the slowest to compile: method, dtype, dimensions and axes.
REDUCTIONS = [
    ("all", "bool", 1, None),
    ("all", "bool", 2, None),
    ("cumsum", "int32", 1, None),
    ("nonzero", "bool", 1, None),
    ("sum", "bool", 1, None),
    ("sum", "float32", 2, None),
    ("sum", "float32", 2, (0,)),
    ("sum", "int64", 1, None),
]
_RULES = codes.SGD, codes.ADAGRAD, codes.ADAM
# Numba holds the GIL while it compiles, so the host's kernels get a process for each part of the job.
_HOST_PROGRAMS = [
    """
import pyarrow
from one_embedding.embedding.keys import as_texts, hash_texts
hash_texts("a", as_texts("a", pyarrow.array(["b"])), trim=True)
""",
    """
import tempfile, one_embedding as flow
with tempfile.TemporaryDirectory() as path:
    store = flow.make_cached_host_mem_store_options(0.01, path, 9)
    with flow.Embedding("t", 4, flow.float32, flow.int64, None, store) as table:
        table(flow.arange(999))
""",
    """
import tempfile, numpy as np, one_embedding as flow
with tempfile.TemporaryDirectory() as path:
    with flow.make_persistent_table_writer(path, "s", flow.int64, flow.float32, 4) as writer:
        writer.write(np.arange(9), np.ones((9, 4), np.float32))
    flow.open_table(path).lookup([1])
""",
]


def reduce(method, dtype, dimensions, axes):
    array = cupy().ones((4096, 16)[:dimensions], dtype)
    getattr(array, method)(*([] if axes is None else [axes]))


def compile_source(file, variant):
    first_kernel = re.search(r"__global__ void (\w+)", launch.source_of(file))[1]
    launch.kernel(file, first_kernel, variant)


def variants_of(file):
    text = Path(launch.__file__).with_name(file).read_text()
    rules = _RULES if "rules.cuh" in text else [0]
    return [launch.Variant(wide=wide, rule=rule) for wide in (1, 4) for rule in rules]


def run_on_the_host(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def main():
    began, files = time.monotonic(), [path.name for path in Path(launch.__file__).parent.glob("*.cu")]
    cupy()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # NVRTC releases the GIL
        jobs = [pool.submit(run_on_the_host, program) for program in _HOST_PROGRAMS]
        jobs += [pool.submit(reduce, *reduction) for reduction in REDUCTIONS]
        jobs += [pool.submit(compile_source, file, variant) for file in files for variant in variants_of(file)]
        for job in jobs:
            job.result()
    print(f"Compiled {len(jobs)} pieces in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
