"""An MPI library that refuses long messages, as those before MPI 4 do from 2 GiB on."""

import types

import numpy as np

from one_embedding.transport import collectives, mpi
from one_embedding.transport.world import RANK, communicator
from tests.support import assert_equal

LIMIT = 64


def limited(name, position):
    def transfer(*args):
        assert args[position].nbytes <= LIMIT, name
        return getattr(communicator, name)(*args)

    return transfer


mpi._MOST_BYTES = LIMIT
mpi.communicator = types.SimpleNamespace(
    Isend=limited("Isend", 0), Irecv=limited("Irecv", 0), Iallreduce=limited("Iallreduce", 1)
)
rows = np.arange(303.0).reshape(-1, 3)
assert_equal(collectives.all_gather("rows", rows + RANK), np.concatenate([rows, rows + 1]))
collectives.all_reduce("rows", total := rows + RANK)
assert_equal(total, 2 * rows + 1)
assert mpi.share("text", "ab"[RANK] * 1000) == ["a" * 1000, "b" * 1000]
mpi.send(list(range(500)), 1 - RANK)
assert mpi.receive(1 - RANK) == list(range(500))
