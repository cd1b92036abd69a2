"""Device arrays, between ranks. The work is queued on the current stream, and the host does not wait for it."""

import functools
import socket
from collections.abc import Mapping

from ..kernels import arrays
from ..kernels.arrays import Array
from .mpi import share
from .world import RANK, WORLD_SIZE


class Nccl:
    def __init__(self) -> None:
        self._library = library = arrays.nccl()
        identity = share("starting NCCL", None if RANK else library.get_unique_id())[0]
        self._communicator = library.NcclCommunicator(WORLD_SIZE, identity, RANK)

    @property
    def _stream(self) -> int:
        return int(arrays.cupy().cuda.get_current_stream().ptr)

    def exchange(self, sends: Mapping[int, Array], receives: Mapping[int, Array]) -> None:
        """Send contiguous arrays to ranks, and fill others with what they send."""
        self._library.groupStart()
        for call, parts in ((self._communicator.send, sends), (self._communicator.recv, receives)):
            for peer, array in parts.items():
                call(array.data.ptr, array.nbytes, self._library.NCCL_UINT8, peer, self._stream)
        self._library.groupEnd()

    def all_reduce(self, array: Array, operation: str) -> None:
        kinds = (getattr(self._library, f"NCCL_{name.upper()}") for name in (array.dtype.name, operation))
        self._communicator.allReduce(array.data.ptr, array.data.ptr, array.size, *kinds, self._stream)


@functools.cache
def between_gpus() -> Nccl | None:
    """Return None if some ranks share a GPU, which NCCL refuses. Their arrays then travel by way of the host."""
    gpus = share("starting NCCL", (socket.gethostname(), arrays.cupy().cuda.Device().pci_bus_id))
    return Nccl() if len(set(gpus)) == WORLD_SIZE else None
