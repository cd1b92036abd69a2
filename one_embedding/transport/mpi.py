"""Host arrays and Python objects, between ranks.

Every collective opens with `announce`. So ranks that are at different calls, or have left, raise and do not hang.
"""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..kernels import capture
from .world import PEERS, RANK, WORLD_SIZE, communicator, wait

_COLLECTIVE_TAG, _LETTER_TAG = 1, 2
_unsent: list[Any] = []


def _bytes(array: np.ndarray) -> np.ndarray:
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8)


def exchange(sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray], may_leave: bool = False) -> None:
    """Send contiguous arrays to other ranks, and fill others with what they send."""
    requests = [communicator.Irecv(_bytes(array), peer, _COLLECTIVE_TAG) for peer, array in receives.items()]
    requests += [communicator.Isend(_bytes(array), peer, _COLLECTIVE_TAG) for peer, array in sends.items()]
    wait(requests, list(receives) if may_leave else ())


def announce(call: str, counts: Sequence[int] | np.ndarray | int = 0) -> list[int]:
    """Wait for all ranks to reach this call. Give each one a number, and return what each gives."""
    if WORLD_SIZE > 1:
        capture.refuse("talks to other ranks")
    sent = np.full((WORLD_SIZE, 2), zlib.crc32(call.encode()))
    sent[:, 0] = counts
    got = sent.copy()
    exchange({peer: sent[peer] for peer in PEERS}, {peer: got[peer] for peer in PEERS}, may_leave=True)
    for peer in np.flatnonzero(got[:, 1] != sent[:, 1]):
        raise RuntimeError(
            f"Rank {RANK} is at {call}, but rank {peer} is not. All ranks must make the same calls, in the same order."
        )
    return got[:, 0].tolist()


def share(call: str, value: Any) -> list[Any]:
    """Return every rank's value."""
    if WORLD_SIZE == 1:
        return [value]
    own = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = announce(call, len(own))
    others = {peer: np.empty(sizes[peer], np.uint8) for peer in PEERS}
    exchange(dict.fromkeys(PEERS, own), others)
    return [value if rank == RANK else pickle.loads(others[rank].data) for rank in range(WORLD_SIZE)]


def all_reduce(array: np.ndarray, operation: str) -> None:
    from mpi4py import MPI

    wait([communicator.Iallreduce(MPI.IN_PLACE, array.reshape(-1), getattr(MPI, operation))])


def send(value: Any, rank: int) -> None:
    """Start a letter on its way to another rank's `receive`."""
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    _unsent[:] = [request for request in _unsent if not request.Test()]
    _unsent.extend(communicator.Isend(part, rank, _LETTER_TAG) for part in (np.array([len(content)]), content))


def receive(rank: int) -> Any:
    size = np.empty(1, np.int64)
    wait([communicator.Irecv(size, rank, _LETTER_TAG)], [rank])
    content = np.empty(size[0], np.uint8)
    wait([communicator.Irecv(content, rank, _LETTER_TAG)])
    return pickle.loads(content.data)
