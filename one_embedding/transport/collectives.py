"""Collectives on arrays of either device. `call` names the step, which must be the same on every rank."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ..kernels.arrays import Array, device_type, fetch, namespace
from . import mpi, nccl
from .world import PEERS, RANK, WORLD_SIZE

_REDUCED_BY_LIBRARIES = ("float32", "float64", "int32", "int64", "uint8")


def _described(call: str, array: Array, shape: Sequence[int]) -> str:
    return f"{call} of {array.dtype} {tuple(shape)} on {device_type(array)}"


def exchange(sends: Mapping[int, Array], receives: Mapping[int, Array], like: Array) -> None:
    """Move contiguous arrays that are on the device of `like`, after an announcement. A rank may name itself."""
    if RANK in sends:
        receives[RANK][...] = sends[RANK]
    sends, receives = ({r: a for r, a in parts.items() if r != RANK and a.size} for parts in (sends, receives))
    if WORLD_SIZE == 1 or device_type(like) == "cpu":
        mpi.exchange(sends, receives)
    elif (link := nccl.between_gpus()) is not None:
        link.exchange(sends, receives)
    else:
        staged = {peer: np.empty(array.shape, array.dtype) for peer, array in receives.items()}
        mpi.exchange({peer: fetch(array) for peer, array in sends.items()}, staged)
        for peer, array in receives.items():
            array[...] = namespace(like).asarray(staged[peer])


def _parts(array: Array, counts: Sequence[int]) -> dict[int, Array]:
    edges = itertools.pairwise([0, *itertools.accumulate(counts)])
    return {rank: array[start:stop] for rank, (start, stop) in enumerate(edges)}


def all_to_all(rows: Array, sent: Sequence[int], received: Sequence[int]) -> Array:
    """Send each rank its run of the rows, by announced counts, and return those that arrive, in order of rank."""
    out = namespace(rows).empty((sum(received), *rows.shape[1:]), rows.dtype)
    exchange(_parts(namespace(rows).ascontiguousarray(rows), sent), _parts(out, received), rows)
    return out


def all_gather(call: str, rows: Array) -> Array:
    """Join every rank's rows, of which each may have any number."""
    counts, xp = mpi.announce(_described(call, rows, rows.shape[1:]), len(rows)), namespace(rows)
    out = xp.empty((sum(counts), *rows.shape[1:]), rows.dtype)
    exchange(dict.fromkeys(range(WORLD_SIZE), xp.ascontiguousarray(rows)), _parts(out, counts), rows)
    return out


def broadcast(call: str, array: Array, source: int) -> Array:
    """Return a copy of one rank's array. The others' arrays give the shape and the dtype."""
    mpi.announce(_described(f"{call} from rank {source}", array, array.shape))
    out = array.copy(order="C")
    exchange(dict.fromkeys(PEERS, out) if source == RANK else {}, {} if source == RANK else {source: out}, array)
    return out


def all_reduce(call: str, array: Array, operation: str = "SUM") -> None:
    """Replace a contiguous array with its "SUM" or its "MAX" over the ranks."""
    if WORLD_SIZE == 1:
        return
    if array.dtype.name not in _REDUCED_BY_LIBRARIES:
        parts = all_gather(call, array[None])
        parts = parts.astype(np.float32) if "float16" in array.dtype.name else parts
        array[...] = parts.sum(0) if operation == "SUM" else parts.max(0)
        return
    mpi.announce(_described(call, array, array.shape))
    if device_type(array) == "cpu":
        mpi.all_reduce(array, operation)
    elif (link := nccl.between_gpus()) is not None:
        link.all_reduce(array, operation)
    else:
        mpi.all_reduce(staged := fetch(array), operation)
        array[...] = namespace(array).asarray(staged)
