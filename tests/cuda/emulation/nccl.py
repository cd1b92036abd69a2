"""A stand-in for `cupy.cuda.nccl`, on MPI. It takes addresses, and pairs sends only within a group."""

import ctypes

import numpy as np

from one_embedding.transport.world import WORLD

from . import streams

NCCL_UINT8, NCCL_INT32, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = "uint8", "int32", "int64", "float32", "float64"
NCCL_SUM, NCCL_MAX = "SUM", "MAX"
_TAG = 99
_group = None
calls = 0


def _memory(address, count, datatype, stream):
    global calls
    calls += 1
    assert stream == streams.get_current_stream().ptr and streams.get_current_stream().captured is None
    return np.frombuffer((ctypes.c_char * (count * np.dtype(datatype).itemsize)).from_address(address), datatype)


def get_unique_id():
    return b"an id"


def groupStart():
    global _group
    assert _group is None
    _group = {"send": {}, "recv": {}}


def groupEnd():
    global _group
    (sends, receives), _group = _group.values(), None
    if WORLD.size == 1:
        receives[0][...] = sends[0]
        return
    pairs = (WORLD.communicator.Irecv, receives), (WORLD.communicator.Isend, sends)
    WORLD.wait([call(array, peer, _TAG) for call, parts in pairs for peer, array in parts.items()])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert (ndev, commId, rank) == (WORLD.size, get_unique_id(), WORLD.rank)

    def send(self, sendbuf, count, datatype, peer, stream):
        _group["send"][peer] = _memory(sendbuf, count, datatype, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        _group["recv"][peer] = _memory(recvbuf, count, datatype, stream)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        source, target = (_memory(address, count, datatype, stream) for address in (sendbuf, recvbuf))
        parts = np.array([source] if WORLD.size == 1 else WORLD.communicator.allgather(source))
        target[...] = parts.sum(0) if op == NCCL_SUM else parts.max(0)
