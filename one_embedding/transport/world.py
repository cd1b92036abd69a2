"""The one place where a process joins the ranks of its job, and ends with them.

A process that an MPI launcher started joins on import. Its own child processes are then worlds of one. `WORLD` is for
the public entry points, and for global tensors, which OneFlow defines on it. Everything else is handed a `Group`.
"""

import atexit
import os
import socket
import sys
import time
from typing import Any, NoReturn

from ..kernels import arrays, threads
from .group import ALONE, Group
from .mpi import MpiGroup

_ALONE = "ONE_EMBEDDING_ALONE"
_FIRST_WORD_SECONDS = 1


def _launched_size() -> int:
    """Return the number of ranks that MPICH's, Open MPI's or Slurm's launcher announces."""
    if os.environ.get(_ALONE):
        return 1
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    if "PMIX_RANK" in os.environ:
        names.append("SLURM_STEP_NUM_TASKS")
    return int(next(filter(None, map(os.environ.get, names)), 1))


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


def _join() -> Group:
    size = _launched_size()
    return MpiGroup(_connect(size)) if size > 1 else ALONE


WORLD = _join()

_own_place = socket.gethostname(), os.sched_getaffinity(0)
_places = WORLD.all_gather_object("joining", _own_place)
_neighbours = {rank: cores for rank, (host, cores) in enumerate(_places) if host == _own_place[0]}
LOCAL_RANK, NODE_COUNT = list(_neighbours).index(WORLD.rank), len({host for host, _ in _places})
_owner = os.getpid()


def fail(message: str) -> NoReturn:
    """End the whole job with a message. Where every rank fails alike, only the first gets to say so."""
    if not isinstance(WORLD, MpiGroup) or os.getpid() != _owner:
        sys.exit(message)
    sys.stdout.flush()
    time.sleep(_FIRST_WORD_SECONDS * bool(WORLD.rank))
    print(f"[rank {WORLD.rank}] {message}", file=sys.stderr, flush=True)
    time.sleep(0.1)  # the launcher drops output that it has not passed on
    WORLD.communicator.Abort(1)
    sys.exit(1)


def _fail_on_exception(kind: Any, error: BaseException, trace: Any) -> None:
    import traceback

    fail("".join(traceback.format_exception(error)).rstrip())


def _leave(group: MpiGroup) -> None:
    from mpi4py import MPI

    if os.getpid() == _owner and not MPI.Is_finalized():
        group.say_goodbye()


if isinstance(WORLD, MpiGroup):
    sys.excepthook = _fail_on_exception
    atexit.register(_leave, WORLD)
    threads.share_cores(sum(not cores.isdisjoint(_own_place[1]) for cores in _neighbours.values()))
    arrays.preferred_gpu = LOCAL_RANK
