"""What a steady step on several GPUs brings to the host."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

import one_embedding as flow
from tests.cuda.emulation import stand_in
from tests.support import new_table, step

from .devices import using

sizes, get = [], stand_in.ndarray.get


def counted_get(array, *args, **options):
    sizes.append(array.size)
    return get(array, *args, **options)


with using("cuda"), new_table(Path(sys.argv[1]), admit_after=2, admission_mb=1) as table:
    flow.use_deterministic_algorithms(False)
    optimizer, random = flow.optim.SGD(table.parameters(), lr=0.1), np.random.default_rng(flow.env.get_rank())
    with mock.patch.object(stand_in.ndarray, "get", counted_get):
        for _ in range(3):
            step(table, optimizer, random.integers(0, 200, 100))
    assert table.num_rows() > 50
    assert 0 < max(sizes) <= flow.env.get_world_size() + 1, sizes
