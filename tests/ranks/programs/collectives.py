"""`env` and `comm`."""

import os
import sys

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import comm, env
from one_embedding.utils.data import DistributedSampler

from .devices import using

RANK, SIZE = env.get_rank(), env.get_world_size()
RANKS = list(range(SIZE))


def check(device, dtype):
    def values(value):
        return flow.full((2, 3), value, dtype=dtype, device=device).T

    def blanks():
        return [values(0) for _ in RANKS]

    def read(*tensors):
        assert all(len(set(x.flatten().tolist())) == 1 for x in tensors)
        return [x[0, 0].item() for x in tensors]

    comm.all_reduce(x := values(RANK))
    assert read(x) == [sum(RANKS)]
    comm.reduce(x := values(RANK + 1), 1)
    assert read(x) == [sum(RANKS) + SIZE if RANK == 1 else RANK + 1]
    comm.broadcast(x := values(RANK), 1)
    assert read(x) == [1]
    comm.all_gather(out := blanks(), values(RANK))
    assert read(*out) == RANKS
    comm.gather(values(RANK), out := blanks(), dst=1)
    assert read(*out) == (RANKS if RANK == 1 else [0] * SIZE)
    comm.scatter(x := values(0), [values(7 + rank) for rank in RANKS] if RANK == 1 else None, src=1)
    assert read(x) == [7 + RANK]
    comm.reduce_scatter(x := values(0), [values(RANK * rank) for rank in RANKS])
    assert read(x) == [RANK * sum(RANKS)]
    comm.all_to_all(out := blanks(), [values(10 * RANK + rank) for rank in RANKS])
    assert read(*out) == [10 * rank + RANK for rank in RANKS]
    comm.send(values(RANK), (RANK + 1) % SIZE)
    assert read(x := comm.recv((RANK - 1) % SIZE)) == [(RANK - 1) % SIZE]
    assert (x.dtype, x.device.type) == (dtype, device)


with using(device := sys.argv[1]):
    assert (env.get_local_rank(), env.get_node_size()) == (RANK, 1)
    assert flow.get_num_threads() == int(
        os.environ.get("OMP_NUM_THREADS", max(len(os.sched_getaffinity(0)) // SIZE, 1))
    )
    assert list(DistributedSampler(range(2 * SIZE), shuffle=False)) == [RANK, RANK + SIZE]
    for dtype in (flow.float32, flow.int64, flow.float16, flow.int8):
        check(device, dtype)
    large = flow.arange(10**6, device=device) + RANK
    comm.send(large, (RANK + 1) % SIZE)  # all send first, which must not wait for the receiver
    assert np.array_equal(comm.recv((RANK - 1) % SIZE).numpy(), np.arange(10**6) + (RANK - 1) % SIZE)
    with pytest.raises(RuntimeError, match="does not fit"):
        comm.all_gather([flow.zeros(1)] * SIZE, flow.zeros(1 + (RANK == 1)))
    with pytest.raises(RuntimeError, match="same calls"):
        comm.all_reduce(flow.zeros(1 + (RANK == 1)))
    comm.barrier()
    if RANK == 0:
        print(getattr(sys.modules.get("tests.cuda.emulation.nccl"), "calls", None))
