"""A group of MPI ranks. MPI carries the host's arrays and Python objects, and NCCL the arrays of GPUs."""

import functools
import os
import pickle
import socket
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..kernels import arrays, capture
from ..kernels.arrays import Array, device_type, fetch, namespace
from .group import Group, describe
from .nccl import Nccl

T = TypeVar("T")
_GOODBYE_TAG, _COLLECTIVE_TAG, _OBJECT_TAG = range(3)
_MOST_BYTES = 1 << 30  # in a message. Before MPI 4, its length is a 32-bit integer
_BUSY_SECONDS, _NAP_SECONDS = 0.005, 0.0001  # most waits are short, and a long one should leave the core to others
_LAST_MESSAGES_SECONDS = 2  # how long a rank's goodbye may be ahead of what it sent before
_REDUCED_BY_LIBRARIES = ("float32", "float64", "int32", "int64", "uint8")


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cut a contiguous array into messages. Those between two ranks arrive in the order in which they were sent."""
    assert array.flags.c_contiguous
    flat, size = array.reshape(-1), _MOST_BYTES // array.itemsize
    return [flat[start : start + size] for start in range(0, max(len(flat), 1), size)]


def _start(transfer: Callable[..., Any], by_rank: Mapping[int, np.ndarray], tag: int) -> list[Any]:
    return [transfer(piece.view(np.uint8), peer, tag) for peer, array in by_rank.items() for piece in _pieces(array)]


class MpiGroup(Group):
    def __init__(self, communicator: Any) -> None:
        self.communicator, self.rank, self.size = communicator, communicator.rank, communicator.size
        self._unsent: list[Any] = []

    def wait(self, requests: Sequence[Any], senders: Sequence[int] = ()) -> None:
        """Finish MPI requests. The first ones are receives from `senders`, who may have ended their program instead."""
        began, left = time.monotonic(), dict[int, float]()
        while requests and not requests[0].Testall(requests):
            now = time.monotonic()
            if now - began < _BUSY_SECONDS:
                os.sched_yield()
                continue
            time.sleep(_NAP_SECONDS)
            for request, sender in zip(requests, senders, strict=False):
                gone = not request.Test() and self.communicator.Iprobe(sender, _GOODBYE_TAG)
                if gone and now - left.setdefault(sender, now) > _LAST_MESSAGES_SECONDS:
                    raise RuntimeError(
                        f"Rank {sender} has exited, while rank {self.rank} waits for it. All must make this call."
                    )

    def say_goodbye(self) -> None:
        calls = self.communicator.Isend, self.communicator.Irecv
        self.wait([call(bytearray(), peer, _GOODBYE_TAG) for call in calls for peer in self.peers])

    def _exchange_on_host(
        self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray], may_leave: bool = False
    ) -> None:
        requests = _start(self.communicator.Irecv, receives, _COLLECTIVE_TAG)
        requests += _start(self.communicator.Isend, sends, _COLLECTIVE_TAG)
        self.wait(requests, list(receives) if may_leave else ())

    def exchange_counts(self, call: str, counts: Sequence[int] | np.ndarray | int = 0) -> list[int]:
        """Every collective opens with this. A checksum of the call's name travels beside each count."""
        capture.refuse("talks to other ranks")
        sent = np.full((self.size, 2), zlib.crc32(call.encode()))
        sent[:, 0] = counts
        got, peers = sent.copy(), self.peers
        self._exchange_on_host({peer: sent[peer] for peer in peers}, {peer: got[peer] for peer in peers}, True)
        if len(strays := np.flatnonzero(got[:, 1] != sent[:, 1])):
            raise RuntimeError(
                f"Rank {self.rank} is at {call}, but rank {strays[0]} is not. "
                "All ranks must make the same calls, in the same order."
            )
        return got[:, 0].tolist()

    def all_gather_object(self, call: str, value: T) -> list[T]:
        own = np.frombuffer(pickle.dumps(value), np.uint8)
        sizes = self.exchange_counts(call, len(own))
        others = {peer: np.empty(sizes[peer], np.uint8) for peer in self.peers}
        self._exchange_on_host(dict.fromkeys(self.peers, own), others)
        return [value if rank == self.rank else pickle.loads(others[rank].data) for rank in range(self.size)]

    @functools.cached_property
    def _nccl(self) -> Nccl | None:
        """None if some ranks share a GPU, which NCCL refuses. Their arrays then travel by way of the host."""
        gpus = self.all_gather_object("starting NCCL", (socket.gethostname(), arrays.cupy().cuda.Device().pci_bus_id))
        return Nccl(self) if len(set(gpus)) == self.size else None

    def exchange(self, sends: Mapping[int, Array], receives: Mapping[int, Array], like: Array) -> None:
        super().exchange(sends, receives, like)
        sends = {rank: array for rank, array in sends.items() if rank != self.rank and array.size}
        receives = {rank: array for rank, array in receives.items() if rank != self.rank and array.size}
        if device_type(like) == "cpu":
            self._exchange_on_host(sends, receives)
        elif self._nccl is not None:
            self._nccl.exchange(sends, receives)
        else:
            staged = {peer: np.empty(array.shape, array.dtype) for peer, array in receives.items()}
            self._exchange_on_host({peer: fetch(array) for peer, array in sends.items()}, staged)
            for peer, array in receives.items():
                array[...] = namespace(like).asarray(staged[peer])

    def all_reduce(self, call: str, array: Array, operation: str = "SUM") -> None:
        if array.dtype.name not in _REDUCED_BY_LIBRARIES:
            parts = self.all_gather(call, array[None])
            parts = parts.astype(np.float32) if "float16" in array.dtype.name else parts
            array[...] = parts.sum(0) if operation == "SUM" else parts.max(0)
            return
        self.exchange_counts(describe(call, array, array.shape))
        if device_type(array) == "cpu":
            self._all_reduce_on_host(array, operation)
        elif self._nccl is not None:
            self._nccl.all_reduce(array, operation)
        else:
            self._all_reduce_on_host(staged := fetch(array), operation)
            array[...] = namespace(array).asarray(staged)

    def _all_reduce_on_host(self, array: np.ndarray, operation: str) -> None:
        from mpi4py import MPI

        reduce = self.communicator.Iallreduce
        self.wait([reduce(MPI.IN_PLACE, piece, getattr(MPI, operation)) for piece in _pieces(array)])

    @functools.cached_property
    def _for_started_sums(self) -> Any:
        """Ranks may reach other collectives before a sum has started, or after."""
        return self.communicator.Dup()

    def start_sum(self, array: Array) -> Callable[[bool], None]:
        from mpi4py import MPI

        if device_type(array) != "cpu" or array.dtype.name not in _REDUCED_BY_LIBRARIES:
            self.all_reduce("summing gradients", array)  # on a GPU, this only queues it
            return super().start_sum(array)
        requests = [self._for_started_sums.Iallreduce(MPI.IN_PLACE, piece, MPI.SUM) for piece in _pieces(array)]

        def move_on(must_end: bool) -> None:
            if must_end:
                self.wait(requests)
            else:
                MPI.Request.Testall(requests)

        return move_on

    def send_object(self, value: Any, rank: int) -> None:
        content = np.frombuffer(pickle.dumps(value), np.uint8)
        self._unsent = [request for request in self._unsent if not request.Test()]
        for part in (np.array([len(content)]), content):
            self._unsent += _start(self.communicator.Isend, {rank: part}, _OBJECT_TAG)

    def receive_object(self, rank: int) -> Any:
        size = np.empty(1, np.int64)
        self.wait(_start(self.communicator.Irecv, {rank: size}, _OBJECT_TAG), [rank])
        content = np.empty(size[0], np.uint8)
        self.wait(_start(self.communicator.Irecv, {rank: content}, _OBJECT_TAG))
        return pickle.loads(content.data)
