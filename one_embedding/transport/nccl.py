"""Device arrays, between ranks. The work is queued on the current stream, and the host does not wait for it."""

from collections.abc import Mapping

from ..kernels import arrays
from ..kernels.arrays import Array
from .group import Group


class Nccl:
    def __init__(self, group: Group) -> None:
        self._library = library = arrays.nccl()
        identity = group.on_one_rank("starting NCCL", library.get_unique_id)
        self._communicator = library.NcclCommunicator(group.size, identity, group.rank)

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
