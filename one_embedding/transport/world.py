"""The ranks of a job: joining them, waiting for them, and ending together.

A process that an MPI launcher started joins its ranks on import. Its own child processes are then worlds of one.
"""

import atexit
import os
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from ..kernels import arrays, threads

_ALONE = "ONE_EMBEDDING_ALONE"
_GOODBYE_TAG = 0
_BUSY_SECONDS, _NAP_SECONDS = 0.005, 0.0001  # most waits are short, and a long one should leave the core to others
_LAST_MESSAGES_SECONDS = 2  # how long a rank's goodbye may be ahead of what it sent before
_FIRST_WORD_SECONDS = 1


def _launched_size() -> int:
    """Return the number of ranks that MPICH's, Open MPI's or Slurm's launcher announces."""
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", *["SLURM_STEP_NUM_TASKS"] * ("PMIX_RANK" in os.environ)]
    return 1 if os.environ.get(_ALONE) else int(next(filter(None, map(os.environ.get, names)), 1))


def _connect(size: int) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"This process is one of {size} ranks, but MPI does not load ({error}). "
            f"Install it with pip install mpi4py mpich, or set {_ALONE}=1 to keep the processes apart."
        ) from error
    if MPI.COMM_WORLD.size != size:
        raise ImportError(
            f"The launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}. "
            f"Use the mpiexec of the MPI that mpi4py loads: {MPI.get_vendor()[0]}."
        )
    os.environ[_ALONE] = "1"
    return MPI.COMM_WORLD.Dup()  # so that a program's own messages never meet ours


WORLD_SIZE = _launched_size()
communicator: Any = _connect(WORLD_SIZE) if WORLD_SIZE > 1 else None
RANK: int = communicator.rank if communicator else 0
PEERS = [rank for rank in range(WORLD_SIZE) if rank != RANK]

_own_place = socket.gethostname(), os.sched_getaffinity(0)
_places = communicator.allgather(_own_place) if communicator else [_own_place]
_neighbours = {rank: cores for rank, (host, cores) in enumerate(_places) if host == _own_place[0]}
LOCAL_RANK, NODE_COUNT = list(_neighbours).index(RANK), len({host for host, _ in _places})
_owner = os.getpid()


def wait(requests: Sequence[Any], senders: Sequence[int] = ()) -> None:
    """Finish MPI requests. The first ones are receives from `senders`, who may have ended their program instead."""
    began, left = time.monotonic(), dict[int, float]()
    while requests and not requests[0].Testall(requests):
        now = time.monotonic()
        if now - began < _BUSY_SECONDS:
            os.sched_yield()
            continue
        time.sleep(_NAP_SECONDS)
        for request, sender in zip(requests, senders, strict=False):
            gone = not request.Test() and communicator.Iprobe(sender, _GOODBYE_TAG)
            if gone and now - left.setdefault(sender, now) > _LAST_MESSAGES_SECONDS:
                raise RuntimeError(
                    f"Rank {sender} has exited, while rank {RANK} waits for it. All must make this call."
                )


def fail(message: str) -> NoReturn:
    """End the whole job with a message. Where every rank fails alike, only the first gets to say so."""
    if communicator is None or os.getpid() != _owner:
        sys.exit(message)
    sys.stdout.flush()
    time.sleep(_FIRST_WORD_SECONDS * bool(RANK))
    print(f"[rank {RANK}] {message}", file=sys.stderr, flush=True)
    time.sleep(0.1)  # the launcher drops output that it has not passed on
    communicator.Abort(1)
    sys.exit(1)


def _fail_on_exception(kind: Any, error: BaseException, trace: Any) -> None:
    import traceback

    fail("".join(traceback.format_exception(error)).rstrip())


def _leave() -> None:
    from mpi4py import MPI

    if os.getpid() == _owner and not MPI.Is_finalized():
        calls = communicator.Isend, communicator.Irecv
        wait([call(bytearray(), peer, _GOODBYE_TAG) for call in calls for peer in PEERS])


if communicator:
    sys.excepthook = _fail_on_exception
    atexit.register(_leave)
    threads.share_cores(sum(not cores.isdisjoint(_own_place[1]) for cores in _neighbours.values()))
    arrays.preferred_gpu = LOCAL_RANK
