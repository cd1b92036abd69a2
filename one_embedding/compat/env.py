"""This process's place among the ranks."""

from ..core.placements import placement
from ..transport.world import LOCAL_RANK, NODE_COUNT, WORLD

__all__ = [
    "all_device_placement", "get_local_rank", "get_node_size", "get_rank", "get_world_size", "init_rdma",
    "rdma_is_initialized",
]  # fmt: skip


def get_world_size() -> int:
    """Return the number of ranks."""
    return WORLD.size


def get_rank() -> int:
    """Return this process's rank."""
    return WORLD.rank


def get_local_rank() -> int:
    """Return this process's number on its machine."""
    return LOCAL_RANK


def get_node_size() -> int:
    """Return the number of machines."""
    return NODE_COUNT


def all_device_placement(device_type: str) -> placement:
    """Return the placement on every rank."""
    return placement.all(device_type)


def init_rdma() -> None:
    """Only a hint, which changes nothing: MPI and NCCL choose the network."""


def rdma_is_initialized() -> bool:
    """Return False: any RDMA is MPI's or NCCL's own."""
    return False
