"""Host arrays and Python objects, between ranks.

Every collective opens with `announce`. So ranks that are at different calls, or have left, raise and do not hang.
"""

import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..kernels import capture
from .world import PEERS, RANK, WORLD_SIZE, communicator, wait

_COLLECTIVE_TAG, _LETTER_TAG = 1, 2
_MOST_BYTES = 1 << 30  # in a message. Before MPI 4, its length is a 32-bit integer
_unsent: list[Any] = []


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cut a contiguous array into messages. Those between two ranks arrive in the order in which they were sent."""
    assert array.flags.c_contiguous
    flat, size = array.reshape(-1), _MOST_BYTES // array.itemsize
    return [flat[start : start + size] for start in range(0, max(len(flat), 1), size)]


def _start(transfer: Callable[..., Any], arrays: Mapping[int, np.ndarray], tag: int) -> list[Any]:
    return [transfer(piece.view(np.uint8), peer, tag) for peer, array in arrays.items() for piece in _pieces(array)]


def exchange(sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray], may_leave: bool = False) -> None:
    """Send contiguous arrays to other ranks, and fill others with what they send."""
    if not sends and not receives:
        return
    requests = _start(communicator.Irecv, receives, _COLLECTIVE_TAG) + _start(
        communicator.Isend, sends, _COLLECTIVE_TAG
    )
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

    wait([communicator.Iallreduce(MPI.IN_PLACE, piece, getattr(MPI, operation)) for piece in _pieces(array)])


def send(value: Any, rank: int) -> None:
    """Start a letter on its way to another rank's `receive`."""
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    _unsent[:] = [request for request in _unsent if not request.Test()]
    for part in (np.array([len(content)]), content):
        _unsent.extend(_start(communicator.Isend, {rank: part}, _LETTER_TAG))


def receive(rank: int) -> Any:
    size = np.empty(1, np.int64)
    wait(_start(communicator.Irecv, {rank: size}, _LETTER_TAG), [rank])
    content = np.empty(size[0], np.uint8)
    wait(_start(communicator.Irecv, {rank: content}, _LETTER_TAG))
    return pickle.loads(content.data)
