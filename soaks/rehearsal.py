"""`python -m soaks.rehearsal MODULE ARGS...` runs a module on the stand-in for CuPy, and benchmarks in miniature."""

import dataclasses
import functools
import runpy
import sys
import tempfile

from benchmarks import dlrm, gpu
from benchmarks.workload import Tables
from tests.cuda.emulation import stand_in


def in_this_process(function, *args):
    with tempfile.TemporaryDirectory() as folder:
        return function(folder, *args)


def shrink_benchmarks():
    gpu.isolated, gpu.WARM_UP, gpu.STEPS = in_this_process, 1, 2
    gpu.LOOKUPS = {name: dataclasses.replace(one, table_rows=50, ids_per_table=32) for name, one in gpu.LOOKUPS.items()}
    gpu.hash_table = functools.partial(gpu.hash_table, keys_per_call=500, calls=3)
    gpu.copy_bandwidth = functools.partial(gpu.copy_bandwidth, size=100)
    gpu.trainer_step = functools.partial(gpu.trainer_step, batch_size=16, steps=6)
    dlrm.BATCH, dlrm.TABLES = 16, Tables(20)


def main():
    del sys.argv[0]
    with stand_in.installed():
        if sys.argv[0] == "benchmarks.gpu":
            shrink_benchmarks()
            gpu.main()
        else:
            runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
