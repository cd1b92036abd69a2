"""An MPI library that refuses long messages, as those before MPI 4 do from 2 GiB on."""

from unittest import mock

import numpy as np

from one_embedding.transport import mpi
from one_embedding.transport.world import WORLD
from tests.support import assert_equal

LIMIT, communicator = 64, WORLD.communicator


def limited(name, position):
    def transfer(*args):
        assert memoryview(args[position]).nbytes <= LIMIT, name
        return getattr(communicator, name)(*args)

    return transfer


mpi._MOST_BYTES = LIMIT
WORLD.communicator = mock.Mock(
    wraps=communicator, Isend=limited("Isend", 0), Irecv=limited("Irecv", 0), Iallreduce=limited("Iallreduce", 1)
)
rows = np.arange(303.0).reshape(-1, 3)
assert_equal(WORLD.all_gather("rows", rows + WORLD.rank), np.concatenate([rows, rows + 1]))
WORLD.all_reduce("rows", total := rows + WORLD.rank)
assert_equal(total, 2 * rows + 1)
assert WORLD.all_gather_object("text", "ab"[WORLD.rank] * 1000) == ["a" * 1000, "b" * 1000]
WORLD.send_object(list(range(500)), 1 - WORLD.rank)
assert WORLD.receive_object(1 - WORLD.rank) == list(range(500))
